#include "runtime/landlock/watch/target.hpp"

#include <elf.h>
#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "runtime/landlock/resolve.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

std::optional<struct statx> extended_status(FdRef directory, const std::string& name, int flags) {
    struct statx status{};
    constexpr unsigned wanted = STATX_TYPE | STATX_MODE | STATX_INO | STATX_MNT_ID;
    if (::statx(directory.get(), name.c_str(), flags | AT_STATX_DONT_SYNC, wanted, &status) < 0) {
        return std::nullopt;
    }
    return status;
}

}  // namespace

bool may_examine(pid_t thread) {
    char byte = 0;
    const iovec local{&byte, 1};
    const iovec remote{nullptr, 1};
    return ::process_vm_readv(thread, &local, 1, &remote, 1, 0) >= 0 || errno != EPERM;
}

Target::Target(pid_t thread, ContainerRoot& root) : thread_(thread), root_(root) {
    if (root.directory) return;
    root.seen_as = sys::read_link(FdRef::cwd(), proc_path("root"));
    root.directory = sys::open_at(FdRef::cwd(), proc_path("root"), O_PATH | O_DIRECTORY);
}

std::string Target::proc_path(std::string_view name) const {
    return fmt::format("/proc/{}/{}", thread_, name);
}

size_t Target::read_memory(std::uint64_t address, std::span<char> buffer) const {
    // The kernel reads each iovec completely or not at all, so split the range at a page boundary.
    constexpr size_t page = 4096;
    const size_t first = std::min<size_t>(buffer.size(), page - address % page);
    const iovec local{buffer.data(), buffer.size()};
    const iovec remote[] = {{reinterpret_cast<void*>(address), first},
                            {reinterpret_cast<void*>(address + first), buffer.size() - first}};
    return sys::check(::process_vm_readv(thread_, &local, 1, remote, 2, 0),
                      "read the memory of thread {}", thread_);
}

std::string Target::read_string(std::uint64_t address) const {
    std::array<char, PATH_MAX> buffer;
    const size_t size = read_memory(address, buffer);
    return {buffer.data(), ::strnlen(buffer.data(), size)};
}

std::optional<std::string> Target::in_container(const std::string& seen) const {
    if (!seen.starts_with('/') || !sys::is_within(seen, root_.seen_as)) return std::nullopt;
    return sys::clean_path(seen.substr(root_.seen_as.size()));
}

std::optional<std::string> Target::follow_own_link(std::string_view name) const {
    return in_container(sys::read_link(FdRef::cwd(), proc_path(name)));
}

std::optional<Place> Target::examine(const std::string& canonical) const {
    const Fd parent = open_without_links(root_.directory, sys::parent_of(canonical));
    const auto directory = parent ? extended_status(parent, "", AT_EMPTY_PATH) : std::nullopt;
    if (!directory || !S_ISDIR(directory->stx_mode)) return std::nullopt;
    const auto file = canonical == "/"
                          ? directory
                          : extended_status(parent, sys::base_name(canonical), AT_SYMLINK_NOFOLLOW);
    return Place{canonical, file ? file->stx_mode : mode_t{0}, directory->stx_mnt_id};
}

// The text of such a link can mislead: it looks the same for a file of the host or a memory file.
std::optional<Place> Target::place_behind(FdRef directory, const std::string& link) const {
    const auto path = in_container(sys::read_link(directory, link));
    const auto actual = extended_status(directory, link, 0);
    auto place = path && actual ? examine(*path) : std::nullopt;
    if (!place) return std::nullopt;
    if (path->ends_with(" (deleted)") && place->mode == 0) {
        if (place->mount != actual->stx_mnt_id) return std::nullopt;
        return Place{*path, actual->stx_mode, place->mount, /*is_unlinked=*/true};
    }
    const Fd named = open_without_links(root_.directory, *path);
    const auto found = named ? extended_status(named, "", AT_EMPTY_PATH) : std::nullopt;
    const bool is_same = found && found->stx_ino == actual->stx_ino &&
                         found->stx_dev_major == actual->stx_dev_major &&
                         found->stx_dev_minor == actual->stx_dev_minor;
    return is_same ? place : std::nullopt;
}

// The container's /proc/self does not resolve outside its PID namespace, so we use our own procfs
// for it. Programs usually reach it through /dev/stdout and /dev/fd.
std::optional<Target::MagicLink> Target::find_magic_link(const std::string& procfs,
                                                         std::string_view below) const {
    const std::vector<std::string_view> names = text::words(below, "/");
    if (names.size() < 2) return std::nullopt;
    const bool is_descriptor = names[1] == "fd" && names.size() > 2;
    if (!is_descriptor && names[1] != "exe" && names[1] != "cwd" && names[1] != "root") {
        return std::nullopt;
    }
    const std::string folder = is_descriptor ? "fd" : "";
    const size_t link = is_descriptor ? 2 : 1;
    if (is_descriptor && !text::to_integer<unsigned>(names[link])) return std::nullopt;
    MagicLink found{.name = std::string(names[link]),
                    .rest = text::join(std::span(names).subspan(link + 1), "/")};
    if (names[0] == "self" || names[0] == "thread-self") {
        found.directory = sys::open_at(FdRef::cwd(), proc_path(folder), O_PATH);
    } else if (text::to_integer<pid_t>(names[0])) {
        found.directory =
            open_without_links(root_.directory, fmt::format("{}/{}/{}", procfs, names[0], folder));
    }
    // An image's own /proc could have plain links here, which would lead us out of its root.
    if (!found.directory || sys::filesystem_type(found.directory) != PROC_SUPER_MAGIC)
        return std::nullopt;
    return found;
}

std::optional<Place> Target::examine_in_proc(const std::string& procfs,
                                             const std::string& below) const {
    // These two are links to the reader's own folder.
    const std::string path =
        below == "mounts" || sys::is_within("/" + below, "/net") ? "self/" + below : below;
    const std::string first = path.substr(0, path.find('/'));
    const bool is_own = first == "self" || first == "thread-self";
    const Fd directory = is_own ? sys::open_at(FdRef::cwd(), proc_path(""), O_PATH)
                                : open_without_links(root_.directory, procfs);
    const Fd file =
        directory ? open_without_links(directory, "/" + path.substr(is_own ? first.size() : 0))
                  : Fd();
    // The container may have no procfs, although our own has the file.
    if (!file || !sys::status_at(root_.directory, procfs.substr(1) + "/self")) return std::nullopt;
    return Place{.path = sys::join_path(procfs, path),
                 .mode = sys::status_of(file).st_mode,
                 .procfs = procfs};
}

std::optional<Place> Target::resolve(std::string path, const std::string& top,
                                     bool follow_last) const {
    const std::string procfs = sys::join_path(top, "proc");
    constexpr int max_magic_links = 8;
    for (int links = 0; links < max_magic_links; ++links) {
        path.erase(std::max<size_t>(path.find_last_not_of('/') + 1, 1));
        const size_t last = follow_last ? path.size() : path.rfind('/') + 1;
        const std::string followed = path.substr(0, last);
        // Most paths have no link in them, and one look-up shows that.
        const bool is_plain = followed.find("..") == std::string::npos &&
                              !sys::is_within(sys::clean_path(followed), procfs) &&
                              open_without_links(root_.directory, followed);
        auto found = is_plain ? followed : resolve_links(root_.directory, followed, {top, true});
        if (!found) return std::nullopt;
        *found = sys::clean_path(*found + "/" + path.substr(last));
        if (*found == procfs || !sys::is_within(*found, procfs)) return examine(*found);

        const std::string below = found->substr(procfs.size() + 1);
        const auto link = find_magic_link(procfs, below);
        if (!link || (link->rest.empty() && !follow_last)) {
            return examine_in_proc(procfs, below);
        }
        const auto behind = place_behind(link->directory, link->name);
        if (!behind || link->rest.empty()) return behind;
        path = behind->path + "/" + link->rest;
    }
    return std::nullopt;
}

std::optional<Place> Target::locate(int dir, const std::string& path, Lookup how) const {
    const std::string start = dir == AT_FDCWD ? "cwd" : fmt::format("fd/{}", dir);
    if (path.empty()) return place_behind(FdRef::cwd(), proc_path(start));
    const auto top = follow_own_link(how.in_root ? start : "root");
    const auto base = path.starts_with('/') ? top : follow_own_link(start);
    if (!top || !base) return std::nullopt;
    return resolve(*base + "/" + path, *top, how.follow_last);
}

std::vector<std::string> Target::mapped_programs() const {
    const std::string maps = sys::read_file(FdRef::cwd(), proc_path("maps"));
    std::vector<std::string> programs;
    for (const std::string_view line : text::words(maps, "\n")) {
        const std::string_view permissions = line.substr(line.find(' ') + 1, 4);
        const size_t name = line.find('/');
        if (permissions.find('x') == std::string_view::npos || name == std::string_view::npos) {
            continue;
        }
        auto path = in_container(std::string(line.substr(name)));
        if (path && open_without_links(root_.directory, *path))
            programs.push_back(std::move(*path));
    }
    return programs;
}

std::string Target::executed_name() const {
    const std::string vector = sys::read_file(FdRef::cwd(), proc_path("auxv"));
    for (size_t at = 0; at + sizeof(Elf64_auxv_t) <= vector.size(); at += sizeof(Elf64_auxv_t)) {
        Elf64_auxv_t entry;
        std::memcpy(&entry, vector.data() + at, sizeof entry);
        if (entry.a_type == AT_EXECFN) return read_string(entry.a_un.a_val);
    }
    return {};
}

std::string Target::command_name() const {
    return std::string(text::trim(sys::read_file(FdRef::cwd(), proc_path("comm"))));
}

std::string Target::own_pid() const {
    const std::string status = sys::read_file(FdRef::cwd(), proc_path("status"));
    const auto pids = text::words(text::value_after(status, "NStgid:").value_or(""));
    return pids.empty() ? std::string() : std::string(pids.back());
}

// The kernel lists a UDP socket in these tables once it has a port.
bool Target::is_bound_udp_socket(int descriptor) const {
    const auto socket =
        extended_status(FdRef::cwd(), proc_path(fmt::format("fd/{}", descriptor)), 0);
    if (!socket) return true;
    const char* table = socket_protocol(descriptor) == "UDP" ? "net/udp" : "net/udp6";
    const std::string rows = sys::read_file(FdRef::cwd(), proc_path(table));
    constexpr size_t inode_column = 9;
    return std::ranges::any_of(text::words(rows, "\n"), [&](std::string_view row) {
        const std::vector<std::string_view> cells = text::words(row);
        return cells.size() > inode_column &&
               cells[inode_column] == std::to_string(socket->stx_ino);
    });
}

std::string Target::socket_protocol(int descriptor) const {
    std::array<char, 64> name{};
    const std::string path = proc_path(fmt::format("fd/{}", descriptor));
    if (::getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1) < 0)
        return {};
    return name.data();
}

}  // namespace stockade::landlock
