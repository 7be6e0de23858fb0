#include "runtime/egress/log_files.hpp"

#include "runtime/policy/log_files.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::egress {

void link_log(const std::string& path, const std::string& target) {
    if (path == target) return;
    sys::make_directories(sys::parent_of(path), 0700);
    sys::remove_file(FdRef::cwd(), path);
    sys::check(::symlink(target.c_str(), path.c_str()), "link '{}'", path);
}

void remove_empty_log(const std::string& path) {
    for (const std::string& file : {policy::older_log_path(path), path}) {
        const auto status = sys::status_at(FdRef::cwd(), file);
        if (status && S_ISREG(status->st_mode) && status->st_size == 0) {
            sys::remove_file(FdRef::cwd(), file);
        }
    }
}

}  // namespace stockade::egress
