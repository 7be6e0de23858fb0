// A thread of the container that is stopped in a system call, as the watcher sees it. All that it
// shows is untrusted and may change, so nothing that is enforced may depend on it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/landlock/watch/attempt.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::landlock {

struct ContainerRoot {
    Fd directory;
    std::string seen_as;  // How procfs shows it to us: "/", unless it was entered by chroot.
};

struct Lookup {
    bool follow_last = true;
    bool in_root = false;  // openat2's RESOLVE_IN_ROOT
};

// False if the kernel keeps us from the thread's memory, as Yama may.
bool may_examine(pid_t thread);

class Target {
public:
    // Opens `root` if it is not open yet. The first thread that we see cannot have changed its
    // root.
    Target(pid_t thread, ContainerRoot& root);

    FdRef root() const { return root_.directory; }

    // Returns how many bytes were read.
    size_t read_memory(std::uint64_t address, std::span<char> buffer) const;
    std::string read_string(std::uint64_t address) const;

    // Resolves a path from the thread's descriptor `dir`, which an empty path stands for. Returns
    // nothing if its directory is missing, or if the file is not in the container's tree.
    std::optional<Place> locate(int dir, const std::string& path, Lookup how = {}) const;

    // The files mapped as code. Just after execve these are what the kernel itself has opened.
    std::vector<std::string> mapped_programs() const;
    // The path that was given to the last execve.
    std::string executed_name() const;
    // The thread's short name, as `ps` shows it.
    std::string command_name() const;
    // What /proc/self stands for in the container.
    std::string own_pid() const;
    // As in "TCP", "UDPv6" or "UNIX-STREAM"; empty if it is no socket.
    std::string socket_protocol(int descriptor) const;
    bool is_bound_udp_socket(int descriptor) const;

private:
    // A link of procfs, such as "fd/3" or "cwd", and the part of a path that follows it.
    struct MagicLink {
        Fd directory;
        std::string name;
        std::string rest;
    };

    std::string proc_path(std::string_view name) const;
    std::optional<std::string> in_container(const std::string& seen) const;
    std::optional<std::string> follow_own_link(std::string_view name) const;
    std::optional<MagicLink> find_magic_link(const std::string& procfs,
                                             std::string_view below) const;
    std::optional<Place> resolve(std::string path, const std::string& top, bool follow_last) const;
    std::optional<Place> place_behind(FdRef directory, const std::string& link) const;
    std::optional<Place> examine(const std::string& canonical) const;
    std::optional<Place> examine_in_proc(const std::string& procfs, const std::string& below) const;

    pid_t thread_;
    const ContainerRoot& root_;
};

// Runs a step that examines a Target, and returns false if it throws. That is normal: a thread may
// exit, or pass a bad pointer or descriptor.
template <class Step>
bool completes(const Step& step) {
    try {
        step();
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace stockade::landlock
