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
};

// With a program the jail is a child of ours, and without one it is this process. `name_blocked`
// gives the filter a listener, so that blocked calls can be logged.
Compiled compile(const JailConfig& config, const Obstacles& obstacles,
                 std::optional<jail::Program> program = {}, bool name_blocked = false);

// Throws the first shortfall, if the config is strict.
void refuse_shortfalls(const JailConfig& config, const Compiled& compiled);

// Adds what verification found to the report. Each problem is a warning, or an error when strict.
JailReport conclude(const JailConfig& config, Compiled compiled, const jail::Report& verified);

// Warns that the jail is switched off, and reports every layer as skipped.
JailReport report_switched_off(const JailConfig& config);

}  // namespace stockade::library
