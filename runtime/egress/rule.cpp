#include "runtime/egress/rule.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr size_t none = std::string_view::npos;

struct Scheme {
    std::string_view name;
    std::string_view prefix;
    int port;
};
constexpr Scheme schemes[] = {
    {"http", "", 80},           {"https", "", 443},           {"ws", "", 80},
    {"wss", "", 443},           {"ssh", "tcp:", 22},          {"git", "tcp:", 9418},
    {"postgres", "tcp:", 5432}, {"postgresql", "tcp:", 5432}, {"mysql", "tcp:", 3306},
    {"redis", "tcp:", 6379},
};

// Where ":PORTS" starts.
size_t port_separator(std::string_view target) {
    const size_t bracket = target.find(']');
    return target.find(':', bracket == none ? 0 : bracket);
}

// Only the scheme and the host are repeated, since the rest of a URL may contain a password.
[[noreturn]] void reject_url(std::string_view url, Rule::Use use) {
    const size_t end = url.find("://");
    const std::string scheme = text::lower(url.substr(0, end));
    std::string_view host = url.substr(end + 3);
    host = host.substr(0, host.find_first_of("/?#"));
    host.remove_prefix(host.rfind('@') + 1);
    std::string_view prefix = "tcp:";
    std::string port = "PORT";
    for (const Scheme& known : schemes) {
        if (known.name != scheme) continue;
        prefix = known.prefix;
        port = std::to_string(known.port);
    }
    throw Error("'{}://{}' is a URL, not a rule; write '{}{}{}'", scheme, host,
                use == Rule::Use::deny ? "deny:" : prefix, host,
                port_separator(host) == none ? ":" + port : "");
}

Rule::Ports parse_ports(std::string_view written) {
    const size_t dash = written.find('-');
    const auto first = text::to_integer<std::uint16_t>(written.substr(0, dash));
    const auto last =
        dash == none ? first : text::to_integer<std::uint16_t>(written.substr(dash + 1));
    if (!first || !last || *first == 0 || *last < *first) {
        throw Error("ports are N or N-M, from 1 to 65535");
    }
    return {*first, *last};
}

void parse_host(std::string_view host, Rule& rule) {
    rule.range = Range::parse(host);
    if (rule.range) return;
    rule.wildcard = host.starts_with("*.");
    const std::string_view name = host.substr(rule.wildcard ? 2 : 0);
    if (auto canonical = canonical_name(name)) {
        rule.name = std::move(*canonical);
        return;
    }
    if (name.find('*') != none) throw Error("a wildcard is '*.' before a domain");
    if (const size_t slash = name.find('/');
        slash != none && canonical_name(name.substr(0, slash))) {
        throw Error("rules have no paths; write '{}'", host.substr(0, host.find('/')));
    }
    throw Error("not a host name, an address or a range");
}

Rule parse_target(std::string_view target, Rule::Use use) {
    Rule rule{.use = use, .opaque = target.starts_with("tcp:")};
    if (rule.opaque) target.remove_prefix(4);
    const size_t colon = port_separator(target);
    if (colon != none && target.find(':', colon + 1) != none) {
        if (canonical_name(target.substr(0, colon)) && target.find("::") == none) {
            throw Error("the only prefixes are 'tcp:' and 'deny:'");
        }
        throw Error("an IPv6 address goes in brackets, as in '[2001:db8::]/32:443'");
    }
    parse_host(target.substr(0, colon), rule);
    if (colon != none) rule.ports = parse_ports(target.substr(colon + 1));
    if (use == Rule::Use::allow && !rule.ports && (rule.range || rule.opaque)) {
        throw Error("needs a port, as in '{}:443'", rule.text());
    }
    // "tcp:" changes nothing for a range or a denial, so it is dropped there.
    if (rule.range || use == Rule::Use::deny) rule.opaque = false;
    return rule;
}

}  // namespace

Rule Rule::parse(std::string_view written, Use use) {
    if (written.find("://") != none) reject_url(written, use);
    return in_context(fmt::format("'{}'", written), [&] { return parse_target(written, use); });
}

bool Rule::covers_name(std::string_view candidate) const {
    if (range) return false;
    return wildcard ? prefix_before(candidate, name).has_value() : candidate == name;
}

bool Rule::covers_port(std::uint16_t port) const {
    if (ports) return ports->first <= port && port <= ports->last;
    return use == Use::deny || port == 80 || port == 443;
}

bool Rule::covers_every_port() const {
    return covers_port(1) && covers_port(65535);
}

std::string Rule::text() const {
    std::string word = fmt::format("{}{}{}", opaque ? "tcp:" : "", wildcard ? "*." : "",
                                   range ? range->text() : name);
    // The final dot keeps a host of such a name from being read back as the keyword.
    if (!wildcard && (name == "none" || name == "deny" || name == "tcp")) word += '.';
    if (ports) word += fmt::format(":{}", ports->first);
    if (ports && ports->last != ports->first) word += fmt::format("-{}", ports->last);
    return word;
}

}  // namespace stockade::egress
