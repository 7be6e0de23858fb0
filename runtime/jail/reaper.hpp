#pragma once

#include "runtime/sys/process.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::jail {

// PID 1 of a jail that runs an ordinary program, which as PID 1 would ignore SIGTERM and collect
// zombies. It ends with this object or with our process, and takes the whole namespace along.
class Reaper {
public:
    Reaper() : lifeline_(sys::make_socket_pair()) {}
    Reaper(const Reaper&) = delete;
    Reaper& operator=(const Reaper&) = delete;
    // Waits until the namespace is empty, so our own children in it must have been reaped.
    ~Reaper();

    // For a child of ours that has just made the PID namespace. The reaper becomes our child.
    void start() const;

private:
    sys::SocketPair lifeline_;  // Our end, and the reaper's.
};

// A child tells its parent of a sibling that it has forked. The answer is empty until it has.
void send_process(FdRef socket, const sys::Process& process);
sys::Process receive_process(FdRef socket);

}  // namespace stockade::jail
