// Helpers for the layers that build a root.
#pragma once

#include <sys/stat.h>

#include "runtime/jail/layer.hpp"
#include "runtime/sys/mount.hpp"

namespace stockade::jail::layers {

// An O_PATH descriptor of a path of the host. The supervisor opens one that the jail's identity
// may not reach.
Fd open_host_path(const Context& context, const std::string& path);

// A detached copy of the mount at a path of the host.
Fd clone_host_path(const Context& context, const std::string& path, sys::Depth depth);

// Whether `place` is the jail's root, on top of which a mount would never be seen.
bool is_root(const Context& context, FdRef place);

// An O_PATH descriptor of the jail's /dev/null. Empty if that is not really the null device.
Fd find_null_device(const Context& context);

// Copies the files below `from` into the empty directory `to`, following no link.
void copy_tree(FdRef from, FdRef to);

// Clears the umask until it is destroyed, so that new files get exactly the modes asked for.
class ExactModes {
public:
    ExactModes() : saved_(::umask(0)) {}
    ExactModes(const ExactModes&) = delete;
    ExactModes& operator=(const ExactModes&) = delete;
    ~ExactModes() { ::umask(saved_); }

private:
    mode_t saved_;
};

}  // namespace stockade::jail::layers
