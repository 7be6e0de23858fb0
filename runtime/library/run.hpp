#pragma once

#include <stockade/jail.hpp>

#include "runtime/jail/plan.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::library {

// Something that the command adds to a jail and that a JailConfig cannot express.
class JailSetup {
public:
    JailSetup() = default;
    JailSetup(const JailSetup&) = delete;
    JailSetup& operator=(const JailSetup&) = delete;
    virtual ~JailSetup() = default;

    virtual void adjust(jail::Plan& plan) = 0;
    // The jailed process waits, with its namespaces and mounts made.
    virtual void on_mounted(const sys::Process& jailed) = 0;
};

// Whether run_jailed must be called from a sealed executable, having no cheaper way on this kernel
// to keep the jail from our file.
bool needs_sealed_executable();

// Runs a program in a jail, passes our signals on, and returns its exit code. The report is
// written to `report_file`, if there is one, before the program starts.
int run_jailed(const JailConfig& config, const std::vector<std::string>& args, FdRef report_file,
               JailSetup* setup = nullptr);

}  // namespace stockade::library
