#include "bundle/spec/readers.hpp"

namespace stockade::bundle {
namespace {

using json::Node;

std::optional<std::uint16_t> read_errno(const Node& node, const Node& action) {
    if (node && action && !seccomp::takes_errno(read_word(action, seccomp::action_names))) {
        node.reject("is only for SCMP_ACT_ERRNO and SCMP_ACT_TRACE");
    }
    return node.optional<std::uint16_t>();
}

seccomp::Condition read_condition(const Node& node) {
    return {.index = node["index"].integer(0U, seccomp::argument_count - 1),
            .op = read_word(node.required("op"), seccomp::operator_names),
            .value = node["value"].as<std::uint64_t>(),
            .value_two = node["valueTwo"].as<std::uint64_t>()};
}

seccomp::Rule read_rule(const Node& node) {
    const Node names = node.required("names");
    const Node action = node.required("action");
    seccomp::Rule rule{.names = names.strings(),
                       .action = read_word(action, seccomp::action_names),
                       .errno_ret = read_errno(node["errnoRet"], action),
                       .args = node["args"].list(read_condition)};
    if (names.kind() == json::Kind::array && rule.names.empty()) names.reject("must not be empty");
    return rule;
}

std::uint32_t read_architecture(const Node& node) {
    return read_word(node, seccomp::architecture_names);
}

}  // namespace

std::optional<seccomp::Profile> read_seccomp(const Node& node) {
    // Go programs write a profile that was never filled in as {"defaultAction": ""}.
    const bool is_blank = node.members().size() <= (node["defaultAction"] ? 1 : 0) &&
                          node["defaultAction"].view().empty();
    if (is_blank) return std::nullopt;

    const Node action = node.required("defaultAction");
    seccomp::Profile profile{.default_action = read_word(action, seccomp::action_names),
                             .default_errno_ret = read_errno(node["defaultErrnoRet"], action),
                             .architectures = node["architectures"].list(read_architecture),
                             .listener_path = node["listenerPath"].string(),
                             .listener_metadata = node["listenerMetadata"].string(),
                             .syscalls = node["syscalls"].list(read_rule)};
    if (const Node flags = node["flags"]) profile.flags = read_flags(flags, seccomp::flag_names);
    return profile;
}

}  // namespace stockade::bundle
