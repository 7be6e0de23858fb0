// Where the operator's files are, and the checks that nobody else can change them.
#include "runtime/policy/operator_config.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::policy {
namespace {

// A default folder: an absolute path for root, and a path below HOME for other users.
struct Place {
    const char* for_root;
    const char* in_home;
};
constexpr Place config_place{"/etc/stockade", ".config/stockade"};
constexpr Place log_place{"/var/log/stockade", ".local/state/stockade"};
constexpr Place data_place{"/var/lib/stockade", ".local/share/stockade"};

// By HOME alone: Podman 4 hides XDG_CONFIG_HOME and its like from the runtime, so a container would
// miss the floor that the user's own commands see. A daemon that is root of a user namespace only,
// as in a nested container, has no HOME.
std::string locate(const Place& place) {
    const std::string home = sys::is_host_root() ? "" : sys::environment("HOME");
    return home.starts_with('/') ? sys::join_path(home, place.in_home) : place.for_root;
}

// Whoever put a config under XDG_CONFIG_HOME expects its floor to apply, so ignoring it is unsafe.
void refuse_misplaced(const std::string& path) {
    const std::string folder = sys::environment("XDG_CONFIG_HOME");
    if (!folder.starts_with('/') || sys::is_host_root()) return;
    const std::string other = sys::join_path(folder, "stockade/" + sys::base_name(path));
    struct stat theirs{};
    struct stat ours{};
    if (::stat(other.c_str(), &theirs) != 0) return;
    if (::stat(path.c_str(), &ours) == 0 && sys::same_file(ours, theirs)) return;
    throw Error("{}: not read, since Podman 4 hides XDG_CONFIG_HOME; move or link it to {}", other,
                path);
}

// In a user namespace the machine's root has no uid, and its files show the overflow id.
bool is_trusted_owner(uid_t owner) {
    constexpr uid_t unmapped = 65534;
    return owner == 0 || owner == ::geteuid() || (owner == unmapped && sys::in_user_namespace());
}

// Whoever can write to a folder on the way can put another file in this one's place.
void require_trusted_folders(const std::string& path) {
    for (std::string folder = path; folder != "/";) {
        folder = sys::parent_of(folder);
        const auto status = sys::status_at(FdRef::cwd(), folder);
        if (!status) throw Error("{}: '{}' has vanished", path, folder);
        if (!is_trusted_owner(status->st_uid)) {
            throw Error("{}: its folder '{}' belongs to user {}, who could replace it", path,
                        folder, status->st_uid);
        }
        const bool own_group = status->st_gid == 0 || status->st_gid == ::getegid();
        const mode_t others = own_group ? S_IWOTH : S_IWOTH | S_IWGRP;
        if ((status->st_mode & others) != 0 && (status->st_mode & S_ISVTX) == 0) {
            throw Error("{}: its folder '{}' is writable by others; run 'chmod go-w {}'", path,
                        folder, folder);
        }
    }
}

void require_trusted(FdRef file, const std::string& path) {
    const struct stat status = sys::status_of(file);
    if (!S_ISREG(status.st_mode)) throw Error("{}: not a regular file", path);
    if (!is_trusted_owner(status.st_uid)) {
        throw Error("{}: belongs to user {}; it must belong to root or to the caller", path,
                    status.st_uid);
    }
    if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw Error("{}: writable by others; run 'chmod go-w {}'", path, path);
    }
    // If the name is a link, both its own folder and its target's count.
    const std::string target = sys::real_path(path);
    require_trusted_folders(target);
    if (target == path) return;
    const std::string folder = sys::real_path(path.substr(0, path.rfind('/') + 1) + ".");
    require_trusted_folders(sys::join_path(folder, sys::base_name(path)));
}

}  // namespace

OperatorFile read_operator_file(const std::string& chosen, std::string_view invoked_as) {
    const auto handler = after(invoked_as, "stockade.");
    OperatorFile file{.path = chosen};
    if (chosen.empty()) {
        if (handler && !is_name(*handler)) {
            throw Error("the program's name '{}' names no operator config: {}",
                        text::printable(invoked_as), name_rule);
        }
        file.path = fmt::format("{}/{}.json", locate(config_place), handler.value_or("config"));
        refuse_misplaced(file.path);
    }
    const Fd opened(::open(file.path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!opened) {
        const int cause = errno;
        const bool optional = chosen.empty() && !handler;
        if (optional && (cause == ENOENT || cause == ENOTDIR)) return file;
        // After `su` or `setpriv`, HOME may still be that of another user, and closed to us.
        if (optional && cause == EACCES && ::access(sys::parent_of(file.path).c_str(), F_OK) != 0) {
            return file;
        }
        throw SysError(cause, "open the operator config '{}'", file.path);
    }
    require_trusted(opened, file.path);
    file.content = sys::read_all(opened, file.path);
    // An empty file is most likely an interrupted write, and must not remove the floors.
    if (file.content.empty()) throw Error("{}: the file is empty; write {{}} in it", file.path);
    return file;
}

std::string log_directory(const OperatorConfig& config) {
    return config.log_dir.empty() ? locate(log_place) : config.log_dir;
}

std::string data_directory() {
    return locate(data_place);
}

}  // namespace stockade::policy
