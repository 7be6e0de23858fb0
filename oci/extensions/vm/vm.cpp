// io.stockade.vm: the container runs in a micro-VM. This decides on the VM, and the executor of
// the same name makes it.
#include <algorithm>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "oci/extensions/vm/refusals.hpp"
#include "runtime/jail/harden.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/file_server.hpp"
#include "runtime/vm/qemu.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view sections[] = {vm::key};

// The annotation's sizes, and the floor's where it has none.
std::optional<vm::Policy> read_policy(const Policies& policies) {
    std::optional<vm::Policy> merged;
    for (const auto& written : {policies.config.floor(vm::key), policies.annotation(vm::key)}) {
        if (!written) continue;
        const vm::Policy asked = vm::Policy::parse(*written);
        if (!merged) merged.emplace();
        if (asked.cpus) merged->cpus = asked.cpus;
        if (asked.memory) merged->memory = asked.memory;
    }
    return merged;
}

vm::Settings granted_settings(const policy::OperatorConfig& config) {
    vm::Settings settings = vm::Settings::read(config);
    if (settings.enabled) return settings;
    throw Error("a VM needs \"vm\": {{\"enabled\": true}} in {}", config.path);
}

void check_config(const policy::OperatorConfig& config) {
    vm::Settings::read(config);
    if (const auto floor = config.floor(vm::key)) vm::Policy::parse(*floor);
}

void check_policies(const Policies& policies) {
    if (read_policy(policies)) granted_settings(policies.config);
}

void require_listed(std::string_view field, const std::string& path, const vm::Settings& settings,
                    const policy::OperatorConfig& config) {
    if (path.empty() || std::ranges::count(settings.allowed_paths, path) > 0) return;
    throw Error("vm.{}: '{}' is not among the vm.allowedPaths of {}", field, path, config.path);
}

void check_vm_object(const bundle::Vm& object, const vm::Settings& settings,
                     const policy::OperatorConfig& config) {
    require_listed("hypervisor.path", object.hypervisor, settings, config);
    require_listed("kernel.path", object.kernel, settings, config);
    require_listed("kernel.initrd", object.initrd, settings, config);
    // A parameter can start a program outside the container, or leave Landlock out of the kernel.
    for (const Extension* extension : all_extensions()) {
        const std::string_view key = extension->annotation.key;
        if (object.kernel_parameters.empty() || !extension->applies_in_guest || !config.floor(key))
            continue;
        throw Error("vm.kernel.parameters: could undo the floor.{} of {}", key, config.path);
    }
    for (const std::string& word : object.kernel_parameters) {
        // Either would keep the kernel from reading our own parameters, which follow.
        if (word == "--" || word.find_first_of("\" \t\n\r\f\v") != std::string::npos) {
            throw Error("vm.kernel.parameters: '{}' is not a single parameter without quotes",
                        word);
        }
    }
    if (object.vcpus > vm::max_cpus) throw Error("vm.hwConfig.vcpus: is over {}", vm::max_cpus);
    if (object.memory && (object.memory < vm::min_memory || object.memory > vm::max_memory)) {
        throw Error("vm.hwConfig.memory: is not from {} to {}", vm::min_memory, vm::max_memory);
    }
}

// Throws for the first thing that this host lacks.
vm::Machine find_parts(const vm::Settings& settings, const bundle::Vm& object) {
    if (settings.accelerator == vm::Accelerator::kvm) vm::require_kvm();
    vm::Machine machine{
        .accelerator = settings.accelerator,
        .qemu = vm::find_qemu(object.hypervisor.empty() ? settings.qemu : object.hypervisor),
        .file_server = vm::find_file_server(settings.virtiofsd),
        .kernel = object.kernel.empty()
                      ? vm::find_kernel(settings.kernel)
                      : in_context("vm.kernel.path", [&] { return vm::kernel_at(object.kernel); }),
        .kernel_parameters = object.kernel_parameters,
        .extra_initramfs = object.initrd,
        .cache = settings.cache_folder(),
        .boot_timeout_ms = settings.boot_timeout_ms};
    vm::require_bootable(machine.kernel);
    return machine;
}

// The guest enforces the container's own limits. The host's are those of the whole VM.
void size_host_cgroup(const vm::Machine& machine, Prepared& prepared) {
    cgroup::Resources& resources = prepared.cgroup.resources;
    cgroup::Memory& memory = resources.memory;
    const std::int64_t limit = vm::host_memory_limit(machine.size, machine.accelerator);
    const bool may_limit =
        !prepared.cgroup.rootless && prepared.record.cgroup.find("memory") != nullptr;
    if (memory.limit > 0 && memory.swap > 0) {
        memory.swap = limit + std::clamp<std::int64_t>(*memory.swap - *memory.limit, 0, limit);
    }
    if (vm::memory_limit_of(resources) || may_limit) memory.limit = limit;
    memory.disable_oom_killer.reset();
    resources = vm::host_limits(resources, machine.size);
    if (machine.accelerator == vm::Accelerator::kvm && !prepared.cgroup.rootless) {
        resources.devices.push_back({true, 'c', vm::kvm_major, vm::kvm_minor, "rwm"});
    }
    prepared.cgroup.owner.reset();
}

// The guest applies the hardened jail, but its rule for binds is about their sources on the host.
void harden_binds(Prepared& prepared) {
    constexpr std::string_view key = "jail";
    if (!prepared.policies.config.floor(key) && !prepared.policies.annotation(key)) return;
    jail::Plan only_root{.root = std::move(prepared.plan.root)};
    jail::harden(only_root, {});
    prepared.plan.root = std::move(only_root.root);
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    const Policies& policies = prepared.policies;
    std::optional<vm::Policy> asked = read_policy(policies);
    if (!asked && !prepared.spec.vm) return nullptr;
    const vm::Settings settings = granted_settings(policies.config);
    const bundle::Vm object = prepared.spec.vm.value_or(bundle::Vm());
    in_context(prepared.source, [&] {
        check_vm_object(object, settings, policies.config);
        require_possible_in_vm(prepared.spec);
    });
    check_landlock_records(prepared);
    harden_binds(prepared);
    if (!asked) asked.emplace();
    if (object.vcpus > 0U) asked->cpus = object.vcpus;
    if (object.memory) asked->memory = object.memory;

    vm::Machine machine = find_parts(settings, object);
    machine.size = vm::choose_size(*asked, prepared.cgroup.resources);
    // The guest needs the limits as compiled, since the meaning of pids.limit depends on
    // ociVersion.
    prepared.spec.linux.resources = prepared.cgroup.resources;
    size_host_cgroup(machine, prepared);
    prepared.plan.notes.push_back(
        {.layer = "vm",
         .text = fmt::format("a guest with {} MiB, {} CPU{} and Linux {} runs the program",
                             machine.size.memory >> 20, machine.size.cpus,
                             machine.size.cpus == 1 ? "" : "s", machine.kernel.version),
         .warn = false});
    prepared.machine = std::make_shared<vm::Machine>(std::move(machine));
    prepared.record.in_vm = true;
    return nullptr;
}

CheckpointTerms checkpoint(const Container& container, const Policies&, CriuUse) {
    if (!container.record().in_vm) return {};
    throw Error("a container in a VM cannot be checkpointed; a snapshot of its files alone works");
}

Diagnosis try_vm(const Settings& global) {
    const policy::OperatorConfig config = current_config(global);
    const vm::Settings settings = vm::Settings::read(config);
    std::vector<std::string> lacking;
    const auto require = [&](const auto& find) {
        try {
            find();
        } catch (const Error& error) {
            lacking.emplace_back(error.what());
        }
    };
    std::string version;
    require([&] { granted_settings(config); });
    // A host that grants no VM has no reason to open the device.
    if (settings.enabled && settings.accelerator == vm::Accelerator::kvm) require(vm::require_kvm);
    require([&] { vm::find_qemu(settings.qemu); });
    require([&] { vm::find_file_server(settings.virtiofsd); });
    require([&] {
        const vm::Kernel kernel = vm::find_kernel(settings.kernel);
        vm::require_bootable(kernel);
        vm::require_network_modules(kernel);
        version = kernel.version;
    });
    if (!sys::find_program("nft")) lacking.emplace_back("a VM's network needs nft, from nftables");
    if (::access("/dev/net/tun", R_OK | W_OK) < 0) {
        lacking.emplace_back("a VM's network needs /dev/net/tun, which this user cannot open");
    }
    if (!lacking.empty()) {
        return Diagnosis::missing(text::join(lacking, "; "), "docs/vm.md has the steps");
    }
    const bool emulates = settings.accelerator == vm::Accelerator::tcg;
    return Diagnosis::ok(fmt::format("Linux {}, {}", version,
                                     emulates ? "emulated: no security boundary" : "under KVM"));
}

void write_features(json::Writer& out) {
    out.field("io.stockade.vm.accelerators", "kvm,tcg");
}

}  // namespace

extern constexpr Extension vm_extension{
    .name = vm::key,
    // A pod's sandbox container runs only the engine's pause program, and gets no VM.
    .annotation = {.key = vm::key, .per_container = true, .has_floor = true},
    .sections = sections,
    .check_config = check_config,
    .check_policies = check_policies,
    .plan_create = plan_create,
    // The executor runs every later process in the same guest.
    .plan_exec = nothing_for_exec,
    .checkpoint = checkpoint,
    .doctor = {"vm", try_vm},
    .write_features = write_features,
};

}  // namespace stockade::oci
