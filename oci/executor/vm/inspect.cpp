// The rows of `inspect` for a VM. Those about the helpers come from the host's kernel.
#include <linux/seccomp.h>

#include <algorithm>

#include "oci/executor/vm/record.hpp"
#include "oci/executor/vm/vm.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/file_server.hpp"

namespace stockade::oci::in_vm {
namespace {

InspectedLayer examine_machine(const VmRecord& record) {
    const bool is_kvm = record.accelerator == vm::Accelerator::kvm;
    return {
        .name = "vm",
        .in_force = is_kvm && sys::find_process(record.qemu),
        .detail = fmt::format("{}; Linux {}, {} MiB, {} CPU{}",
                              is_kvm ? "KVM" : "emulated by tcg, which is no security boundary",
                              record.kernel, record.size.memory >> 20, record.size.cpus,
                              record.size.cpus == 1 ? "" : "s"),
        .facts = [=](json::Writer& out) {
            out.field("accelerator", name_of(record.accelerator)).field("kernel", record.kernel);
            out.field("memory", record.size.memory).field("cpus", record.size.cpus);
        }};
}

// `allowed` is what it may have of capabilities and still count as confined.
InspectedLayer examine_helper(const char* name, const sys::ProcessIdentity& identity,
                              const Container& container, sys::CapabilityMask allowed) {
    InspectedLayer layer{.name = name, .detail = "it has ended"};
    if (!sys::find_process(identity)) return layer;
    const Fd proc = sys::open_procfs();
    const std::string pid = std::to_string(identity.pid);
    const sys::ThreadStatus status =
        sys::parse_thread_status(sys::read_file(proc, pid + "/status"));
    const auto mounts = std::ranges::count(sys::read_file(proc, pid + "/mountinfo"), '\n');
    const auto& net = *std::ranges::find(sys::namespace_kinds, std::string_view("net"),
                                         &sys::NamespaceKind::file);
    const ino_t netns = sys::namespace_id(proc, pid, net);
    const bool is_offline =
        netns != sys::namespace_id(proc, "self", net) &&
        netns != sys::namespace_id(proc, std::to_string(container.record().init.pid), net);
    const std::vector<std::string> capabilities =
        sys::capability_names(status.capabilities.permitted);
    const uid_t uid = status.uids.at(1);
    const int filters = status.seccomp_filters;

    layer.in_force = status.no_new_privs && status.seccomp_mode == SECCOMP_MODE_FILTER &&
                     is_offline && (status.capabilities.permitted & ~allowed) == 0;
    layer.detail =
        fmt::format("PID {}, uid {}, {} seccomp filter{}, {} mount{}, {}, {}", pid, uid, filters,
                    filters == 1 ? "" : "s", mounts, mounts == 1 ? "" : "s",
                    is_offline ? "no network" : "a network",
                    capabilities.empty() ? "no capabilities" : text::join(capabilities, " "));
    layer.facts = [=, number = identity.pid](json::Writer& out) {
        out.field("pid", number)
            .field("uid", uid)
            .field("filters", filters)
            .field("mounts", mounts);
        out.field("ownNetwork", is_offline).key("capabilities").list(capabilities);
    };
    return layer;
}

void mark_reported(json::Writer& out) {
    out.field("reportedByGuest", true);
}

InspectedLayer reported(std::string_view name, bool in_force, std::string_view detail) {
    return {.name = fmt::format("guest-{}", name),
            .in_force = in_force,
            .detail = fmt::format("the guest reports{}{}", detail.empty() ? "" : ": ",
                                  text::printable(detail)),
            .facts = mark_reported};
}

void add_guest_layers(const Container& container, std::vector<InspectedLayer>& layers) {
    if (container.cgroup().frozen()) throw Error("it is paused");
    const vm::Control control = connect(container);
    control.request(vm::Operation::inspect, {});
    constexpr int patience_ms = 30'000;
    control.await_reply(patience_ms, [&](const vm::GuestLayer& each) {
        if (layers.size() >= vm::max_guest_layers) return;
        layers.push_back(reported(each.name, each.in_force, each.detail));
    });
}

template <class Examine>
void attempt(const char* name, std::vector<InspectedLayer>& layers, const Examine& examine) {
    try {
        examine();
    } catch (const Error& error) {
        layers.push_back({.name = name, .detail = fmt::format("unknown: {}", error.what())});
    }
}

}  // namespace

std::vector<InspectedLayer> inspect(const Container& container) {
    const auto record = VmRecord::find(container);
    if (!record) return {};
    std::vector<InspectedLayer> layers{examine_machine(*record)};
    if (!container.init()) return layers;
    attempt("vmm", layers,
            [&] { layers.push_back(examine_helper("vmm", record->qemu, container, 0)); });
    attempt("file-server", layers, [&] {
        layers.push_back(examine_helper("file-server", record->file_server, container,
                                        vm::file_server_capabilities()));
    });
    return layers;
}

std::vector<InspectedLayer> inspect_guest(const Container& container) {
    std::vector<InspectedLayer> layers;
    if (!VmRecord::find(container) || !container.init()) return layers;
    try {
        add_guest_layers(container, layers);
    } catch (const Error& error) {
        // The cause may be the guest's own text.
        constexpr size_t longest = 200;
        const std::string cause = text::printable(std::string(error.what()).substr(0, longest));
        layers.push_back({.name = "guest", .detail = "unknown: " + cause, .facts = mark_reported});
    }
    return layers;
}

}  // namespace stockade::oci::in_vm
