#include "runtime/landlock/log/judge.hpp"

#include <algorithm>

#include "runtime/landlock/enforce.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = Attempt::Kind;

std::vector<std::string> names(const ll::Rights& rights) {
    const std::vector<std::string_view> found = names_of(rights);
    return {found.begin(), found.end()};
}

Place parent_of(const Place& place) {
    return {.path = sys::parent_of(place.path), .mode = S_IFDIR, .procfs = place.procfs};
}

// A word must repeat the rights that `path` inherits, or the policy is refused as misleading.
std::string word_for(ll::Access missing, ll::Access granted, const std::string& path) {
    const ll::Access inherited = missing == ll::resolve_unix ? 0 : granted & access_of_word("rwx");
    const std::string_view name = word_allowing(missing | inherited);
    const bool can_spell =
        path.find_first_of(" ,") == std::string::npos && text::printable(path) == path;
    return name.empty() || !can_spell ? std::string() : fmt::format("{}:{}", name, path);
}

// /proc/self is a link, and the kernel checks the path that it leads to.
std::string without_self(const Target& target, const Place& place) {
    const std::string self = sys::join_path(place.procfs, "self");
    if (place.procfs.empty() || !sys::is_within(place.path, self)) return place.path;
    return sys::join_path(place.procfs, target.own_pid()) + place.path.substr(self.size());
}

}  // namespace

Judge::Judge(Ruleset ruleset, FdRef root) : ruleset_(std::move(ruleset)) {
    for (PathRule& rule : ruleset_.paths) {
        Fd file;
        // If we may not open it, we rely on the inode that the process recorded.
        const bool was_examined =
            completes([&] { file = pin_rule(root, rule, ruleset_.follows_links); });
        if (was_examined ? !file : !rule.pinned) continue;
        by_inode_[*rule.pinned] |= rule.access;
        if (file && S_ISREG(sys::status_of(file).st_mode)) {
            open_files_.emplace(rule.path, std::pair(std::move(file), rule.access));
        }
    }
}

// As in the kernel, a rule counts if its inode is on the way to the file.
Judge::Granted Judge::granted_at(const Target& target, const Place& place) {
    Granted granted;
    const std::string path = without_self(target, place);
    std::string walked = "/";
    std::vector<std::string_view> steps = text::words(path, "/");
    steps.insert(steps.begin(), "");
    for (const std::string_view name : steps) {
        walked = sys::join_path(walked, name);
        const auto status = sys::status_at(target.root(), "." + walked);
        if (!status || S_ISLNK(status->st_mode)) break;
        const auto rule = by_inode_.find({status->st_dev, status->st_ino});
        if (rule != by_inode_.end()) granted.access |= rule->second;
        for (auto [each, end] = open_files_.equal_range(walked); each != end; ++each) {
            const auto& [file, access] = each->second;
            if (sys::same_file(sys::status_of(file), *status)) granted.access |= access;
        }
        if (granted.writable.empty() && (granted.access & ll::make_reg) != 0)
            granted.writable = walked;
    }
    return granted;
}

void Judge::require(const Target& target, const Place& place, Access access,
                    std::vector<Denial>& denials) {
    access &= ruleset_.handled.files;
    if (access == 0) return;
    const Granted granted = granted_at(target, place);
    const Access missing = access & ~granted.access;
    if (missing == 0) return;
    // A rule needs a path that exists when the container starts, which a file in procfs or in a
    // writable directory may not.
    std::string lasting = place.is_unlinked ? sys::parent_of(place.path) : place.path;
    if (!granted.writable.empty()) lasting = granted.writable;
    if (!place.procfs.empty()) lasting = place.procfs;
    denials.push_back({.origin = ruleset_.origin,
                       .rights = names({.files = missing}),
                       .path = place.path,
                       .word = word_for(missing, granted.access, lasting)});
}

void Judge::require_of_parent(const Target& target, const Place& place, Access access,
                              std::vector<Denial>& denials) {
    const size_t before = denials.size();
    require(target, parent_of(place), access, denials);
    if (denials.size() > before) denials.back().path = place.path;
}

// A file may not gain a right by moving.
void Judge::require_no_gain(const Target& target, const Place& from, const Place& to,
                            std::vector<Denial>& denials) {
    const Access applicable = S_ISDIR(from.mode) ? ~Access{0} : ll::file_access;
    const size_t before = denials.size();
    require(target, from, granted_at(target, parent_of(to)).access & applicable, denials);
    if (denials.size() > before)
        denials.back().rights.insert(denials.back().rights.begin(), "refer");
}

void Judge::judge_move(const Target& target, const Attempt& attempt, std::vector<Denial>& denials) {
    const Place& from = attempt.place;
    const Place& to = attempt.destination;
    Access at_source = attempt.kind == Kind::link ? 0 : right_to_remove(from.mode);
    Access at_destination =
        right_to_make(from.mode) | (to.mode != 0 ? right_to_remove(to.mode) : 0);
    if (attempt.kind == Kind::exchange) at_source |= right_to_make(to.mode);
    if (sys::parent_of(from.path) == sys::parent_of(to.path)) {
        return require_of_parent(target, to, at_source | at_destination, denials);
    }
    require_of_parent(target, from, at_source | ll::refer, denials);
    require_of_parent(target, to, at_destination | ll::refer, denials);
    if (!denials.empty()) return;
    require_no_gain(target, from, to, denials);
    if (attempt.kind == Kind::exchange) require_no_gain(target, to, from, denials);
}

void Judge::require_port(Access access, std::uint16_t port, std::vector<Denial>& denials) const {
    const auto allows = [&](const PortRule& rule) {
        return rule.port == port && (rule.access & access) != 0;
    };
    if ((ruleset_.handled.ports & access) == 0 || std::ranges::any_of(ruleset_.ports, allows))
        return;
    const std::string_view name = std::ranges::find(port_words, access, &AccessWord::access)->name;
    const bool has_word = port != 0 || (access & (ll::bind_tcp | ll::bind_udp)) != 0;
    denials.push_back({.origin = ruleset_.origin,
                       .rights = names({.ports = access}),
                       .port = port,
                       .word = has_word ? fmt::format("{}:{}", name, port) : ""});
}

std::vector<Denial> Judge::denials(const Target& target, const Attempt& attempt) {
    std::vector<Denial> found;
    switch (attempt.kind) {
        case Kind::use:
            if (attempt.access == ll::resolve_unix && own_sockets_.contains(attempt.place.path))
                break;
            require(target, attempt.place, attempt.access, found);
            break;
        case Kind::make:
        case Kind::remove:
            require_of_parent(target, attempt.place, attempt.access, found);
            if (constexpr size_t most_sockets = 1024;
                attempt.access == ll::make_sock && own_sockets_.size() < most_sockets) {
                own_sockets_.insert(attempt.place.path);
            }
            break;
        case Kind::link:
        case Kind::rename:
        case Kind::exchange:
            judge_move(target, attempt, found);
            break;
        case Kind::port:
            require_port(attempt.access, attempt.port, found);
            break;
        case Kind::autobind:
            require_port(ll::bind_udp, 0, found);
            if (!found.empty() && target.is_bound_udp_socket(attempt.descriptor)) found.clear();
            break;
        case Kind::mount:
            break;
    }
    return found;
}

}  // namespace stockade::landlock
