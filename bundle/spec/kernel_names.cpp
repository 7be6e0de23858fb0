#include "bundle/spec/kernel_names.hpp"

#include <sched.h>

#include <algorithm>

namespace stockade::bundle {

std::string sysctl_path(std::string_view key) {
    std::string path(key);
    const size_t first = path.find_first_of("./");
    if (first == std::string::npos || path[first] == '/') return path;
    for (char& c : path) {
        if (c == '.' || c == '/') c = c == '.' ? '/' : '.';
    }
    return path;
}

int sysctl_namespace(std::string_view path) {
    static constexpr std::string_view system_v[] = {
        "kernel/msgmax", "kernel/msgmnb", "kernel/msgmni", "kernel/sem",
        "kernel/shmall", "kernel/shmmax", "kernel/shmmni", "kernel/shm_rmid_forced"};
    if (path.starts_with("net/")) return CLONE_NEWNET;
    if (path.starts_with("user/")) return CLONE_NEWUSER;
    if (path == "kernel/domainname" || path == "kernel/hostname") return CLONE_NEWUTS;
    if (path.starts_with("fs/mqueue/")) return CLONE_NEWIPC;
    return std::ranges::find(system_v, path) != std::end(system_v) ? CLONE_NEWIPC : 0;
}

std::optional<std::uint32_t> host_id(std::span<const jail::IdRange> ranges, std::uint32_t id) {
    for (const jail::IdRange& range : ranges) {
        if (id >= range.inside && id - range.inside < range.count) {
            return range.outside + (id - range.inside);
        }
    }
    return std::nullopt;
}

}  // namespace stockade::bundle
