#pragma once

#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::hooks {

// Receives a hook's standard output and error, and keeps the last bytes for an error message.
// A process that the hook leaves running can go on writing after we have stopped reading.
class Output {
public:
    // On the host it is a pipe, so that a flood takes no memory. A pipe needs a process to read
    // it, and none of ours may stay in a container. So there it is a memory file, which counts
    // towards the container's memory limit.
    explicit Output(bool in_container);

    // The descriptor to give to the hook. Our copy must be closed, or the pipe never ends.
    Fd take_writer() { return std::move(writer_); }

    // While the hook runs, call read_some() whenever this is readable. It is empty for a memory
    // file, and once the pipe has ended.
    FdRef pipe() const { return pipe_; }
    void read_some();

    // Call it once the hook has exited. Returns the end of its output.
    std::string_view finish();

private:
    Fd writer_;
    Fd pipe_;
    Fd file_;
    std::string tail_;
};

}  // namespace stockade::hooks
