// A thread of the container that is stopped in a system call, as the watcher sees it. All that it
// shows is untrusted and may change, which is why a learned policy is a draft.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

struct ContainerRoot {
    Fd directory;
    std::string seen_as;  // How procfs shows it to us: "/", unless it was entered by chroot.
};

struct Place {
    std::string path;  // Canonical, in the container. All of procfs is "/proc".
    mode_t type = 0;   // 0: it does not exist, but its directory does.
};

class Target {
public:
    // Opens `root` if it is not open yet. The first thread that we see cannot have changed its
    // root.
    Target(pid_t thread, ContainerRoot& root);

    // Returns how many bytes were read.
    size_t read_memory(std::uint64_t address, std::span<char> buffer) const;
    std::string read_string(std::uint64_t address) const;

    // Resolves a path from the thread's descriptor `dir`. Returns nothing if its directory is
    // missing.
    std::optional<Place> locate(int dir, const std::string& path, bool follow_last) const;

    // The files mapped as code. Just after execve these are what the kernel itself has opened.
    std::vector<std::string> mapped_programs() const;
    // The path that was given to the last execve.
    std::string executed_name() const;
    // As in "TCP", "UDPv6" or "UNIX-STREAM"; empty if it is no socket.
    std::string socket_protocol(int descriptor) const;

private:
    std::string proc_path(std::string_view name) const;
    std::optional<std::string> in_container(const std::string& seen) const;
    std::optional<std::string> follow_proc_link(std::string_view name) const;
    std::optional<std::string> canonical(const std::string& absolute) const;

    pid_t thread_;
    const ContainerRoot& root_;
};

}  // namespace stockade::landlock
