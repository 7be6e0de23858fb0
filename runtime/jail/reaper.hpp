#pragma once

#include "runtime/sys/process.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::jail {

// PID 1 of a jail. An ordinary program is unfit for that: it would ignore SIGTERM and leave
// zombies. The reaper exits with this object or with our process, which kills the whole namespace.
class Reaper {
public:
    Reaper() : link_(sys::make_socket_pair()) {}
    Reaper(const Reaper&) = delete;
    Reaper& operator=(const Reaper&) = delete;
    // Waits until the namespace is empty, so our own children in it must have been reaped.
    ~Reaper();

    // For a child of ours that has just made the PID namespace. The reaper becomes our child.
    void start() const;

private:
    sys::SocketPair link_;  // Our end, and the reaper's.
};

// A child passes a sibling that it has forked to their parent. Receiving does not wait, and gives
// an empty Process if none was sent.
void send_process(FdRef socket, const sys::Process& process);
sys::Process receive_process(FdRef socket);

}  // namespace stockade::jail
