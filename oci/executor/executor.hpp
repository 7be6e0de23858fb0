// What makes, signals, freezes, lists and ends a container's processes. The life cycle decides
// whether an operation is allowed, and an executor carries it out.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "oci/executor/handover.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "oci/settings.hpp"
#include "oci/state/container.hpp"

namespace stockade::criu {
struct Options;
}

namespace stockade::oci {

struct CreateRequest {
    std::string id;
    std::string bundle = ".";
    std::string config;  // Empty: the bundle's config.json.
    bool no_pivot = false;
    bool no_new_keyring = false;
    Handover handover;
    // Saved processes take the place of the program, and run at once.
    const criu::Options* restore = nullptr;
    // Called once every extension has added to the plan. A guest fits the plan to its VM with it.
    std::function<void(jail::Plan&)> finish_plan;
};

struct ExecRequest {
    bundle::Process process;
    std::string source;                // Names the process in errors.
    std::vector<std::string> cgroups;  // As --cgroup gives them.
    bool ignore_paused = false;
    Handover handover;
};

// Every decision about a further process in a container.
struct PreparedExec {
    const bundle::Spec& spec;
    const sys::Process& init;
    Status status;
    jail::Plan plan;
    Setups setups;
};

// The first byte in the result FIFO, before the message, if a startContainer hook has failed.
inline constexpr char hook_failure_mark = '\x01';

struct Executor {
    // Makes the cgroup and the first process, which waits for start, and saves the report. Returns
    // the master of its terminal, if that stays with us.
    Fd (*create)(const Settings&, const CreateRequest&, Prepared&, Container&);
    // In the foreground it returns the program's exit status.
    int (*exec)(const Container&, const ExecRequest&, const PreparedExec&);
    // Signals the first process, or with `all` every process.
    void (*signal)(const Container&, int signal, bool all);
    void (*freeze)(const Container&);
    void (*thaw)(const Container&);
    void (*update)(const Container&, cgroup::Resources);
    // The host's PIDs, sorted.
    std::vector<pid_t> (*list)(const Container&);
    // Kills every process and removes all that create() made, however far that got.
    void (*end)(const Container&);

    // The others may be null. This one is called just before the program is let start.
    void (*before_start)(const Container&) = nullptr;
    // The table of `ps`, where the host's ps would not show the container's processes.
    std::string (*describe_processes)(const Container&) = nullptr;
    // More rows for `inspect`: those that the host can see, and those that only a guest can tell.
    std::vector<InspectedLayer> (*inspect)(const Container&) = nullptr;
    std::vector<InspectedLayer> (*inspect_guest)(const Container&) = nullptr;
};

const Executor& executor_of(const Record& record);

}  // namespace stockade::oci
