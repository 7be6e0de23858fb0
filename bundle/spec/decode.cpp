#include "bundle/spec/decode.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "bundle/spec/readers.hpp"
#include "bundle/spec/words.hpp"

namespace stockade::bundle {
namespace {

using json::Node;

jail::IdRange read_id_range(const Node& node) {
    return {.inside = read_id(node["containerID"]),
            .outside = read_id(node["hostID"]),
            .count = node.required("size").integer<std::uint32_t>(1)};
}

jail::IdMaps read_mappings(const Node& owner) {
    return {.uids = owner["uidMappings"].list(read_id_range),
            .gids = owner["gidMappings"].list(read_id_range)};
}

Mount read_mount(const Node& node) {
    return {.destination = node.required("destination").string(),
            .type = node["type"].string(),
            .source = node["source"].string(),
            .options = node["options"].strings(),
            .mappings = read_mappings(node)};
}

hooks::Hook read_hook(const Node& node) {
    hooks::Hook hook{.path = node.required("path").string(), .args = node["args"].strings()};
    if (const Node env = node["env"]) hook.env = env.strings();
    if (const Node timeout = node["timeout"]) hook.timeout_seconds = timeout.integer<int>(1);
    return hook;
}

Hooks read_hooks(const Node& node) {
    return {.prestart = node["prestart"].list(read_hook),
            .create_runtime = node["createRuntime"].list(read_hook),
            .create_container = node["createContainer"].list(read_hook),
            .start_container = node["startContainer"].list(read_hook),
            .poststart = node["poststart"].list(read_hook),
            .poststop = node["poststop"].list(read_hook)};
}

Namespace read_namespace(const Node& node) {
    return {.type = read_word(node.required("type"), namespace_types),
            .path = node["path"].string()};
}

jail::Namespaces::ClockOffset read_time_offset(const Node& node) {
    const auto* clock = std::ranges::find(clocks, node.key(), &Word::name);
    const bool known = clock != std::end(clocks);
    if (!known) node.reject("unknown clock (expected monotonic or boottime)");
    return {.clock = known ? clock->value : 0,
            .seconds = node["secs"].as<std::int64_t>(),
            .nanoseconds = node["nanosecs"].integer<std::uint32_t>(0, 999'999'999)};
}

jail::Device read_device(const Node& node) {
    static constexpr Word types[] = {
        {"c", S_IFCHR}, {"u", S_IFCHR}, {"b", S_IFBLK}, {"p", S_IFIFO}};
    constexpr unsigned max_major = (1U << 12) - 1;
    constexpr unsigned max_minor = (1U << 20) - 1;
    const mode_t type = read_word(node.required("type"), types);
    const dev_t number =
        makedev(node["major"].integer(0U, max_major), node["minor"].integer(0U, max_minor));
    // Podman's fileMode includes the type bits.
    const mode_t permissions = node["fileMode"].optional<mode_t>().value_or(0666) & ALLPERMS;
    return {.path = node.required("path").string(),
            .mode = type | permissions,
            .number = type == S_IFIFO ? 0 : number,
            .uid = read_id(node["uid"]),
            .gid = read_id(node["gid"])};
}

jail::NetDevice read_net_device(const Node& node) {
    const std::string name = node["name"].string();
    return {.host_name = node.key(), .name = name.empty() ? node.key() : name};
}

MemoryPolicy read_memory_policy(const Node& node) {
    return {.mode = read_word(node.required("mode"), memory_policy_modes),
            .flags = read_flags(node["flags"], memory_policy_flags),
            .nodes = read_number_list(node["nodes"])};
}

Personality read_personality(const Node& node) {
    const int domain = read_word(node.required("domain"), personality_domains);
    return {.domain = static_cast<unsigned long>(domain), .flags = node["flags"].strings()};
}

Linux read_linux(const Node& node) {
    Linux linux{.namespaces = node["namespaces"].list(read_namespace),
                .mappings = read_mappings(node),
                .devices = node["devices"].list(read_device),
                .cgroups_path = node["cgroupsPath"].string(),
                .resources = read_resources(node["resources"]),
                .sysctl = read_string_map(node["sysctl"]),
                .seccomp = read_seccomp(node["seccomp"]),
                .masked_paths = node["maskedPaths"].strings(),
                .readonly_paths = node["readonlyPaths"].strings(),
                .mount_label = node["mountLabel"].string()};
    for (const Node& offset : node["timeOffsets"].members()) {
        linux.time_offsets.push_back(read_time_offset(offset));
    }
    for (const Node& device : node["netDevices"].members()) {
        linux.net_devices.push_back(read_net_device(device));
    }
    if (const Node propagation = node["rootfsPropagation"]; !propagation.view().empty()) {
        linux.rootfs_propagation = read_word(propagation, propagation_types);
    }
    if (const Node rdt = node["intelRdt"]) linux.intel_rdt = read_intel_rdt(rdt);
    if (const Node policy = node["memoryPolicy"]) linux.memory_policy = read_memory_policy(policy);
    if (const Node persona = node["personality"]) linux.personality = read_personality(persona);
    return linux;
}

// Annotations never become C strings, so unlike other text they may contain NUL.
StringMap read_annotations(const Node& node) {
    StringMap annotations;
    for (const Node& member : node.members()) {
        if (member.key().empty()) node.reject("a key is empty");
        annotations.emplace_back(member.key(), member.raw_string());
    }
    return annotations;
}

Vm read_vm(const Node& node) {
    const Node hypervisor = node["hypervisor"];
    const Node kernel = node["kernel"];
    const Node hardware = node["hwConfig"];
    const auto refuse = [](const Node& member, std::string_view cause) {
        const bool is_empty = member.kind() == json::Kind::array && member.elements().empty();
        if (member && !is_empty) member.reject(cause);
    };
    refuse(hypervisor["parameters"], "the hypervisor's arguments cannot be chosen");
    refuse(node["image"], "a VM's root is root.path, and cannot be a disk image");
    for (const char* key : {"deviceTree", "dtdevs", "iomems", "irqs"}) {
        refuse(hardware[key], "a VM cannot be given the host's hardware");
    }
    return {.hypervisor = hypervisor["path"].string(),
            .kernel = kernel["path"].string(),
            .initrd = kernel["initrd"].string(),
            .kernel_parameters = kernel["parameters"].strings(),
            .vcpus = hardware["vcpus"].optional<std::uint32_t>(),
            .memory = hardware["memory"].optional<std::uint64_t>()};
}

}  // namespace

Spec read_spec(const Node& node) {
    // Reading a key keeps `validate` from reporting it as unknown.
    for (const char* platform : {"freebsd", "solaris", "windows", "zos"}) node[platform];
    const Node root = node["root"];
    Spec spec{
        .version = node.required("ociVersion").string(),
        .root = {.path = root.required("path").string(), .readonly = root["readonly"].boolean()},
        .hostname = node["hostname"].string(),
        .domainname = node["domainname"].string(),
        .mounts = node["mounts"].list(read_mount),
        .hooks = read_hooks(node["hooks"]),
        .annotations = read_annotations(node["annotations"]),
        .linux = read_linux(node["linux"])};
    if (const Node process = node["process"]) spec.process = read_process(process);
    if (const Node vm = node["vm"]) spec.vm = read_vm(vm);
    return spec;
}

Spec decode_spec(std::string_view text, const std::string& source) {
    return read_spec(json::Document(text, source).root());
}

}  // namespace stockade::bundle
