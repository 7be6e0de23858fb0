#include "oci/lifecycle/exec.hpp"

#include "bundle/validate/validate.hpp"
#include "oci/lifecycle/affinity.hpp"
#include "oci/lifecycle/egress.hpp"
#include "oci/lifecycle/landlock.hpp"
#include "oci/lifecycle/policies.hpp"
#include "oci/lifecycle/prepare.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/landlock/filters.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::oci {
namespace {

class ExecSupervision final : public jail::Supervision {
public:
    ExecSupervision(const Container& container, const bundle::Spec& spec, Status status,
                    const std::vector<std::string>& cgroups)
        : container_(container),
          spec_(spec),
          status_(status),
          entry_(container.cgroup().entry(cgroups, container.record().init.pid)) {
        cgroup = entry_.clone_into();
        holds_setup = container.cgroup().needs_adoption();
    }

    void on_setup_started(const sys::Process& setup) override {
        container_.cgroup().attach(setup.pid());
    }

    void on_forked(const sys::Process& jailed) override {
        container_.cgroup().add_to_resctrl(jailed.pid());
    }

    void on_listener(const sys::Process& jailed, std::string_view filter, FdRef listener) override {
        if (filter == landlock::learning_filter_name) return watch(container_, listener);
        send_to_agent(spec_, container_, status_, jailed.pid(), listener);
    }

    void join_cgroups() const override {
        entry_.join();
        if (!has_initial_cpus) shed_cpu_affinity();
    }

    bool has_initial_cpus = false;

private:
    const Container& container_;
    const bundle::Spec& spec_;
    Status status_;
    cgroup::Entry entry_;
};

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
                              .cache_dir = filter_cache(settings)});
    const bundle::Policies policies = saved_policies(container);
    reapply_policies(plan, container, policies);
    restrict_exec(container, plan);

    ExecSupervision supervision(container, spec, status, request.cgroups);
    supervision.running = &init;
    supervision.foreground = !request.handover.detach;
    supervision.has_initial_cpus = !plan.scheduling.initial_cpus.empty();
    jail::Foreground foreground;
    if (supervision.foreground && !request.process.terminal) foreground.offer_pipes();
    jail::Spawned spawned(plan, supervision);
    if (request.handover.detach) {
        hand_over(request.handover, spawned, false);
        return 0;
    }
    foreground.attach(spawned.take_terminal());
    hand_over(request.handover, spawned, false);
    log::release_warnings();
    return sys::exit_code(foreground.await(spawned.process().pid()));
}

}  // namespace stockade::oci
