#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "runtime/sys/fd.hpp"
#include "runtime/sys/terminal.hpp"

namespace stockade::jail {

// Runs a jailed child in the foreground: forwards our signals to it, and relays between its
// terminal or standard streams and ours.
class Foreground {
public:
    enum class Signals {
        to_child,  // Each one goes to the child, unchanged, as with runc.
        // The child leads a session of its own, which our terminal's signals do not reach. So we
        // send those to its whole process group, and Ctrl-Z stops both it and us.
        as_shell_job,
        // The child has called fork_terminal_job(). When it stops we stop too, and we read our
        // terminal only while we are its foreground job.
        to_session_leader,
    };

    explicit Foreground(Signals mode = Signals::to_child) : mode_(mode) {}
    Foreground(const Foreground&) = delete;
    Foreground& operator=(const Foreground&) = delete;
    ~Foreground();

    // Blocks all signals, which await() then forwards. They stay blocked afterwards, so that a
    // late one cannot interrupt the clean-up.
    void block_signals();

    // Until attach(), pipes take the place of our streams, for a child without a terminal to
    // inherit. Through /dev/stdout and the like it could otherwise reopen our files and terminal
    // with more rights than we gave it, or, as another user, not reopen them at all.
    void offer_pipes();

    // Call it before the program starts, with the master of the child's terminal if it has one.
    void attach(Fd terminal);

    // Returns the child's wait status. Meanwhile our terminal is raw if the child has one, and
    // `serve` is called whenever `other` is readable, and returns the descriptor to watch next.
    int await(pid_t child, FdRef other = {}, const std::function<FdRef()>& serve = {});

private:
    void restore_streams();
    std::optional<int> take_signal(pid_t child);
    std::optional<int> reap_children(pid_t child);
    void stop_with(pid_t child);
    bool is_foreground_job() const;
    bool claim_terminal();
    bool output_is_captured() const;
    void read_input();
    void write_input();
    bool copy_output(int stream);
    void drain_output();

    Signals mode_;
    Fd signals_;
    Fd terminal_;
    Fd terminal_peer_;
    FdRef own_terminal_;
    bool under_job_control_ = false;  // own_terminal_ is our controlling terminal.
    std::optional<sys::RawMode> raw_mode_;
    Fd saved_streams_[3];  // Our own streams, while pipes are in their place.
    Fd relayed_[3];        // For each stream that we relay, our end of the pipe or terminal.
    std::string input_;    // Read from us, and not yet taken by the child.
    bool input_ended_ = false;
};

}  // namespace stockade::jail
