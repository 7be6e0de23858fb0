#include "oci/lifecycle/exec.hpp"

#include "bundle/compile/compile.hpp"
#include "bundle/validate/validate.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/lifecycle/prepare.hpp"

namespace stockade::oci {
namespace {

void require_enterable(Status status, bool ignore_paused) {
    if (status == Status::stopped) throw Error("cannot exec in a stopped container");
    if (status == Status::creating) throw Error("cannot exec in a container that is being created");
    if (status == Status::paused && !ignore_paused) {
        throw Error("cannot exec in a paused container (use --ignore-paused to override)");
    }
}

}  // namespace

int exec(const Settings& settings, const Container& container, const bundle::Spec& spec,
         const ExecRequest& request) {
    const sys::Process init = container.init();
    const Status status = container.status(init);
    require_enterable(status, request.ignore_paused);
    bundle::require_valid(request.process, request.source);
    check_handover(request.handover, request.process.terminal);
    jail::Plan plan =
        bundle::compile_exec(spec, request.process, bundle::probe_host(spec, request.process),
                             {.id = container.id(),
                              .bundle_dir = container.record().bundle,
                              .source = request.source,
                              .no_new_keyring = !container.record().has_keyring,
                              .preserved_descriptors = request.handover.preserved_descriptors,
                              .cache_dir = filter_cache(settings),
                              .shares_stderr = !settings.has_log_file});
    const Policies policies = saved_policies(container);
    PreparedExec prepared{spec, init, status, std::move(plan)};
    for (const Extension* extension : all_extensions()) {
        if (!applies_here(*extension, container.record())) continue;
        if (auto setup = extension->plan_exec(container, policies, prepared.plan)) {
            prepared.setups.push_back(std::move(setup));
        }
    }
    return executor_of(container.record()).exec(container, request, prepared);
}

}  // namespace stockade::oci
