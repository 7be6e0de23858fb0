#include "runtime/landlock/resolve.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

Fd find_plain(FdRef root, const std::string& path, int flags) {
    try {
        return sys::find_in_root(root, path, O_PATH | flags, sys::Follow::mounts);
    } catch (const SysError& error) {
        if (error.number() != ELOOP && error.number() != ENOTDIR) throw;
        return {};
    }
}

}  // namespace

Fd open_without_links(FdRef root, const std::string& path) {
    return find_plain(root, path, 0);
}

std::optional<std::string> resolve_links(FdRef root, const std::string& path,
                                         const Resolution& how) {
    constexpr int max_links = 40;
    std::string done = "/";
    std::string rest = path;
    for (int links = 0;;) {
        rest.erase(0, rest.find_first_not_of('/'));
        if (rest.empty()) return done;
        if (how.stop_in_proc && done == sys::join_path(how.top, "proc")) return done + "/" + rest;
        const std::string name = rest.substr(0, rest.find('/'));
        rest.erase(0, name.size());
        if (name == ".." && done == how.top) continue;
        std::string next = sys::clean_path(sys::join_path(done, name));
        const Fd file = find_plain(root, next, O_NOFOLLOW);
        if (!file) {
            const bool last = rest.find_first_not_of('/') == std::string::npos;
            return last ? std::optional(next) : std::nullopt;
        }
        if (!S_ISLNK(sys::status_of(file).st_mode)) {
            done = std::move(next);
            continue;
        }
        if (++links > max_links) return std::nullopt;
        rest.insert(0, sys::read_link(file, ""));
        if (rest.starts_with('/')) done = how.top;
    }
}

}  // namespace stockade::landlock
