#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/fd.hpp"

namespace stockade::sys {
class Process;
}

namespace stockade::jail {

// Makes a jailed process wait before its execve, until another command releases it.
struct Barrier {
    Fd start;   // The process reads one byte from here.
    Fd result;  // It writes the error here if execve fails. Success closes it.
};

// The pipeline's interface to what is outside the jail, such as cgroups and hooks: a few settings,
// and callbacks at fixed points. A call that throws fails the set-up.
class Supervision {
public:
    Supervision() = default;
    Supervision(const Supervision&) = delete;
    Supervision& operator=(const Supervision&) = delete;
    virtual ~Supervision() = default;

    FdRef cgroup;                           // A v2 directory to start in.
    const sys::Process* running = nullptr;  // The jail that Namespaces::enter refers to.
    const Barrier* barrier = nullptr;
    bool waits_before_setup = false;  // The cgroups layer waits for on_setup_started() to return.
    bool waits_after_mounts = false;  // The root is not entered until on_mounted() has returned.
    bool foreground = false;          // The jailed process dies with the supervisor.
    bool keeps_pins = false;          // on_pinned() is to be called.
    bool lenient = false;             // A failed verification is only reported.

    // For a plan without a program: the jailed process runs this once it is released, without
    // waiting at the barrier, and still has `kept_descriptors`. It must not return.
    std::function<void()> instead_of_program;
    std::vector<int> kept_descriptors;

    // In the supervisor, in this order.
    virtual void on_setup_started(const sys::Process& /*setup*/) {}
    // For Root::asks_for_masks.
    virtual std::vector<std::string> find_masks() { return {}; }
    virtual void on_forked(const sys::Process& /*jailed*/) {}
    virtual void on_mounted(const sys::Process& /*jailed*/) {}
    virtual void on_pinned(FdRef /*landlock_record*/) {}
    virtual void on_listener(const sys::Process& /*jailed*/, std::string_view /*filter*/,
                             FdRef /*listener*/) {}
    // Before each wait for a child's next message, which will make `channel` readable.
    virtual void before_listening(FdRef /*channel*/) {}
    // The likely cause, if a child exits without sending a message.
    virtual std::string explain_exit() { return {}; }

    // In the children, in this order.
    virtual void join_cgroups() const {}
    virtual void before_forking() const {}
    virtual void before_entering_root() const {}
    // `home` is "HOME=…" if that will be added to the program's environment, and otherwise empty.
    virtual void before_launch(const std::string& /*home*/) const {}
};

}  // namespace stockade::jail
