#pragma once

#include <memory>
#include <stockade/jail.hpp>
#include <string_view>
#include <vector>

#include "runtime/library/compile.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::library {

// Something that the command adds to a jail and that a JailConfig cannot express.
class JailSetup {
public:
    JailSetup() = default;
    JailSetup(const JailSetup&) = delete;
    JailSetup& operator=(const JailSetup&) = delete;
    virtual ~JailSetup() = default;

    // Called again, with a new plan, if the jail fails and is retried with fewer layers.
    virtual void adjust(jail::Plan& plan) = 0;
    // More paths to mask, if adjust() has set Root::asks_for_masks.
    virtual std::vector<std::string> find_masks() { return {}; }
    // The jailed process waits, with its namespaces and mounts made.
    virtual void on_mounted(const sys::Process& /*jailed*/) {}
    // For each filter with a listener that adjust() added. The descriptor is closed afterwards.
    virtual void on_listener(std::string_view /*filter*/, FdRef /*listener*/) {}
    // The program has been executed.
    virtual void on_started() {}
    // The program has exited, and the jail has no process left.
    virtual void on_exit(int /*exit_code*/) {}
};
using JailSetups = std::vector<std::unique_ptr<JailSetup>>;

// Whether run_jailed must be called from a sealed executable, having no cheaper way on this kernel
// to keep the jail from our file.
bool needs_sealed_executable();

// Runs a program in a jail, forwards our signals to it, and returns its exit code. The report is
// written to `report_file`, if there is one, before the program starts.
int run_jailed(const JailConfig& config, Command command, FdRef report_file,
               const JailSetups& setups);

}  // namespace stockade::library
