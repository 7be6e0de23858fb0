#include "runtime/egress/launch.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::egress {
namespace {

constexpr int protocol_version = 1;

template <class Values>
void write_texts(json::Writer& out, std::string_view key, const Values& values) {
    out.key(key).array([&] {
        for (const auto& value : values) out.value(value.text());
    });
}

void write_grant(json::Writer& out, const Secret& secret) {
    out.object([&] {
        out.field("name", secret.name).field("file", secret.file).field("header", secret.header);
        out.field("placeholder", secret.placeholder);
        write_texts(out, "hosts", secret.hosts);
    });
}

Secret read_grant(json::Node node) {
    return {.name = node["name"].string(),
            .file = node["file"].string(),
            .hosts = node["hosts"].list(
                [](json::Node host) { return Rule::parse(host.view(), Rule::Use::allow); }),
            .header = node["header"].string(),
            .placeholder = node["placeholder"].string()};
}

std::optional<Policy> read_policy(json::Node node) {
    return node ? std::optional(Policy::from_text(node.view())) : std::nullopt;
}

Endpoint read_server(json::Node node) {
    const auto server = Endpoint::parse(node.view(), 0);
    if (!server) node.reject("not an address and a port");
    return *server;
}

std::optional<CompanyProxy> read_company_proxy(json::Node root) {
    if (!root["proxy"]) return std::nullopt;
    return CompanyProxy::parse(root["proxy"].view(), root["noProxy"].strings(),
                               root["proxyCredentials"].string());
}

}  // namespace

std::vector<std::string_view> Resolvers::short_names(std::string_view name) const {
    std::vector<std::string_view> found;
    for (const std::string& domain : search) {
        if (const auto prefix = prefix_before(name, domain)) found.push_back(*prefix);
    }
    return found;
}

std::string Launch::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("version", protocol_version).field("owner", owner);
        out.field("name", labels.name).field("image", labels.image);
        out.field("pod", labels.pod).field("podNamespace", labels.pod_namespace);
        if (policies.floor) out.field("floor", policies.floor->text());
        if (policies.own) out.field("policy", policies.own->text());
        out.field("trusted", policies.own_is_trusted);
        write_texts(out, "resolvers", resolvers.servers);
        out.key("search").list(resolvers.search);
        if (resolvers.docker) out.field("dockerResolver", resolvers.docker->text());
        if (company_proxy) {
            out.field("proxy", company_proxy->url()).key("noProxy").list(company_proxy->no_proxy);
            out.field("proxyCredentials", company_proxy->credentials_file);
        }
        out.key("secrets").array([&] {
            for (const Secret& secret : secrets) write_grant(out, secret);
        });
        out.field("trustedCertificates", trusted_certificates).key("caFiles").list(ca_files);
        out.field("logTotalBytes", log_retention.total_bytes).field("logDays", log_retention.days);
        out.field("log", log).field("logMaxBytes", log_max_bytes);
        out.field("controlSocket", control_socket).field("endsWithUs", ends_with_us);
        out.field("servesVm", serves_vm);
    });
    return out.text();
}

Launch Launch::decode(std::string_view text) {
    const json::Document document(text, "the proxy's settings", json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, protocol_version);
    return {.owner = root["owner"].string(),
            .labels = {root["name"].string(), root["pod"].string(), root["podNamespace"].string(),
                       root["image"].string()},
            .policies = {read_policy(root["floor"]), read_policy(root["policy"]),
                         root["trusted"].boolean()},
            .resolvers = {root["resolvers"].list(read_server), root["search"].strings(),
                          Endpoint::parse(root["dockerResolver"].view(), 0)},
            .company_proxy = read_company_proxy(root),
            .secrets = root["secrets"].list(read_grant),
            .trusted_certificates = root["trustedCertificates"].string(),
            .ca_files = root["caFiles"].strings(),
            .log = root["log"].string(),
            .log_max_bytes = root["logMaxBytes"].integer<std::uint64_t>(),
            .log_retention = {root["logTotalBytes"].integer<std::uint64_t>(),
                              root["logDays"].integer<std::uint32_t>()},
            .control_socket = root["controlSocket"].string(),
            .serves_vm = root["servesVm"].boolean(),
            .ends_with_us = root["endsWithUs"].boolean()};
}

CertifiedHosts CertifiedHosts::needed_by(const Launch& launch) {
    CertifiedHosts needed;
    // A live change may give any other host such a rule.
    for (const auto* policy : {&launch.policies.floor, &launch.policies.own}) {
        if (!*policy) continue;
        needed.all |= std::ranges::any_of((*policy)->allow, &Rule::is_for_requests) ||
                      std::ranges::any_of((*policy)->deny, &Rule::is_for_requests);
    }
    for (const Secret& secret : launch.secrets) {
        for (const Rule& host : secret.hosts) needed.domains.push_back(host.name);
    }
    return needed;
}

bool CertifiedHosts::covers(const Rule& rule) const {
    return all || std::ranges::any_of(domains, [&](const std::string& domain) {
               return rule.name == domain || prefix_before(rule.name, domain);
           });
}

std::string text_of(const std::optional<Policy>& policy) {
    return policy ? policy->text() : "";
}

std::string LaunchResult::encode() const {
    json::Writer out;
    return out.object([&] { out.field("error", error).field("certificate", certificate); }).text();
}

LaunchResult LaunchResult::decode(std::string_view text) {
    const json::Document document(text, "the proxy's answer", json::Encoding::any_bytes);
    return {document.root()["error"].string(), document.root()["certificate"].string()};
}

}  // namespace stockade::egress
