// The JSON form of a Landlock policy: the fields of landlockconfig, and a few of ours.

#include "runtime/landlock/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_choice.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = ll::Access ll::Rights::*;

std::vector<json::Node> some_elements(const json::Node& list) {
    std::vector<json::Node> elements = list.elements();
    if (list && elements.empty()) list.reject("the list is empty");
    return elements;
}

ll::Access decode_right(const json::Node& node, Kind kind, int abi) {
    const std::string_view name = node.view();
    const ll::Access all = ll::rights_of(abi).*kind;
    std::vector<std::string_view> known{"abi.all"};
    if (name == "abi.all") {
        if (all == 0) node.reject(fmt::format("ABI {} has no such rights; raise \"abi\"", abi));
        return all;
    }
    if (kind == &ll::Rights::files) {
        if (name == "abi.read_write") return all & ~ll::execute;
        if (name == "abi.read_execute") {
            return all & (ll::execute | ll::read_file | ll::read_dir | ll::refer);
        }
        known.insert(known.end(), {"abi.read_write", "abi.read_execute"});
    }
    for (const ll::Right& right : ll::all_rights) {
        if (right.kind != kind) continue;
        if (right.name == name) return right.bit;
        known.push_back(right.name);
    }
    node.reject(
        fmt::format("unknown right '{}'{}", text::printable(name), text::suggestion(name, known)));
    return 0;
}

ll::Access decode_rights(const json::Node& list, Kind kind, int abi) {
    ll::Access access = 0;
    for (const json::Node& name : some_elements(list)) access |= decode_right(name, kind, abi);
    return access;
}

void decode_paths(const json::Node& rule, int abi, Policy& policy) {
    rule.allow_only({"allowedAccess", "parent", "optional"});
    const ll::Access access =
        decode_rights(rule.required("allowedAccess"), &ll::Rights::files, abi);
    policy.handled.files |= access;
    for (const json::Node& parent : some_elements(rule.required("parent"))) {
        if (!parent.view().starts_with('/')) parent.reject("the path must be absolute");
        policy.paths.push_back(
            {parent.string(), access, rule["optional"].boolean(), parent.string()});
    }
}

void decode_ports(const json::Node& rule, int abi, Policy& policy) {
    rule.allow_only({"allowedAccess", "port"});
    const ll::Access access =
        decode_rights(rule.required("allowedAccess"), &ll::Rights::ports, abi);
    policy.handled.ports |= access;
    for (const json::Node& port : some_elements(rule.required("port"))) {
        policy.ports.push_back({port.integer<std::uint16_t>(), access});
    }
}

}  // namespace

Policy parse_policy_json(const policy::Written& written) {
    const json::Document document(written.json, written.origin);
    const json::Node root = document.root();
    root.allow_only({"abi", "mode", "defaults", "log", "ruleset", "pathBeneath", "netPort"});
    const int abi = root["abi"] ? root["abi"].integer(1, ll::newest_abi) : Policy::default_abi;
    Policy policy{.mode = json::read_choice<Policy::Mode>(root["mode"], Policy::mode_names),
                  .defaults = root["defaults"].optional<bool>().value_or(true),
                  .logs = root["log"].boolean()};
    for (const json::Node& set : some_elements(root["ruleset"])) {
        set.allow_only({"handledAccessFs", "handledAccessNet", "scoped"});
        policy.handled.files |= decode_rights(set["handledAccessFs"], &ll::Rights::files, abi);
        policy.handled.ports |= decode_rights(set["handledAccessNet"], &ll::Rights::ports, abi);
        policy.handled.scopes |= decode_rights(set["scoped"], &ll::Rights::scopes, abi);
    }
    // As in landlockconfig, a right that some rule allows is denied everywhere else.
    for (const json::Node& rule : some_elements(root["pathBeneath"]))
        decode_paths(rule, abi, policy);
    for (const json::Node& rule : some_elements(root["netPort"])) decode_ports(rule, abi, policy);
    return policy;
}

}  // namespace stockade::landlock
