#include "runtime/egress/settings.hpp"

#include "runtime/sys/error.hpp"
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

std::optional<CompanyProxy> read_proxy(const json::Node& node, const std::string& source) {
    if (!node["proxy"]) {
        for (const char* name : {"proxyCredentials", "noProxy"}) {
            if (node[name]) node[name].reject("needs egress.proxy");
        }
        return std::nullopt;
    }
    // One string is what people copy from their NO_PROXY variable.
    const json::Node no_proxy = node["noProxy"];
    const auto entries =
        no_proxy.kind() == json::Kind::string ? std::vector{no_proxy.string()} : no_proxy.strings();
    const std::string url = node["proxy"].string();
    const std::string credentials = policy::absolute_path(node["proxyCredentials"]);
    return in_context(source, [&] { return CompanyProxy::parse(url, entries, credentials); });
}

}  // namespace

Settings Settings::read(const policy::OperatorConfig& config) {
    const json::Node node = config.section("egress");
    node.allow_only({"resolvers", "hostUpstream", "sharedNetns", "caFiles", "proxy",
                     "proxyCredentials", "noProxy"});
    Settings settings{.resolvers = node["resolvers"].strings(),
                      .host_upstream = node["hostUpstream"].boolean(),
                      .shared_netns = node["sharedNetns"].boolean(),
                      .ca_files = node["caFiles"].list(policy::absolute_path)};
    settings.proxy = read_proxy(node, config.path);
    for (const json::Node& secret : config.section("secrets").members()) {
        settings.secrets.push_back(read_grant(secret));
    }
    return settings;
}

}  // namespace stockade::egress
