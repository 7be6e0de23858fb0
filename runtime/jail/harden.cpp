#include "runtime/jail/harden.hpp"

#include <sys/mount.h>

#include "runtime/seccomp/builtin.hpp"

namespace stockade::jail {

void harden(Plan& plan, const Hardening& hardening) {
    plan.no_new_privs = true;
    sys::CapabilitySets& sets = plan.capabilities;
    for (sys::CapabilityMask* set :
         {&sets.bounding, &sets.effective, &sets.permitted, &sets.inheritable, &sets.ambient}) {
        *set &= hardening.keep;
    }
    if (plan.root) {
        for (Mount& mount : plan.root->mounts) {
            mount.lifted_attributes = 0;
            // Engines send "rw" by default, so it is no request to write to a read-only source.
            if (mount.kind == Mount::Kind::bind)
                mount.attributes.clear &= ~std::uint64_t{MOUNT_ATTR_RDONLY};
        }
    }
    seccomp::BuiltinOptions options{
        .extra_syscalls = {hardening.syscalls.begin(), hardening.syscalls.end()}};
    if (hardening.is_vmm && plan.program) {
        plan.program->launch_cookie = seccomp::random_cookie();
        options.launch_cookie = plan.program->launch_cookie;
    }
    const auto list = hardening.is_vmm ? seccomp::Builtin::vmm : seccomp::Builtin::ordinary;
    // First, since the engine's filter may deny seccomp(). Where both refuse a call the later one
    // chooses the errno, so the engine's ENOSYS still reaches the program.
    plan.filters.insert(plan.filters.begin(), seccomp::builtin_filter(list, options));
}

}  // namespace stockade::jail
