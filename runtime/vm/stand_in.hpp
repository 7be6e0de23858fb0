// A stand-in is the host process whose PID the engine gets in place of a process in the guest.
// That of the container is the only one that reads the guest's bytes. It relays the streams of
// every session, is the parent of the helpers, and ends them all when it exits.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/seccomp/filter.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::vm {

// The exit status of a container whose VM has failed.
inline constexpr int failure_status = 255;

// The sources of the text that explains such a failure. The first two are the helpers.
enum LogSource : std::uint8_t { qemu_log, file_server_log, console_log, log_sources };

struct StandInSetup {
    Fd guest;     // The guest's serial port.
    Fd creator;   // The connection of the command that creates the container.
    Fd listener;  // For later commands.
    Fd logs[log_sources];
    Fd terminal;  // The peer of the engine's terminal, if there is one.
    FdRef start;  // The two FIFOs of the barrier.
    FdRef result;
    std::string hook_failure_mark;  // Precedes the result if a hook has failed.
    int boot_timeout_ms = 0;
    int start_timeout_ms = -1;  // Negative: none.

    std::vector<int> descriptors() const;
};

// All that a stand-in may call: it can open nothing, and make no socket or process.
seccomp::Filter stand_in_filter();

// These take over the process, and close every descriptor that they do not need.
[[noreturn]] void run_stand_in(StandInSetup setup);
// For the process of an `exec`, whose session `connection` is.
[[noreturn]] void run_exec_stand_in(Fd connection, Fd terminal);

}  // namespace stockade::vm
