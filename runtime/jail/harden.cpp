#include "runtime/jail/harden.hpp"

#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::jail {

void harden(Plan& plan, std::string_view floor, std::string_view annotation) {
    if (floor.empty() && annotation.empty()) return;
    const bool vmm = floor == "vmm" || annotation == "vmm";
    const std::string_view name = vmm ? "vmm" : "hardened";

    plan.no_new_privs = true;
    plan.capabilities = {};
    if (plan.root) {
        for (Mount& mount : plan.root->mounts) mount.lifted_attributes = 0;
    }
    seccomp::BuiltinOptions options;
    if (vmm && plan.program) {
        plan.program->launch_cookie = seccomp::random_cookie();
        options.launch_cookie = plan.program->launch_cookie;
    }
    // First, since the engine's filter may deny seccomp(). Where both refuse a call the later one
    // chooses the errno, so the engine's ENOSYS still reaches the program.
    plan.filters.insert(
        plan.filters.begin(),
        seccomp::builtin_filter(vmm ? seccomp::Builtin::vmm : seccomp::Builtin::ordinary, options));
    plan.notes.push_back(
        {.layer = "jail",
         .text = fmt::format("{}, by {}", name, floor == name ? "floor.jail" : "io.stockade.jail"),
         .warn = false});
}

}  // namespace stockade::jail
