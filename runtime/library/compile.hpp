// Compiles a JailConfig to a jail::Plan, and turns the outcome into a JailReport.
#pragma once

#include <stockade/jail.hpp>

#include "runtime/jail/plan.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/library/obstacles.hpp"

namespace stockade::library {

struct Compiled {
    jail::Plan plan;
    JailReport report;  // Assumes that every layer passes verification.
    // The protections that this host cannot give. Each is a warning, or an error when strict.
    std::vector<std::string> shortfalls;
    std::optional<seccomp::Filter> deferred_filter;
    // With Command::name_blocked: the same profile without its listener.
    std::optional<seccomp::Filter> quiet_filter;
};

// What `stockade jail` adds to a config.
struct Command {
    jail::Program program;          // Its terminal is dropped if the jail cannot have one.
    std::vector<jail::Link> links;  // To make in the new root.
    bool name_blocked = false;      // Gives the filter a listener, to log the blocked calls.
};

// With a command the jail is a child of ours, and without one it is this process.
Compiled compile(const JailConfig& config, const Obstacles& obstacles,
                 const std::optional<Command>& command = {});

// Throws the first shortfall, if the config is strict.
void refuse_shortfalls(const JailConfig& config, const Compiled& compiled);

// Adds what verification found to the report. Each problem is a warning, or an error when strict.
JailReport conclude(const JailConfig& config, Compiled compiled, const jail::Report& verified);

// Warns that the jail is switched off, and reports every layer as skipped.
JailReport report_switched_off(const JailConfig& config);

}  // namespace stockade::library
