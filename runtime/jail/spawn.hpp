#pragma once

#include "runtime/jail/channel.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/jail/supervision.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::jail {

// A child of ours that has been jailed, and waits before executing its program.
// It is killed with this object unless it has been released.
class Spawned {
public:
    // Forks, applies the plan and verifies the result. The caller must have no other thread.
    Spawned(const Plan& plan, Supervision& supervision);

    const sys::Process& process() const { return jailed_.process; }
    const Report& report() const { return report_; }
    // The master of its terminal, if the plan has one.
    Fd take_terminal() { return std::move(terminal_); }

    // Lets it continue to the barrier if there is one, or else to its program, in which case this
    // throws if the program cannot be executed.
    void release();

private:
    struct Child {
        Child() = default;
        Child(const Child&) = delete;
        Child& operator=(const Child&) = delete;
        ~Child();
        int reap();

        sys::Process process;
        Channel channel;
        bool needs_killing = true;
    };

    // Forks into new `namespaces`. `next` is the channel for the process that the child forks.
    void fork_child(Child& child, int namespaces, Channel next);
    void fork_through_setup();
    // Answers a child until it sends `last`, and returns that message.
    Message serve(Child& child, Message::Kind last);
    void handle(const Child& child, Message& message);
    [[noreturn]] void throw_unexpected_exit(Child& child);
    void find_masks();
    void verify_confinement();

    const Plan& plan_;
    Supervision& supervision_;
    Child jailed_;
    Fd terminal_;
    Fd status_file_;
    Fd masks_;
    Report report_;
};

}  // namespace stockade::jail
