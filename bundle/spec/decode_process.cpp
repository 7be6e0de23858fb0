#include <climits>

#include "bundle/spec/decode.hpp"
#include "bundle/spec/readers.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using json::Node;

// A script writes null for an id that it failed to look up, which must not mean root.
void reject_null_ids(const Node& user) {
    for (const Node& member : user.members()) {
        if (member) continue;
        const std::string key = text::lower(member.key());
        if (key == "uid" || key == "gid") member.reject("expected a number, found null");
    }
}

User read_user(const Node& node) {
    reject_null_ids(node);
    node["username"];  // For Windows. Reading it keeps `validate` from reporting it.
    User user{.uid = read_id(node["uid"]),
              .gid = read_id(node["gid"]),
              .additional_gids = node["additionalGids"].list(read_id)};
    // The kernel drops the higher bits.
    if (const Node umask = node["umask"]) user.umask = umask.as<mode_t>() & 0777;
    return user;
}

ConsoleSize read_console_size(const Node& node, bool terminal) {
    // Without a terminal the size must be ignored, whatever it is.
    const std::uint64_t max = terminal ? USHRT_MAX : UINT64_MAX;
    const auto side = [&](std::string_view key) {
        return static_cast<unsigned short>(node[key].integer<std::uint64_t>(0, max));
    };
    return {.height = side("height"), .width = side("width")};
}

Capabilities read_capabilities(const Node& node) {
    return {.bounding = node["bounding"].strings(),
            .effective = node["effective"].strings(),
            .permitted = node["permitted"].strings(),
            .inheritable = node["inheritable"].strings(),
            .ambient = node["ambient"].strings()};
}

jail::ResourceLimit read_rlimit(const Node& node) {
    const Node type = node.required("type");
    return {.name = type.string(),
            .resource = read_word(type, rlimit_types),
            .soft = node["soft"].as<std::uint64_t>(),
            .hard = node["hard"].as<std::uint64_t>()};
}

jail::Scheduling::Policy read_scheduler(const Node& node) {
    const int policy = read_word(node.required("policy"), scheduler_policies);
    return {.policy = static_cast<std::uint32_t>(policy),
            .flags = static_cast<std::uint64_t>(read_flags(node["flags"], scheduler_flags)),
            .nice = node["nice"].as<std::int32_t>(),
            .priority = node["priority"].integer<std::uint32_t>(0, 99),
            .runtime = node["runtime"].as<std::uint64_t>(),
            .deadline = node["deadline"].as<std::uint64_t>(),
            .period = node["period"].as<std::uint64_t>()};
}

}  // namespace

Process read_process(const Node& node) {
    node["commandLine"];  // For Windows.
    Process process{.terminal = node["terminal"].boolean(),
                    .user = read_user(node["user"]),
                    .args = node["args"].strings(),
                    .env = node["env"].strings(),
                    .cwd = node.required("cwd").string(),
                    .rlimits = node["rlimits"].list(read_rlimit),
                    .no_new_privileges = node["noNewPrivileges"].boolean(),
                    .apparmor_profile = node["apparmorProfile"].string(),
                    .selinux_label = node["selinuxLabel"].string()};
    if (const Node size = node["consoleSize"]) {
        process.console_size = read_console_size(size, process.terminal);
    }
    if (const Node sets = node["capabilities"]) process.capabilities = read_capabilities(sets);
    if (const Node score = node["oomScoreAdj"]) process.oom_score_adj = score.integer(-1000, 1000);
    if (const Node scheduler = node["scheduler"]) process.scheduler = read_scheduler(scheduler);
    if (const Node io = node["ioPriority"]) {
        process.io_priority = {.io_class = read_word(io.required("class"), io_classes),
                               .priority = io["priority"].integer(0, 7)};
    }
    if (const Node cpus = node["execCPUAffinity"]) {
        process.exec_cpu_affinity = {.initial = read_number_list(cpus["initial"]),
                                     .final = read_number_list(cpus["final"])};
    }
    return process;
}

Process decode_process(std::string_view text, const std::string& source) {
    return read_process(json::Document(text, source).root());
}

}  // namespace stockade::bundle
