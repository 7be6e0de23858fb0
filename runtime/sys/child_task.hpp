// Runs a function in a forked child and brings back its result or its error. This is for work that
// cannot be undone, such as entering a namespace. The caller must have no other thread.
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/process.hpp"

namespace stockade::sys {

class ChildTask {
public:
    struct Result {
        std::string text;
        std::vector<Fd> descriptors;
    };
    // The result is sent over `channel`, so work that closes descriptors must keep that one.
    using Work = std::function<Result(FdRef channel)>;
    struct Options {
        std::uint64_t clone_flags = 0;
        // Runs in the parent. The child starts its work only after this has returned.
        std::function<void(const Process& child)> before_work;
        // Without this we never wait for the child's exit, and the caller must ignore SIGCHLD.
        bool reap = true;
    };

    explicit ChildTask(const Work& work) : ChildTask(work, Options()) {}
    ChildTask(const Work& work, const Options& options);
    ChildTask(const ChildTask&) = delete;
    ChildTask& operator=(const ChildTask&) = delete;
    // Waits for unfinished work, so that it cannot act after the caller has cleaned up.
    ~ChildTask() { abandon(); }

    // Waits for the result, or throws what the work threw. A SysError keeps its number.
    Result finish();
    // The signal that killed the child, once finish() has thrown; otherwise 0.
    int fatal_signal() const;

private:
    void abandon() noexcept;
    void close() noexcept;

    Process child_;
    Fd channel_;
    bool reap_;
    std::optional<int> wait_status_;
};

// Runs `work` in a child, and returns its text or throws its error.
std::string run_in_child(const std::function<std::string()>& work);

// Tries `action` in a child whose log is discarded. Returns its error, or "" if it succeeded.
std::string failure_in_child(const std::function<void()>& action);

// An exception as bytes for another process, and the same exception thrown again from them.
std::string encode_error(const std::exception& error);
[[noreturn]] void throw_encoded_error(std::string_view bytes);

}  // namespace stockade::sys
