#include "runtime/landlock/learn/target.hpp"

#include <elf.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "runtime/landlock/resolve.hpp"
#include "runtime/policy/written.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {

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

std::optional<std::string> Target::follow_proc_link(std::string_view name) const {
    return in_container(sys::read_link(FdRef::cwd(), proc_path(name)));
}

// The container's /proc/self does not resolve outside its PID namespace, so we follow its links
// through our own procfs. Programs usually reach it through /dev/stdout and /dev/fd.
std::optional<std::string> Target::canonical(const std::string& absolute) const {
    const auto path = resolve_links(root_.directory, absolute, /*stop_in_proc=*/true);
    if (!path) return std::nullopt;
    auto own = policy::after(*path, "/proc/self/");
    if (!own) own = policy::after(*path, "/proc/thread-self/");
    if (!own) return path;
    const std::vector<std::string_view> names = text::words(*own, "/");
    size_t length = 0;
    if (names.size() >= 2 && names[0] == "fd" && text::to_integer<unsigned>(names[1])) length = 2;
    if (!names.empty() && (names[0] == "exe" || names[0] == "cwd" || names[0] == "root"))
        length = 1;
    if (length == 0) return path;
    const auto target = follow_proc_link(text::join(std::span(names).first(length), "/"));
    if (!target) return std::nullopt;
    return resolve_links(root_.directory,
                         *target + "/" + text::join(std::span(names).subspan(length), "/"),
                         /*stop_in_proc=*/true);
}

std::optional<Place> Target::locate(int dir, const std::string& path, bool follow_last) const {
    std::string start = dir == AT_FDCWD ? "cwd" : fmt::format("fd/{}", dir);
    if (path.starts_with('/')) start = "root";
    const auto base = follow_proc_link(start);
    if (!base) return std::nullopt;
    std::string absolute = *base + "/" + path;
    absolute.erase(std::max<size_t>(absolute.find_last_not_of('/') + 1, 1));

    const size_t slash = absolute.rfind('/');
    auto found = canonical(follow_last ? absolute : absolute.substr(0, slash + 1));
    if (!found) return std::nullopt;
    if (sys::is_within(*found, "/proc")) return Place{"/proc", S_IFREG};
    if (!follow_last) found = sys::clean_path(*found + absolute.substr(slash));

    const Fd parent = open_without_links(root_.directory, sys::parent_of(*found));
    if (!parent) return std::nullopt;
    if (*found == "/") return Place{"/", S_IFDIR};
    const auto status = sys::status_at(parent, sys::base_name(*found));
    return Place{*found, status ? status->st_mode & S_IFMT : 0};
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

std::string Target::socket_protocol(int descriptor) const {
    std::array<char, 64> name{};
    const std::string path = proc_path(fmt::format("fd/{}", descriptor));
    if (::getxattr(path.c_str(), "system.sockprotoname", name.data(), name.size() - 1) < 0)
        return {};
    return name.data();
}

}  // namespace stockade::landlock
