#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/jail/channel.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/jail/supervision.hpp"
#include "runtime/sys/procfs.hpp"

namespace stockade::jail {

// The state that the layers share inside the process that is being jailed.
struct Context {
    struct NamespaceCheck {
        sys::NamespaceKind kind;
        ino_t id;
        bool joined;  // True if we must be in this namespace, false if we must have left it.
    };

    // Records that a layer was left out, and why.
    void skip(std::string_view layer, std::string_view reason);
    // Asks the supervisor for a descriptor that only it can get.
    Fd request(Message::Kind kind, int value, std::string_view text = {}) const;

    const Supervision& supervision;
    Channel supervisor;  // Empty in a process that jails itself.
    Report report;       // Filled only in such a process.
    Fd proc;             // A procfs that the jail cannot have tampered with.
    Fd root;             // The jail's root, against which its paths are resolved.
    Fd clock_offsets;
    Fd last_user_namespace;
    std::vector<NamespaceCheck> namespace_checks;
    std::vector<Fd> read_only_later;  // Mounts that stay writable while the root is built.
    std::vector<int> kept;            // Descriptors that a later layer still needs.
    bool privileged_supervisor = false;
    bool dumpable = true;
    bool in_cwd = false;
    std::string home;          // "HOME=…", if the program's environment lacks it.
    std::string program_path;  // Where args[0] was found.
};

// One independent step of a jail. The pipeline decides its position and handles its failure.
struct Layer {
    std::string_view name;
    bool (*wanted)(const Plan&);
    void (*apply)(const Plan&, Context&);
    // Checks the result against the kernel's own view. Throws on a mismatch.
    void (*verify)(const Plan&, const sys::ThreadStatus&) = nullptr;
};

inline bool always(const Plan&) {
    return true;
}

inline bool has_root(const Plan& plan) {
    return plan.root.has_value();
}

// Whether the program gets any of the caller's standard streams.
inline bool inherits_streams(const Plan& plan) {
    return plan.program && (!plan.program->terminal || plan.program->terminal->keeps_redirections);
}

inline bool has_program(const Plan& plan) {
    return plan.program.has_value();
}

}  // namespace stockade::jail
