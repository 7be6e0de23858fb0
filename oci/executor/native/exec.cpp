// Runs a further process in a container.
#include "oci/executor/native/affinity.hpp"
#include "oci/executor/native/native.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::oci::native {
namespace {

class ExecSupervision final : public jail::Supervision {
public:
    ExecSupervision(const Container& container, const PreparedExec& prepared,
                    const std::vector<std::string>& cgroups)
        : container_(container),
          prepared_(prepared),
          entry_(container.cgroup().entry(cgroups, container.record().init.pid)) {
        cgroup = entry_.clone_into();
        waits_before_setup = container.cgroup().needs_adoption();
    }

    void on_setup_started(const sys::Process& setup) override {
        container_.cgroup().attach(setup.pid());
    }

    void on_forked(const sys::Process& jailed) override {
        container_.cgroup().add_forked(jailed.pid());
    }

    void on_listener(const sys::Process& jailed, std::string_view filter, FdRef listener) override {
        for (const auto& setup : prepared_.setups) {
            if (setup->take_listener(container_, filter, listener)) return;
        }
        send_to_agent(prepared_.spec, container_, prepared_.status, jailed.pid(), listener);
    }

    void join_cgroups() const override {
        entry_.join();
        if (!has_initial_cpus) reset_cpu_affinity();
    }

    bool has_initial_cpus = false;

private:
    const Container& container_;
    const PreparedExec& prepared_;
    cgroup::Entry entry_;
};

}  // namespace

std::unique_ptr<jail::Supervision> supervise_exec(const Container& container,
                                                  const PreparedExec& prepared) {
    return std::make_unique<ExecSupervision>(container, prepared, std::vector<std::string>());
}

int exec(const Container& container, const ExecRequest& request, const PreparedExec& prepared) {
    const jail::Plan& plan = prepared.plan;
    ExecSupervision supervision(container, prepared, request.cgroups);
    supervision.running = &prepared.init;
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
    log::flush_warnings();
    return sys::exit_code(foreground.await(spawned.process().pid()));
}

}  // namespace stockade::oci::native
