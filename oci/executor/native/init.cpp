// Makes a container's first process.
#include <malloc.h>

#include <algorithm>

#include "hooks/interrupts.hpp"
#include "oci/checkpoint/externals.hpp"
#include "oci/checkpoint/restore.hpp"
#include "oci/executor/native/affinity.hpp"
#include "oci/executor/native/native.hpp"
#include "oci/executor/occasion.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci::native {
namespace {

// Ties a container's cgroup, state, extensions and hooks into the set-up of its jail.
class InitSupervision final : public jail::Supervision {
public:
    InitSupervision(const Prepared& prepared, Container& container)
        : prepared_(prepared),
          hooks_(prepared.spec.hooks),
          container_(container),
          entry_(container.cgroup().entry()) {
        cgroup = entry_.clone_into();
        waits_before_setup = container.cgroup().needs_adoption();
        keeps_pins = true;
        waits_after_mounts = !hooks_.prestart.empty() || !hooks_.create_runtime.empty() ||
                             !hooks_.create_container.empty() ||
                             std::ranges::any_of(prepared.setups, &Setup::delays_process);
    }

    void on_setup_started(const sys::Process& setup) override {
        container_.cgroup().adopt(prepared_.cgroup, setup.pid());
    }

    void on_forked(const sys::Process& init) override {
        container_.record().init = sys::identify(init.pid());
        container_.save();
        container_.cgroup().add_forked(init.pid());
        for (const auto& setup : prepared_.setups) setup->on_forked(container_, prepared_);
    }

    // Applied earlier, the device rules could refuse the mounts. Hooks may add rules of their own.
    void on_mounted(const sys::Process& init) override {
        container_.cgroup().finish(prepared_.cgroup);
        for (const auto& setup : prepared_.setups) setup->on_mounted(container_, prepared_, init);
        run_outside("prestart", hooks_.prestart, init);
        run_outside("createRuntime", hooks_.create_runtime, init);
        watches_interrupts_ = foreground && !hooks_.create_container.empty();
    }

    void before_listening(FdRef channel) override {
        if (!watches_interrupts_) return;
        in_context("hooks.createContainer", [&] { hooks::await_unless_interrupted({channel}); });
    }

    void on_pinned(FdRef record) override {
        for (const auto& setup : prepared_.setups) setup->on_pinned(container_, record);
    }

    void on_listener(const sys::Process& init, std::string_view filter, FdRef listener) override {
        for (const auto& setup : prepared_.setups) {
            if (setup->take_listener(container_, filter, listener)) return;
        }
        send_to_agent(prepared_.spec, container_, Status::creating, init.pid(), listener);
    }

    std::string explain_exit() override {
        return container_.cgroup().oom_kills() > 0 ? "it was OOM-killed (memory limit too low?)"
                                                   : "";
    }

    void join_cgroups() const override {
        entry_.join();
        reset_cpu_affinity();
    }

    void before_entering_root() const override {
        run_inside("createContainer", hooks_.create_container, std::nullopt);
    }

    void before_launch(const std::string& home) const override {
        if (hooks_.start_container.empty() || !prepared_.plan.program) return;
        Undo mark(
            [&] { sys::write_all(barrier->result, {&hook_failure_mark, 1}, file::result_fifo); });
        std::vector<std::string> env = prepared_.plan.program->env;
        if (!home.empty()) env.push_back(home);
        run_inside("startContainer", hooks_.start_container, std::move(env));
        mark.commit();
    }

private:
    // In the spec's life cycle a container is "created" from step 2, which precedes every hook.
    void run_outside(std::string_view stage, const std::vector<hooks::Hook>& list,
                     const sys::Process& init) const {
        if (list.empty()) return;
        hooks::Occasion occasion = occasion_for(container_, stage, Status::created, init.pid());
        occasion.container = init.pidfd();
        hooks::run(list, occasion);
    }

    void run_inside(std::string_view stage, const std::vector<hooks::Hook>& list,
                    std::optional<std::vector<std::string>> default_env) const {
        if (list.empty()) return;
        hooks::Occasion occasion = occasion_for(container_, stage, Status::created, ::getpid());
        occasion.directory.clear();
        occasion.in_container = true;
        occasion.default_env = std::move(default_env);
        hooks::run(list, occasion);
    }

    const Prepared& prepared_;
    const bundle::Hooks& hooks_;
    Container& container_;
    cgroup::Entry entry_;
    bool watches_interrupts_ = false;
};

// Opened for reading and writing, a FIFO neither blocks nor ends while the process has it open.
Fd make_fifo(const Folder& folder, const char* name) {
    sys::check(::mkfifoat(folder.fd().get(), name, 0600), "make '{}'", name);
    return sys::open_at(folder.fd(), name, O_RDWR);
}

// The container's process inherits our heap, and may wait for start for a long time.
void trim_heap(Prepared& prepared) {
    std::string().swap(prepared.config_text);
    if (auto& profile = prepared.spec.linux.seccomp) profile->syscalls.clear();
    ::malloc_trim(0);
}

Fd start_init(Prepared& prepared, const Handover& handover, Container& container) {
    if (handover.detach) trim_heap(prepared);
    const jail::Barrier barrier = make_barrier(container.folder());
    InitSupervision supervision(prepared, container);
    supervision.barrier = &barrier;
    supervision.foreground = !handover.detach;
    jail::Spawned init(prepared.plan, supervision);
    for (const auto& setup : prepared.setups) setup->on_confined();
    save_report(container, init.report(), prepared.plan.root.value());
    return hand_over(handover, init, true);
}

Fd restore_init(const Settings& settings, const Prepared& prepared, const CreateRequest& request,
                Container& container) {
    InitSupervision supervision(prepared, container);
    jail::Barrier barrier;
    if (request.restore == nullptr) {
        barrier = make_barrier(container.folder());
        supervision.barrier = &barrier;
    }
    Restored restored = restore(settings, prepared, container, supervision, request.restore);
    for (const auto& setup : prepared.setups) setup->on_confined();
    return hand_over(request.handover, restored.init, std::move(restored.terminal), true);
}

}  // namespace

jail::Barrier make_barrier(const Folder& folder) {
    return {make_fifo(folder, file::start_fifo), make_fifo(folder, file::result_fifo)};
}

std::unique_ptr<jail::Supervision> supervise_init(const Prepared& prepared, Container& container) {
    return std::make_unique<InitSupervision>(prepared, container);
}

Fd create(const Settings& settings, const CreateRequest& request, Prepared& prepared,
          Container& container) {
    container.cgroup().create(prepared.cgroup);
    return request.restore != nullptr || !prepared.saved_memory.empty()
               ? restore_init(settings, prepared, request, container)
               : start_init(prepared, request.handover, container);
}

}  // namespace stockade::oci::native
