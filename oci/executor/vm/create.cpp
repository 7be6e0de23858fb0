// Makes the stand-in, starts the helpers beside it, and has the guest create the container.
#include <sched.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#include "hooks/interrupts.hpp"
#include "oci/executor/native/affinity.hpp"
#include "oci/executor/native/native.hpp"
#include "oci/executor/vm/guest_config.hpp"
#include "oci/executor/vm/record.hpp"
#include "oci/executor/vm/streams.hpp"
#include "oci/executor/vm/vm.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/undo.hpp"
#include "runtime/vm/file_server.hpp"
#include "runtime/vm/network.hpp"
#include "runtime/vm/oom.hpp"
#include "runtime/vm/qemu.hpp"
#include "runtime/vm/stand_in.hpp"

namespace stockade::oci::in_vm {
namespace {

sys::SocketPair make_stream_pair() {
    int ends[2];
    sys::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "make a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
}

Fd listen_in(const Folder& folder, const char* name, int type) {
    Fd listener = sys::bind_unix(folder.fd(), name, type);
    sys::check(::listen(listener.get(), SOMAXCONN), "listen on '{}'", name);
    return listener;
}

// Each connection of the stand-in has its other end here.
struct Wiring {
    Wiring(vm::StandInSetup& setup, const Folder& folder) {
        const auto join = [](sys::SocketPair pair, Fd& theirs) {
            theirs = std::move(pair.first);
            return std::move(pair.second);
        };
        creator = join(sys::make_socket_pair(), setup.creator);
        link = join(make_stream_pair(), setup.guest);
        for (size_t i = 0; i < vm::log_sources; ++i)
            logs[i] = join(make_stream_pair(), setup.logs[i]);
        setup.listener = listen_in(folder, control_socket, SOCK_SEQPACKET);
    }

    Fd creator;
    Fd link;
    Fd logs[vm::log_sources];
};

// Makes process.cwd on the host, since the guest cannot write to a read-only root.
class WorkingDirectory final : public Setup {
public:
    explicit WorkingDirectory(std::string path) : path_(std::move(path)) { delays_process = true; }

    void on_mounted(const Container&, const Prepared& prepared, const sys::Process& init) override {
        const Fd top = sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/root", init.pid()), O_PATH);
        const Fd root = sys::open_in_root(top, prepared.plan.root.value().path, O_PATH);
        const mode_t saved = ::umask(0);
        const Undo restore([saved] { ::umask(saved); });
        in_context("process.cwd", [&] { sys::make_directories_in_root(root, path_); });
    }

private:
    std::string path_;
};

// What the config says about the process as the host sees it.
void add_host_layers(const jail::Plan& whole, jail::Plan& helper) {
    helper.oom_score_adj = whole.oom_score_adj;
    helper.scheduling.memory_policy = whole.scheduling.memory_policy;
    helper.apparmor_profile = whole.apparmor_profile;
    helper.selinux_label = whole.selinux_label;
}

// The memory limit in MiB, if the stand-in can be trusted to run into it; otherwise 0.
std::uint32_t exhaustible_mib(const Prepared& prepared, const Container& container) {
    const std::int64_t limit = prepared.cgroup.resources.memory.limit.value_or(0);
    const cgroup::Directory* directory = container.cgroup().location().find("memory");
    if (limit <= 0 || directory == nullptr) return 0;
    struct sysinfo host{};
    sys::check(::sysinfo(&host), "read the size of the swap space");
    const std::uint64_t swap = std::uint64_t{host.totalswap} * host.mem_unit;
    return vm::can_exhaust(*directory, limit, swap) ? static_cast<std::uint32_t>(limit >> 20) : 0;
}

// As in a plain container, a hook without a timeout may take any time.
int start_timeout_ms(const Prepared& prepared) {
    std::int64_t total = prepared.machine->boot_timeout_ms;
    for (const hooks::Hook& hook : prepared.spec.hooks.start_container) {
        if (!hook.timeout_seconds) return -1;
        total += std::int64_t{*hook.timeout_seconds} * 1000;
    }
    return total <= INT32_MAX ? static_cast<int>(total) : -1;
}

VmRecord first_record(const Prepared& prepared, const sys::Process& stand_in) {
    const vm::Machine& machine = *prepared.machine;
    const auto limit = vm::memory_limit_of(prepared.spec.linux.resources);
    VmRecord record{.accelerator = machine.accelerator,
                    .size = machine.size,
                    .memory_ceiling = limit.value_or(machine.size.memory),
                    .kernel = machine.kernel.version};
    record.netns_path = prepared.spec.linux.find_namespace(CLONE_NEWNET)->path;
    if (record.netns_path.empty()) return record;
    const std::string netns = fmt::format("/proc/{}/ns/net", stand_in.pid());
    record.netns = sys::status_of(sys::open_at(FdRef::cwd(), netns, O_PATH)).st_ino;
    record.forwarding = vm::read_forwarding(stand_in);
    return record;
}

void start_helpers(const Prepared& prepared, const jail::Plan& whole, const Container& container,
                   const sys::Process& stand_in, Wiring wiring, const vm::Control& control) {
    const vm::Machine& machine = *prepared.machine;
    vm::require_servable_tree(stand_in);
    const Fd tap = vm::make_tap(stand_in);
    const vm::Image image = vm::find_image(machine.kernel, machine.extra_initramfs, machine.cache);

    // virtiofsd takes only a listening socket, so QEMU's connection waits in its queue.
    constexpr const char* files_socket = "files.sock";
    const Folder& folder = container.folder();
    Fd listener = listen_in(folder, files_socket, SOCK_STREAM);
    Fd files = sys::connect_unix(sys::join_path(sys::descriptor_path(folder.fd()), files_socket),
                                 SOCK_STREAM);
    sys::remove_file(folder.fd(), files_socket);
    sys::SocketPair monitor = make_stream_pair();
    // Not the host's /dev/null, since a helper that is root could change that node's mode.
    const Fd no_input = sys::make_pipe().reader;

    cgroup::Cgroup& cgroups = container.cgroup();
    const cgroup::Entry entry = cgroups.entry({}, stand_in.pid());
    vm::Placement placement{.stand_in = stand_in, .cgroup = entry.clone_into(), .join = [&] {
                                entry.join();
                                reset_cpu_affinity();
                            }};
    if (cgroups.needs_adoption()) {
        placement.adopt = [&](const sys::Process& child) { cgroups.attach(child.pid()); };
    }
    const auto start = [&](std::string_view name, vm::LogSource index, vm::Helper& helper) {
        add_host_layers(whole, helper.plan);
        const vm::StartedHelper started = in_context(
            fmt::format("vm: start {}", name), [&] { return vm::start_helper(helper, placement); });
        control.send({.kind = vm::Frame::Kind::helper,
                      .index = index,
                      .value = static_cast<std::uint32_t>(started.inner_pid)});
        // The stand-in reaps no helper before it knows both, so the PID is still this one's.
        cgroups.add_forked(started.pid);
        return sys::identify(started.pid);
    };

    VmRecord record = first_record(prepared, stand_in);
    vm::Helper qemu = vm::qemu_helper(machine, image,
                                      {.no_input = no_input,
                                       .log = wiring.logs[vm::qemu_log],
                                       .monitor = monitor.second,
                                       .link = wiring.link,
                                       .file_server = files,
                                       .console = wiring.logs[vm::console_log],
                                       .tap = tap});
    record.qemu = start("QEMU", vm::qemu_log, qemu);
    vm::Helper server = vm::file_server_helper(machine.file_server, stand_in, no_input,
                                               wiring.logs[vm::file_server_log], listener);
    record.file_server = start("virtiofsd", vm::file_server_log, server);
    record.save(container);
    // With our copies open, neither helper would notice that the other has ended.
    for (Fd* each : {&listener, &files, &monitor.second}) each->reset();
    in_context("vm", [&] {
        vm::run_guest(qemu, record.qemu.pid, monitor.first, machine.boot_timeout_ms);
    });
}

// Whoever started `run` may interrupt a boot that takes too long.
void await_creation(const vm::Control& control, const Container& container, bool foreground) {
    if (foreground) in_context("vm", [&] { hooks::await_unless_interrupted({control.fd()}); });
    try {
        control.await_reply();
    } catch (const Error& error) {
        if (container.cgroup().oom_kills() == 0) throw;
        throw Error("{}: it was OOM-killed (memory limit too low?)", error.what());
    }
}

}  // namespace

Fd create(const Settings&, const CreateRequest& request, Prepared& prepared, Container& container) {
    if (request.restore != nullptr || !prepared.saved_memory.empty()) {
        throw Error("a checkpoint, or a snapshot with memory, cannot be restored in a VM");
    }
    const std::optional<bundle::Process>& process = prepared.spec.process;
    Split parts = split(prepared);
    const jail::Plan whole = std::exchange(prepared.plan, parts.host);
    if (process && process->cwd != "/" && prepared.spec.root.readonly) {
        prepared.setups.push_back(std::make_unique<WorkingDirectory>(process->cwd));
    }
    container.cgroup().create(prepared.cgroup);

    jail::Barrier barrier = native::make_barrier(container.folder());
    sys::Pseudoterminal terminal = open_terminal(process);
    vm::StandInSetup setup{.terminal = std::move(terminal.peer),
                           .start = barrier.start,
                           .result = barrier.result,
                           .hook_failure_mark = {hook_failure_mark},
                           .boot_timeout_ms = prepared.machine->boot_timeout_ms,
                           .start_timeout_ms = start_timeout_ms(prepared)};
    Wiring wiring(setup, container.folder());
    const vm::Control control(std::move(wiring.creator));

    const auto supervision = native::supervise_init(prepared, container);
    supervision->barrier = &barrier;
    supervision->foreground = !request.handover.detach;
    supervision->kept_descriptors = setup.descriptors();
    supervision->instead_of_program = [&] { vm::run_stand_in(std::move(setup)); };
    jail::Spawned stand_in(prepared.plan, *supervision);
    setup = {};
    barrier = {};

    const std::string creation = encode_creation(
        prepared, parts, whole.program ? whole.program->env : std::vector<std::string>(),
        stand_in.process());
    start_helpers(prepared, whole, container, stand_in.process(), std::move(wiring), control);
    control.request(vm::Operation::create, creation, streams_of(process));
    // From here on it exits by itself if we do.
    stand_in.release();
    await_creation(control, container, !request.handover.detach);

    for (const auto& each : prepared.setups) each->on_confined();
    container.save_report(stand_in.report(), {});
    const std::uint32_t memory_limit = exhaustible_mib(prepared, container);
    Fd master = hand_over(request.handover, stand_in.process(), std::move(terminal.master), true);
    control.send({.kind = vm::Frame::Kind::commit, .value = memory_limit});
    return master;
}

}  // namespace stockade::oci::in_vm
