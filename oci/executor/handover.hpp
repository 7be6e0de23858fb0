// How a process that we have jailed reaches whoever asked for it. create, run and exec share this.
#pragma once

#include <string>

#include "oci/state/container.hpp"
#include "runtime/jail/spawn.hpp"

namespace stockade::oci {

struct Handover {
    std::string pid_file;
    std::string console_socket;
    std::string pidfd_socket;
    int preserved_descriptors = 0;
    bool detach = false;  // We exit and leave the process to our caller.
};

// Refuses, before anything is made, a request that cannot be met.
void check_handover(const Handover& handover, bool wants_terminal);

// Sends the terminal and the pidfd, writes the pid file, and releases the process. Returns the
// terminal's master if it stays with us.
Fd hand_over(const Handover& handover, jail::Spawned& spawned, bool is_init);

// The same for a process that needs no release from us, such as one that CRIU restored. `terminal`
// is the master of its terminal.
Fd hand_over(const Handover& handover, const sys::Process& process, Fd terminal, bool is_init);

// Gives a seccomp listener to the agent that the container's profile names.
void send_to_agent(const bundle::Spec& spec, const Container& container, Status status, pid_t pid,
                   FdRef listener);

}  // namespace stockade::oci
