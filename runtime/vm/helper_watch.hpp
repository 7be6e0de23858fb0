// The stand-in's watch over its helpers, which tells why a VM has failed.
#pragma once

#include <sys/types.h>

#include <array>
#include <span>
#include <string>

#include "runtime/vm/poller.hpp"
#include "runtime/vm/stand_in.hpp"

namespace stockade::vm {

class HelperWatch {
public:
    explicit HelperWatch(std::span<Fd, log_sources> logs);

    // `helper` is a LogSource.
    void set_pid(size_t helper, pid_t pid) { pids_.at(helper) = pid; }
    pid_t pid(LogSource helper) const { return pids_.at(helper); }

    // Keeps reading the logs, so that no helper blocks on one.
    void watch(Poller& poller);
    // Throws the cause if a helper has ended.
    void require_running();
    // `what`, and the last line of the guest's console if there is one.
    std::string with_console(std::string_view what) const;

private:
    // The end of what a helper or the guest's console has written.
    struct Tail {
        void read();
        // From `phrase` to the end of the first line that has it.
        std::string line_from(std::string_view phrase) const;
        std::string last_line() const;

        Fd file;
        std::string text;
    };

    std::string explain_end(size_t helper, int wait_status);

    std::array<pid_t, 2> pids_{};
    std::array<Tail, log_sources> logs_;
};

}  // namespace stockade::vm
