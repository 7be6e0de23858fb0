#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::jail::layers {
namespace {

// Reads the label back, since a write succeeds even where no module is listening.
void label_next_exec(const Context& context, const std::string& path, const std::string& request) {
    sys::write_procfs(context.proc, path, request);
    const Fd file = sys::open_in_root(context.proc, path, O_RDONLY, sys::Follow::links);
    if (text::trim(sys::read_all(file, path)).empty()) throw Error("the kernel kept no label");
}

void set_profile(const Plan& plan, Context& context) {
    try {
        label_next_exec(context, "self/attr/apparmor/exec", "exec " + plan.apparmor_profile);
    } catch (const SysError& error) {
        if (error.number() != ENOENT) throw;
        throw Error("the profile '{}' is not loaded", plan.apparmor_profile);
    }
}

}  // namespace

constexpr Layer apparmor{
    "apparmor", [](const Plan& plan) { return !plan.apparmor_profile.empty(); }, set_profile};

constexpr Layer selinux{"selinux", [](const Plan& plan) { return !plan.selinux_label.empty(); },
                        [](const Plan& plan, Context& context) {
                            label_next_exec(context, "self/attr/exec", plan.selinux_label);
                        }};

}  // namespace stockade::jail::layers
