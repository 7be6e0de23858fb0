#include "runtime/registry/settings.hpp"

#include <algorithm>

#include "runtime/policy/written.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

std::string read_host(const json::Node& node) {
    std::string host = text::lower(node.view());
    if (!is_host(host)) node.reject("expected HOST or HOST:PORT");
    return host;
}

// Returns it as Reference::name() would spell it.
std::string read_pattern(const json::Node& node) {
    const std::string_view written = node.view();
    const bool is_prefix = written.ends_with("/*");
    // Two parts stand in for the star, since Docker Hub gives a single one a prefix.
    constexpr std::string_view sample = "a/a";
    try {
        const Reference reference = Reference::parse(
            is_prefix ? fmt::format("{}{}", written.substr(0, written.size() - 1), sample)
                      : written);
        const std::string name = reference.name();
        if (written.find_first_of(":@", written.find('/')) != std::string_view::npos) {
            throw Error("a grant is for a whole repository, with no tag or digest");
        }
        return is_prefix ? name.substr(0, name.size() - sample.size()) + "*" : name;
    } catch (const Error& error) {
        node.reject(error.what());
        return {};
    }
}

std::string read_namespace(const json::Node& node) {
    if (!policy::is_name(node.view())) node.reject(policy::name_rule);
    return node.string();
}

PullGrant read_grant(const json::Node& node) {
    node.allow_only({"repository", "namespaces"});
    PullGrant grant{read_pattern(node.required("repository")),
                    node["namespaces"].list(read_namespace)};
    if (node["namespaces"] && grant.namespaces.empty()) {
        node["namespaces"].reject("names no namespace; leave it out to allow all");
    }
    return grant;
}

}  // namespace

Access Access::read(const json::Node& object) {
    return {policy::absolute_path(object["authFile"]), object["plainHttp"].list(read_host)};
}

void Access::write(json::Writer& out) const {
    if (!auth_file.empty()) out.field("authFile", auth_file);
    out.key("plainHttp").list(plain_http);
}

bool Access::lists_plain_http(const std::string& authority) const {
    return std::ranges::any_of(plain_http, [&](const std::string& each) {
        return each == authority || each == authority + ":80";
    });
}

bool PullGrant::allows(const Reference& reference, std::string_view pod_namespace) const {
    if (!namespaces.empty() && std::ranges::count(namespaces, pod_namespace) == 0) return false;
    if (!repository.ends_with('*')) return reference.name() == repository;
    return reference.name().starts_with(repository.substr(0, repository.size() - 1));
}

Settings Settings::read(const policy::OperatorConfig& config) {
    const json::Node node = config.section("registries");
    node.allow_only({"pull", "authFile", "plainHttp"});
    return {Access::read(node), node["pull"].list(read_grant)};
}

void require_pull_grant(const policy::OperatorConfig& config, const Reference& reference,
                        std::string_view pod_namespace) {
    for (const PullGrant& grant : Settings::read(config).pull) {
        if (grant.allows(reference, pod_namespace)) return;
    }
    const std::string scope =
        pod_namespace.empty() ? "" : fmt::format(R"(, "namespaces": ["{}"])", pod_namespace);
    throw Error(
        R"(the operator has not granted this repository; put {{"repository": "{}"{}}} in registries.pull of {})",
        reference.name(), scope, config.path);
}

}  // namespace stockade::registry
