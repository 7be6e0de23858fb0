#include "runtime/egress/settings.hpp"

#include "runtime/sys/json_reader.hpp"

namespace stockade::egress {
namespace {

SecretGrant read_grant(const json::Node& node) {
    node.allow_only({"file", "hosts", "header", "env", "namespaces"});
    SecretGrant secret{.name = policy::name_of_member(node),
                       .file = policy::absolute_path(node.required("file")),
                       .hosts = node.required("hosts").strings(),
                       .header = node.required("header").string(),
                       .env = node["env"].string(),
                       .namespaces = node["namespaces"].strings()};
    if (secret.hosts.empty()) node["hosts"].reject("names no host");
    if (node["namespaces"] && secret.namespaces.empty()) {
        node["namespaces"].reject("names no namespace; leave it out to allow all");
    }
    return secret;
}

}  // namespace

Settings Settings::read(const policy::OperatorConfig& config) {
    const json::Node node = config.section("egress");
    node.allow_only({"resolvers", "hostUpstream", "sharedNetns"});
    Settings settings{.resolvers = node["resolvers"].strings(),
                      .host_upstream = node["hostUpstream"].boolean(),
                      .shared_netns = node["sharedNetns"].boolean()};
    for (const json::Node& secret : config.section("secrets").members()) {
        settings.secrets.push_back(read_grant(secret));
    }
    return settings;
}

}  // namespace stockade::egress
