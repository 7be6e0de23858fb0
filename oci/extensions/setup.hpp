#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "oci/state/container.hpp"

namespace stockade::oci {

struct Prepared;

// An extension's part in setting up one process, the container's first or a later one. The calls
// come in this order, and one that throws fails the command.
class Setup {
public:
    Setup() = default;
    Setup(const Setup&) = delete;
    Setup& operator=(const Setup&) = delete;
    virtual ~Setup() = default;

    // For the first process only. It must record a resource before making it, since
    // Extension::release has to clean up after a kill at any point.
    virtual void acquire(const Container&, Prepared&) {}
    // Every extension has acquired what it needs, so the plan is final.
    virtual void before_fork(const Container&, const Prepared&) {}
    // The process is setting itself up, so slow work here overlaps with it.
    virtual void on_forked(const Container&, const Prepared&) {}
    // The process has its namespaces and mounts, and no hook has run.
    virtual void on_mounted(const Container&, const Prepared&, const sys::Process& /*init*/) {}
    // `record` is a file with the paths of the plan's rules, as the process resolved them.
    virtual void on_pinned(const Container&, FdRef /*record*/) {}
    // The process is set up. Work that has overlapped with that must be complete on return.
    virtual void on_confined() {}

    // For every process. Returns whether the seccomp filter of that name is this extension's.
    virtual bool take_listener(const Container&, std::string_view /*filter*/, FdRef /*listener*/) {
        return false;
    }

    // The process must wait until on_mounted() has returned.
    bool delays_process = false;
};

using Setups = std::vector<std::unique_ptr<Setup>>;

}  // namespace stockade::oci
