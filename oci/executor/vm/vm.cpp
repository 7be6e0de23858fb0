#include "oci/executor/vm/vm.hpp"

#include <sys/socket.h>

#include <csignal>
#include <ctime>

#include "oci/executor/native/native.hpp"
#include "oci/executor/vm/guest_config.hpp"
#include "oci/executor/vm/record.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/network.hpp"

namespace stockade::oci::in_vm {
namespace {

using vm::Operation;

std::string ask(const Container& container, Operation operation, std::string_view payload = {}) {
    const vm::Control control = connect(container);
    control.request(operation, payload);
    return control.await_reply(answer_timeout_ms);
}

// Docker gives the namespace its addresses only after create.
void before_start(const Container& container) {
    const sys::Process stand_in = container.init();
    if (!stand_in) throw Error("cannot start a container that has stopped");
    const bool is_filtered = container.record().uses("egress");
    const vm::GuestNetwork network =
        in_context("vm", [&] { return vm::connect_tap(stand_in, is_filtered); });

    const vm::Control control = connect(container);
    if (!container.record().notify_socket.empty()) {
        const std::string path =
            sys::descriptor_path(container.folder().fd()) + "/notify/notify.sock";
        control.send({vm::Frame::Kind::attach, vm::readiness_stream},
                     sys::connect_unix(path, SOCK_DGRAM));
    }
    // The guest's clock was set from the RTC, which counts whole seconds.
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    json::Writer out;
    out.object([&] {
        out.field("seconds", now.tv_sec).field("nanoseconds", now.tv_nsec);
        out.field("network", network.encode());
    });
    control.request(Operation::prepare, out.text());
    control.await_reply(answer_timeout_ms);
}

// The stand-in passes on every signal that it can catch, and SIGKILL ends the whole VM with it.
void send_signal(const Container& container, int signal, bool all) {
    if (signal == SIGKILL || signal == 0 || (!all && signal != SIGSTOP)) {
        return native::executor.signal(container, signal, all && signal == SIGKILL);
    }
    if (all && !container.init()) return;
    const vm::Control control = connect(container);
    if (!all) return control.send({.kind = vm::Frame::Kind::signal, .value = SIGSTOP});
    control.request(Operation::signal_all, std::to_string(signal));
    if (container.cgroup().frozen()) return;
    try {
        control.await_reply(answer_timeout_ms);
    } catch (const vm::FailedRequest&) {
        // The guest's text is left out, since engines match phrases like "container not running".
        throw Error("vm: the guest could not signal its processes");
    }
}

// The host's memory limit stays that of the whole guest, whose caches may fill it.
void update(const Container& container, cgroup::Resources resources) {
    const VmRecord record = VmRecord::load(container);
    if (vm::changes_memory_limit(resources) &&
        vm::memory_limit_of(resources).value_or(UINT64_MAX) > record.memory_ceiling) {
        throw Error("a VM's memory cannot be raised above the {} MiB that it was created with",
                    record.memory_ceiling >> 20);
    }
    const cgroup::Resources guest = vm::guest_limits(resources);
    const bool concerns_guest = guest.memory.limit || guest.pids_limit || !guest.unified.empty();
    if (concerns_guest && container.cgroup().frozen()) {
        throw Error("the memory and pids limits of a paused VM cannot be changed");
    }
    resources.memory = {.reservation = resources.memory.reservation};
    if (concerns_guest) ask(container, Operation::update, encode_limits(guest));
    native::executor.update(container, vm::host_limits(std::move(resources), record.size));
}

// The guest formats the table, so that the host has only to escape it.
std::string describe_processes(const Container& container) {
    if (!container.init()) return {};
    if (container.cgroup().frozen()) throw Error("a paused VM cannot list its processes");
    const std::string table = ask(container, Operation::list);
    std::string shown;
    for (const std::string_view line : text::words(table, "\n")) {
        shown += text::printable(line) + '\n';
    }
    return shown;
}

void disconnect(const Container& container) {
    const auto record = VmRecord::find(container);
    if (!record || record->forwarding.empty()) return;
    const Fd netns(::open(record->netns_path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (netns && sys::status_of(netns).st_ino == record->netns)
        vm::disconnect_tap(netns, record->forwarding);
}

// The kernel removes the tap with QEMU, and the container's own namespace with the stand-in. Only
// a namespace that was joined still has our rules.
void end(const Container& container) {
    native::executor.end(container);
    log::attempt([&] { in_context("vm", [&] { disconnect(container); }); });
}

}  // namespace

constexpr Executor executor{
    .create = create,
    .exec = exec,
    .signal = send_signal,
    // The helpers are in the container's cgroup.
    .freeze = [](const Container& container) { native::executor.freeze(container); },
    .thaw = [](const Container& container) { native::executor.thaw(container); },
    .update = update,
    .list = [](const Container& container) { return native::executor.list(container); },
    .end = end,
    .before_start = before_start,
    .describe_processes = describe_processes,
    .inspect = inspect,
    .inspect_guest = inspect_guest};

}  // namespace stockade::oci::in_vm
