#include "runtime/egress/grants.hpp"

#include <algorithm>

#include "runtime/egress/trust.hpp"
#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

using policy::OperatorConfig;

std::string variable_for(const SecretGrant& granted) {
    if (!granted.env.empty()) return granted.env;
    std::string name = text::upper(granted.name);
    std::ranges::replace(name, '-', '_');
    std::ranges::replace(name, '.', '_');
    return name;
}

// Programs store it, as git does in a remote's URL, so it must be the same after a restart and in a
// snapshot on another host. It need not be secret: only this container's proxy gives it a meaning.
std::string placeholder_for(const std::string& name) {
    return fmt::format("stockade-placeholder-{}{}", text::short_digest(name),
                       text::short_digest(name + "/placeholder"));
}

Secret grant(const SecretGrant& granted) {
    Secret secret{.name = granted.name,
                  .file = granted.file,
                  .header = granted.header,
                  .variable = variable_for(granted),
                  .placeholder = placeholder_for(granted.name)};
    if (secret.variable.find('=') != std::string::npos) throw Error("env: contains '='");
    const std::string header = text::lower(secret.header);
    if (header.empty() || header == "host" || header == "content-length" ||
        header.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != header.npos) {
        throw Error("header: not the name of a header that can carry a secret");
    }
    for (const std::string& host : granted.hosts) {
        secret.hosts.push_back(
            in_context("hosts", [&] { return Rule::parse(host, Rule::Use::allow); }));
        if (secret.hosts.back().range || secret.hosts.back().opaque) {
            throw Error("hosts: '{}': a secret goes only to a host name, over TLS", host);
        }
    }
    return secret;
}

Resolvers parse_resolv_conf(std::string_view content) {
    constexpr size_t max_entries = 32;
    Resolvers found;
    for (const std::string_view line : text::split(text::without_byte_order_mark(content), '\n')) {
        const auto words = text::words(line.substr(0, line.find_first_of("#;")));
        if (words.size() < 2) continue;
        if (words[0] == "nameserver" && found.servers.size() < max_entries) {
            if (const auto address = Address::parse(words[1])) {
                found.servers.push_back({*address, dns_port});
            }
        } else if (words[0] == "search" || words[0] == "domain") {
            found.search.clear();
            for (size_t i = 1; i < words.size() && i <= max_entries; ++i) {
                if (auto domain = canonical_name(words[i])) found.search.push_back(*domain);
            }
        }
    }
    return found;
}

Resolvers read_resolv_conf(const char* path) {
    return parse_resolv_conf(sys::read_file_if_exists(FdRef::cwd(), path).value_or(""));
}

}  // namespace

Policies read_policies(const OperatorConfig& config,
                       const std::optional<policy::Written>& annotation) {
    Policies policies;
    if (const auto floor = config.floor(key)) policies.floor = Policy::parse_floor(*floor);
    if (annotation) policies.own = Policy::parse(*annotation);
    if (policies.dials_from_host() && !Settings::read(config).host_upstream) {
        annotation->reject("upstream=host",
                           fmt::format("needs egress.hostUpstream in {}", config.path));
    }
    return policies;
}

std::vector<Secret> grant_secrets(const Policy& policy, const OperatorConfig& config,
                                  std::string_view pod_namespace) {
    const std::vector<SecretGrant> grants = Settings::read(config).secrets;
    std::vector<Secret> secrets;
    for (const std::string& name : policy.secrets) {
        const auto granted = std::ranges::find(grants, name, &SecretGrant::name);
        // One message for both, so that a tenant cannot list the secrets of the others.
        if (granted == grants.end() ||
            (!granted->namespaces.empty() &&
             std::ranges::count(granted->namespaces, pod_namespace) == 0)) {
            throw Error("'secret={}': {} grants no such secret{}", name, config.path,
                        pod_namespace.empty()
                            ? std::string()
                            : fmt::format(" to the namespace '{}'", pod_namespace));
        }
        Secret secret = in_context(fmt::format("{}: secrets.{}", config.path, name),
                                   [&] { return grant(*granted); });
        if (std::ranges::count(secrets, secret.variable, &Secret::variable) > 0) {
            throw Error("'secret={}': another secret has the variable {}", name, secret.variable);
        }
        secrets.push_back(std::move(secret));
    }
    return secrets;
}

std::string read_secret_file(const std::string& path) {
    constexpr size_t max_size = size_t{16} << 10;
    const Fd file = sys::open_at(FdRef::cwd(), path, O_RDONLY | O_NONBLOCK);
    if (!S_ISREG(sys::status_of(file).st_mode)) throw Error("'{}' is not a file", path);
    const std::string content = sys::read_all(file, path, max_size);
    std::string value(text::trim(text::without_byte_order_mark(content)));
    const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7f; };
    if (value.empty() || std::ranges::any_of(value, is_control)) {
        throw Error("'{}' must hold one line of text", path);
    }
    return value;
}

std::string read_proxy_login(const Launch& launch) {
    if (!launch.company_proxy || launch.company_proxy->credentials_file.empty()) return {};
    return in_context("egress.proxyCredentials", [&] {
        const std::string& file = launch.company_proxy->credentials_file;
        std::string login = read_secret_file(file);
        if (login.find(':') == login.npos) throw Error("'{}' must contain USER:PASSWORD", file);
        return login;
    });
}

void warn_if_exposed(const Secret& secret) {
    // The monitor reports a file that is missing.
    if (::access(secret.file.c_str(), F_OK) < 0) return;
    const auto others_may = [](const std::string& path, mode_t right) {
        const auto status = sys::status_at(FdRef::cwd(), path);
        return status && (status->st_mode & right) != 0;
    };
    const std::string file = sys::real_path(secret.file);
    if (!others_may(file, S_IROTH)) return;
    for (std::string path = file; path != "/";) {
        path = sys::parent_of(path);
        if (!others_may(path, S_IXOTH)) return;
    }
    log::warn("secret '{}': every user of the host can read '{}'; run chmod 600 on it", secret.name,
              secret.file);
}

void try_grants(const OperatorConfig& config) {
    const Settings settings = Settings::read(config);
    for (const SecretGrant& granted : settings.secrets) {
        in_context(fmt::format("{}: secrets.{}", config.path, granted.name), [&] {
            const Secret secret = grant(granted);
            read_secret_file(secret.file);
            warn_if_exposed(secret);
        });
    }
    for (const std::string& path : settings.ca_files) {
        in_context(config.path, [&] { read_ca_file(path); });
    }
}

Resolvers choose_resolvers(const OperatorConfig& config, std::string_view resolv_conf,
                           bool dials_from_host) {
    Resolvers chosen = parse_resolv_conf(resolv_conf);
    // A pod can choose its resolv.conf, and could then answer in Docker's place.
    if (!dials_from_host && config.engine == OperatorConfig::Engine::none) {
        const auto docker =
            std::ranges::find(chosen.servers, Address::parse("127.0.0.11"), &Endpoint::address);
        if (docker != chosen.servers.end()) chosen.docker = *docker;
    }
    if (const auto resolvers = Settings::read(config).resolvers; !resolvers.empty()) {
        chosen.servers.clear();
        for (const std::string& written : resolvers) {
            const auto server = Endpoint::parse(written, dns_port);
            if (!server) {
                throw Error("{}: egress.resolvers: '{}' is not an address", config.path, written);
            }
            chosen.servers.push_back(*server);
        }
        return chosen;
    }
    // From the host's side, only the host says who may be asked.
    if (dials_from_host) {
        chosen.servers = read_resolv_conf("/etc/resolv.conf").servers;
        if (chosen.servers.empty()) chosen.servers = {{*Address::parse("127.0.0.1"), dns_port}};
        return chosen;
    }
    // In the container's namespace, loopback is the container itself, or Docker's resolver, whose
    // own queries would come back to us.
    const auto without_loopback = [](std::vector<Endpoint> servers) {
        std::erase_if(servers, [](const Endpoint& each) { return each.address.is_loopback(); });
        return servers;
    };
    chosen.servers = without_loopback(chosen.servers);
    for (const char* path : {"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"}) {
        if (chosen.servers.empty())
            chosen.servers = without_loopback(read_resolv_conf(path).servers);
    }
    return chosen;
}

std::optional<CompanyProxy> choose_company_proxy(const OperatorConfig& config,
                                                 bool dials_from_host) {
    const Settings settings = Settings::read(config);
    if (!settings.proxy) return std::nullopt;
    const Destination& server = settings.proxy->server;
    if (!dials_from_host && (server.name == "localhost" || server.address.is_loopback())) {
        throw Error(
            "{}: egress.proxy: is dialled from the container's network, where loopback is "
            "the container; give an address that containers can reach",
            config.path);
    }
    if (!server.name.empty() && config.engine != OperatorConfig::Engine::none &&
        settings.resolvers.empty()) {
        throw Error(
            "{}: egress.resolvers: must name the cluster's DNS service, since egress.proxy "
            "is a name and a pod can choose its own",
            config.path);
    }
    return settings.proxy;
}

std::string find_trusted_certificates() {
    for (const char* path : certificate_bundles) {
        if (::access(path, R_OK) == 0) return path;
    }
    return {};
}

}  // namespace stockade::egress
