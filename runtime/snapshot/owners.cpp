#include "runtime/snapshot/owners.hpp"

#include <endian.h>
#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sched.h>

#include <algorithm>
#include <cstring>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

using Ranges = std::vector<jail::IdRange>;

constexpr std::uint32_t nobody = 65534;
constexpr std::uint32_t all_ids = UINT32_MAX;
constexpr std::string_view capability_xattr = "security.capability";

Ranges read_map(const std::string& path) {
    const std::string content = sys::read_file(FdRef::cwd(), path);
    std::vector<std::uint32_t> numbers;
    for (const std::string_view word : text::words(content)) {
        numbers.push_back(text::to_integer<std::uint32_t>(word).value_or(0));
    }
    Ranges ranges;
    for (size_t i = 0; i + 2 < numbers.size(); i += 3) {
        ranges.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
    }
    return ranges;
}

jail::IdMaps maps_of(const std::string& process) {
    return {read_map("/proc/" + process + "/uid_map"), read_map("/proc/" + process + "/gid_map")};
}

Ranges compose(const Ranges& inner, const Ranges& outer) {
    if (inner.empty()) return outer;
    if (outer.empty()) return inner;
    Ranges composed;
    for (const jail::IdRange& first : inner) {
        for (const jail::IdRange& second : outer) {
            const std::uint32_t start = std::max(first.outside, second.inside);
            const std::uint64_t end = std::min(std::uint64_t{first.outside} + first.count,
                                               std::uint64_t{second.inside} + second.count);
            if (start >= end) continue;
            composed.push_back({first.inside + (start - first.outside),
                                second.outside + (start - second.inside),
                                static_cast<std::uint32_t>(end - start)});
        }
    }
    return composed;
}

// Sorted, with neighbours joined, and empty for the identity.
Ranges canonical(Ranges ranges) {
    std::ranges::sort(ranges, {}, &jail::IdRange::inside);
    Ranges joined;
    for (const jail::IdRange& range : ranges) {
        if (!joined.empty() && joined.back().inside + joined.back().count == range.inside &&
            joined.back().outside + joined.back().count == range.outside) {
            joined.back().count += range.count;
        } else {
            joined.push_back(range);
        }
    }
    if (joined.size() == 1 && joined[0].count == all_ids) joined.clear();
    return joined;
}

std::vector<std::string> range_strings(const Ranges& ranges) {
    std::vector<std::string> words;
    words.reserve(ranges.size());
    for (const auto& [inside, outside, count] : ranges) {
        words.push_back(fmt::format("{}:{}:{}", inside, outside, count));
    }
    return words;
}

std::uint32_t word_at(const std::string& bytes, size_t offset) {
    std::uint32_t word = 0;
    std::memcpy(&word, bytes.data() + offset, sizeof word);
    return le32toh(word);
}

void set_word(std::string& bytes, size_t offset, std::uint32_t value) {
    const std::uint32_t word = htole32(value);
    std::memcpy(bytes.data() + offset, &word, sizeof word);
}

// A file capability of revision 2 belongs to the root of the reader's user namespace. One of
// revision 3 ends with the id of the root that it belongs to.
template <class Convert>
void convert_capability(std::string& value, const Convert& convert) {
    if (value.size() != XATTR_CAPS_SZ_2 && value.size() != XATTR_CAPS_SZ_3) return;
    value.resize(XATTR_CAPS_SZ_3);
    const std::uint32_t root = convert(IdKind::user, word_at(value, XATTR_CAPS_SZ_2));
    const std::uint32_t flags = word_at(value, 0) & ~VFS_CAP_REVISION_MASK;
    set_word(value, 0, flags | (root == 0 ? VFS_CAP_REVISION_2 : VFS_CAP_REVISION_3));
    set_word(value, XATTR_CAPS_SZ_2, root);
    if (root == 0) value.resize(XATTR_CAPS_SZ_2);
}

template <class Convert>
std::string convert_xattr(std::string_view name, std::string value, const Convert& convert) {
    if (name == capability_xattr) convert_capability(value, convert);
    if (!name.starts_with("system.posix_acl_")) return value;
    constexpr size_t step = sizeof(posix_acl_xattr_entry);
    for (size_t at = sizeof(posix_acl_xattr_header); at + step <= value.size(); at += step) {
        const std::uint32_t tag = word_at(value, at) & 0xffff;
        if (tag != ACL_USER && tag != ACL_GROUP) continue;
        const size_t id = at + offsetof(posix_acl_xattr_entry, e_id);
        set_word(value, id,
                 convert(tag == ACL_USER ? IdKind::user : IdKind::group, word_at(value, id)));
    }
    return value;
}

}  // namespace

Owners::Owners(jail::IdMaps maps)
    : maps_{canonical(std::move(maps.uids)), canonical(std::move(maps.gids))} {}

Owners Owners::of_container(const jail::IdMaps& maps) {
    const jail::IdMaps ours = sys::in_user_namespace() ? maps_of("self") : jail::IdMaps{};
    return Owners({compose(maps.uids, ours.uids), compose(maps.gids, ours.gids)});
}

// The kernel shows a namespace's mapping only in /proc/PID, so a child process enters it.
Owners Owners::of_namespace(const std::string& path) {
    const Fd target = sys::open_at(FdRef::cwd(), path, O_RDONLY | O_NONBLOCK);
    const Fd ours = sys::open_at(FdRef::cwd(), "/proc/self/ns/user", O_RDONLY);
    if (sys::same_file(sys::status_of(target), sys::status_of(ours))) return of_container({});
    const sys::Process child = sys::fork_process();
    if (!child) ::_exit(::setns(target.get(), CLONE_NEWUSER) == 0 ? 0 : 1);
    child.await_exit(-1);
    const jail::IdMaps maps = maps_of(std::to_string(child.pid()));
    if (child.reap() != 0) throw Error("cannot enter the user namespace '{}'", path);
    return of_container(maps);
}

Owners Owners::usual() {
    if (::geteuid() == 0) return of_container({});
    return of_container({{{0, ::geteuid(), 1}}, {{0, ::getegid(), 1}}});
}

Owners Owners::read(json::Node record) {
    const auto range = [](json::Node each) { return parse_id_range(each.view()); };
    return Owners({record["uidMappings"].list(range), record["gidMappings"].list(range)});
}

void Owners::write(json::Writer& out) const {
    out.key("uidMappings").list(range_strings(maps_.uids));
    out.key("gidMappings").list(range_strings(maps_.gids));
}

std::optional<std::uint32_t> Owners::to_host(IdKind kind, std::uint32_t id) const {
    for (const auto& [inside, outside, count] : ranges(kind)) {
        if (id >= inside && id - inside < count) return outside + (id - inside);
    }
    return ranges(kind).empty() ? std::optional(id) : std::nullopt;
}

std::optional<std::uint32_t> Owners::to_container(IdKind kind, std::uint32_t id) const {
    for (const auto& [inside, outside, count] : ranges(kind)) {
        if (id >= outside && id - outside < count) return inside + (id - outside);
    }
    return ranges(kind).empty() ? std::optional(id) : std::nullopt;
}

std::string Owners::describe() const {
    if (maps_.uids.empty() && maps_.gids.empty()) return "the host's ids";
    return fmt::format("uids {}, gids {}", text::join(range_strings(maps_.uids), " "),
                       text::join(range_strings(maps_.gids), " "));
}

std::uint32_t IdTranslator::to_container(IdKind kind, std::uint32_t id) const {
    const auto host = ours_.to_host(kind, id);
    return host ? stored_.to_container(kind, *host).value_or(nobody) : nobody;
}

std::uint32_t IdTranslator::to_file(IdKind kind, std::int64_t id) const {
    std::optional<std::uint32_t> found;
    if (id >= 0 && id < all_ids) found = stored_.to_host(kind, static_cast<std::uint32_t>(id));
    if (found) found = ours_.to_container(kind, *found);
    if (!found) {
        throw Error("{} {} is outside the id mapping ({})", kind == IdKind::user ? "uid" : "gid",
                    id, stored_.describe());
    }
    return *found;
}

std::string IdTranslator::xattr_to_container(std::string_view name, std::string value) const {
    // A capability that was set for our own root is valid in every namespace below.
    if (name == capability_xattr && value.size() == XATTR_CAPS_SZ_2) return value;
    return convert_xattr(name, std::move(value),
                         [&](IdKind kind, std::uint32_t id) { return to_container(kind, id); });
}

std::string IdTranslator::xattr_to_file(std::string_view name, std::string value) const {
    return convert_xattr(name, std::move(value),
                         [&](IdKind kind, std::uint32_t id) { return to_file(kind, id); });
}

jail::IdRange parse_id_range(std::string_view written) {
    std::vector<std::uint32_t> numbers;
    const auto parts = text::split(written, ':');
    for (const std::string_view part : parts) {
        if (const auto number = text::to_integer<std::uint32_t>(part)) numbers.push_back(*number);
    }
    if (parts.size() != 3 || numbers.size() != 3 || numbers[2] == 0 ||
        numbers[2] > all_ids - std::max(numbers[0], numbers[1])) {
        throw Error("'{}' is not a range of ids such as 0:100000:65536", written);
    }
    return {numbers[0], numbers[1], numbers[2]};
}

}  // namespace stockade::snapshot
