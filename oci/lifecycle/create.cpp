#include "oci/lifecycle/create.hpp"

#include <malloc.h>

#include "hooks/interrupts.hpp"
#include "oci/lifecycle/affinity.hpp"
#include "oci/lifecycle/delete.hpp"
#include "oci/lifecycle/images.hpp"
#include "oci/lifecycle/landlock.hpp"
#include "oci/lifecycle/occasion.hpp"
#include "oci/lifecycle/policies.hpp"
#include "oci/lifecycle/restore.hpp"
#include "oci/lifecycle/service_manager.hpp"
#include "oci/lifecycle/snapshot.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/landlock/filters.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

// Ties a container's cgroup, state and hooks into the set-up of its jail.
class InitSupervision final : public jail::Supervision {
public:
    InitSupervision(const Prepared& prepared, Container& container)
        : prepared_(prepared),
          hooks_(prepared.spec.hooks),
          container_(container),
          entry_(container.cgroup().entry()) {
        cgroup = entry_.clone_into();
        holds_setup = container.cgroup().needs_adoption();
        keeps_pins = true;
        holds_mounts = !hooks_.prestart.empty() || !hooks_.create_runtime.empty() ||
                       !hooks_.create_container.empty() || prepared.egress.is_guarded;
    }

    void on_setup_started(const sys::Process& setup) override {
        container_.cgroup().adopt(prepared_.cgroup, setup.pid());
    }

    void on_forked(const sys::Process& init) override {
        container_.record().init = sys::identify(init.pid());
        container_.save();
        container_.cgroup().add_to_resctrl(init.pid());
        flush_snapshot(prepared_);
    }

    // Any earlier, the device rules could refuse the mounts. Hooks may add rules of their own.
    void on_mounted(const sys::Process& init) override {
        container_.cgroup().finish(prepared_.cgroup);
        attach_egress(prepared_.egress, prepared_.cgroup, container_, init);
        run_outside("prestart", hooks_.prestart, init);
        run_outside("createRuntime", hooks_.create_runtime, init);
        watches_interrupts_ = foreground && !hooks_.create_container.empty();
    }

    void before_listening(FdRef channel) override {
        if (!watches_interrupts_) return;
        in_context("hooks.createContainer", [&] { hooks::await_unless_interrupted({channel}); });
    }

    void on_pinned(FdRef record) override { save_rulesets(container_, record); }

    void on_listener(const sys::Process& init, std::string_view filter, FdRef listener) override {
        if (filter == landlock::learning_filter_name) {
            begin_learning(container_, prepared_.policies.config);
            return watch(container_, listener);
        }
        send_to_agent(prepared_.spec, container_, Status::creating, init.pid(), listener);
    }

    std::string explain_death() override {
        return container_.cgroup().oom_kills() > 0 ? "it was OOM-killed (memory limit too low?)"
                                                   : "";
    }

    void join_cgroups() const override {
        entry_.join();
        shed_cpu_affinity();
    }

    void before_entering_root() const override {
        run_inside("createContainer", hooks_.create_container, std::nullopt);
    }

    void before_launch() const override {
        if (hooks_.start_container.empty() || !prepared_.plan.program) return;
        run_inside("startContainer", hooks_.start_container, prepared_.plan.program->env);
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
        occasion.interruptible = false;
        occasion.default_env = std::move(default_env);
        hooks::run(list, occasion);
    }

    const Prepared& prepared_;
    const bundle::Hooks& hooks_;
    Container& container_;
    cgroup::Entry entry_;
    bool watches_interrupts_ = false;
};

// Opened for reading and writing, a FIFO neither blocks nor ends while the process holds it.
Fd make_fifo(const Folder& folder, const char* name) {
    sys::check(::mkfifoat(folder.fd().get(), name, 0600), "make '{}'", name);
    return sys::open_at(folder.fd(), name, O_RDWR);
}

jail::Barrier make_barrier(const Folder& folder) {
    return {make_fifo(folder, file::start_fifo), make_fifo(folder, file::result_fifo)};
}

void fill_folder(const Prepared& prepared, const Container& container) {
    const Folder& folder = container.folder();
    sys::create_file(folder.fd(), file::config, prepared.config_text);
    save_operator_file(container, prepared.operator_file);
    if (!prepared.plan.root->mount_point.empty()) {
        sys::make_directory(folder.fd(), file::mount_point, 0700);
    }
    prepare_notification(container);
    container.save();
    // The next save replaces the file, and leaves this content under the second name.
    sys::check(::linkat(folder.fd().get(), file::state, folder.fd().get(), file::spare_state, 0),
               "make '{}'", file::spare_state);
}

// The container's process inherits our heap, and may wait for start for a long time.
void shed_memory(Prepared& prepared) {
    std::string().swap(prepared.config_text);
    if (auto& profile = prepared.spec.linux.seccomp) profile->syscalls.clear();
    ::malloc_trim(0);
}

Fd start_init(Prepared& prepared, const Handover& handover, Container& container) {
    if (handover.detach) shed_memory(prepared);
    const jail::Barrier barrier = make_barrier(container.folder());
    InitSupervision supervision(prepared, container);
    supervision.barrier = &barrier;
    supervision.foreground = !handover.detach;
    jail::Spawned init(prepared.plan, supervision);
    container.save_report(init.report());
    return hand_over(handover, init, true);
}

// `memory` is the images of the container's snapshot, if it has any.
Fd resume_init(const Settings& settings, const Prepared& prepared, const CreateRequest& request,
               Container& container, const std::string& memory) {
    InitSupervision supervision(prepared, container);
    jail::Barrier barrier;
    if (request.restore == nullptr) {
        barrier = make_barrier(container.folder());
        supervision.barrier = &barrier;
    }
    return restore_init(settings, prepared, request.handover, container, supervision,
                        restore_options(request.restore, memory, container));
}

}  // namespace

Created create(const Settings& settings, const CreateRequest& request,
               jail::Foreground* foreground) {
    Prepared prepared = prepare(settings, request);
    if (foreground != nullptr) {
        // A signal that ended us from here on would leave the container behind.
        foreground->hold_signals();
        if (prepared.plan.program && !prepared.plan.program->terminal) foreground->offer_pipes();
    }
    prepared.record.streams = name_streams();
    Container container(Folder::claim(settings.root, request.id), prepared.record);
    Undo release_id([&] { container.folder().remove(); });
    fill_folder(prepared, container);
    release_id.commit();

    Undo discard([&] { destroy(container); });
    const std::string memory =
        prepared.policies.snapshot ? attach_snapshot(prepared, container) : "";
    write_egress_files(prepared.egress, container, prepared.plan.root.value());
    container.cgroup().create(prepared.cgroup);
    Fd terminal = request.restore != nullptr || !memory.empty()
                      ? resume_init(settings, prepared, request, container, memory)
                      : start_init(prepared, request.handover, container);
    discard.commit();
    return {std::move(container), std::move(terminal),
            !prepared.spec.hooks.start_container.empty()};
}

}  // namespace stockade::oci
