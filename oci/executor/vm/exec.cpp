// Runs a further process in the guest, with a stand-in of its own for the engine to wait for.
#include <sched.h>

#include "oci/executor/native/native.hpp"
#include "oci/executor/vm/guest_config.hpp"
#include "oci/executor/vm/record.hpp"
#include "oci/executor/vm/streams.hpp"
#include "oci/executor/vm/vm.hpp"
#include "runtime/jail/foreground.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/vm/stand_in.hpp"

namespace stockade::oci::in_vm {
namespace {

void require_possible(const ExecRequest& request, const PreparedExec& prepared) {
    require_nothing_lost(prepared.plan, prepared.spec);
    if (!request.cgroups.empty()) throw Error("--cgroup: a VM has no sub-cgroup on the host");
    if (prepared.status == Status::paused) throw Error("cannot exec in a paused VM");
    const bundle::Process first = prepared.spec.process.value_or(bundle::Process());
    for (const auto label : {&bundle::Process::apparmor_profile, &bundle::Process::selinux_label}) {
        const std::string& asked = request.process.*label;
        if (asked.empty() || asked == first.*label) continue;
        throw Error("{}: a VM has one security label, which is not '{}'", request.source, asked);
    }
}

void attach_streams(const vm::Control& control, vm::Streams streams, FdRef terminal) {
    const std::uint8_t last = streams == vm::Streams::separate ? STDERR_FILENO : STDOUT_FILENO;
    for (std::uint8_t index = STDIN_FILENO; index <= last; ++index) {
        control.send({vm::Frame::Kind::attach, index}, terminal ? terminal : FdRef(index));
    }
}

}  // namespace

int exec(const Container& container, const ExecRequest& request, const PreparedExec& prepared) {
    require_possible(request, prepared);
    const bool detach = request.handover.detach;
    std::optional<bundle::Process> process = request.process;
    sys::Pseudoterminal terminal = open_terminal(process);
    std::optional<vm::Control> control = connect(container);

    jail::Namespaces namespaces = prepared.plan.namespaces;
    namespaces.enter &= ~CLONE_NEWTIME;
    const jail::Plan plan = stand_in_plan(std::move(namespaces), prepared.spec);
    const auto supervision = native::supervise_exec(container, prepared);
    supervision->running = &prepared.init;
    supervision->foreground = !detach;
    supervision->kept_descriptors = {control->fd().get(), terminal.peer.get()};
    supervision->instead_of_program = [&] {
        vm::run_exec_stand_in(Fd(control->fd().get()), std::move(terminal.peer));
    };
    jail::Foreground foreground;
    if (!detach && !process->terminal) foreground.offer_pipes();
    jail::Spawned stand_in(plan, *supervision);

    const vm::Streams streams = streams_of(process);
    attach_streams(*control, streams, terminal.peer);
    if (!detach) {
        foreground.attach(std::move(terminal.master));
        if (const auto size = size_of(terminal.peer)) process->console_size = size;
    }
    terminal.peer.reset();
    control->request(vm::Operation::exec,
                     encode_process(*process, prepared.plan.program.value().env), streams);
    control->await_reply(answer_timeout_ms);
    // The session ends, and its process is killed, once the stand-in's copy is closed too.
    control.reset();
    hand_over(request.handover, stand_in.process(), std::move(terminal.master), false);
    stand_in.release();
    if (detach) return 0;
    log::flush_warnings();
    return sys::exit_code(foreground.await(stand_in.process().pid()));
}

}  // namespace stockade::oci::in_vm
