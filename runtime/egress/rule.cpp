#include "runtime/egress/rule.hpp"

#include <algorithm>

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

constexpr std::string_view reading_methods[] = {"GET", "HEAD", "OPTIONS"};
constexpr std::string_view usual_methods[] = {
    "read",  "any",  "GET",  "HEAD", "OPTIONS", "POST", "PUT",   "DELETE",
    "PATCH", "COPY", "MOVE", "LOCK", "UNLOCK",  "LIST", "QUERY", "TRACE",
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
        throw Error("a path needs a method; write '{}', or 'any:{}'",
                    host.substr(0, host.find('/')), host);
    }
    throw Error("not a host name, an address or a range");
}

Rule parse_target(std::string_view target, Rule::Use use) {
    Rule rule{.use = use, .opaque = target.starts_with("tcp:")};
    if (rule.opaque) target.remove_prefix(4);
    const size_t colon = port_separator(target);
    if (colon != none && target.find(':', colon + 1) != none) {
        if (canonical_name(target.substr(0, colon)) && target.find("::") == none) {
            throw Error("the only prefixes are 'tcp:', 'private:', 'deny:' and a method");
        }
        throw Error("an IPv6 address goes in brackets, as in '[2001:db8::]/32:443'");
    }
    parse_host(target.substr(0, colon), rule);
    if (colon != none) rule.ports = parse_ports(target.substr(colon + 1));
    return rule;
}

// Empty if the word is not meant as a method. A misspelt one is refused, since a rule that denies
// it would protect nothing.
std::string parse_method(std::string_view word) {
    for (const std::string_view usual : usual_methods) {
        if (text::lower(word) == text::lower(usual)) return std::string(usual);
    }
    if (word.empty() || word.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != none) return {};
    if (word == "CONNECT") throw Error("a CONNECT is judged by its destination; name that alone");
    if (const std::string hint = text::suggestion(word, usual_methods); !hint.empty()) {
        throw Error("unknown method{}", hint);
    }
    return std::string(word);
}

Rule parse_request_rule(std::string method, std::string_view target, Rule::Use use) {
    const size_t slash = target.find('/');
    if (slash == none) throw Error("needs a path, as in '{}:{}/*'", method, target);
    Rule rule = parse_target(target.substr(0, slash), use);
    if (rule.range || rule.opaque) throw Error("a rule with a method needs a host name");
    rule.method = std::move(method);
    rule.path = PathPattern::parse(target.substr(slash));
    return rule;
}

Rule parse_private_rule(std::string_view target, Rule::Use use) {
    if (use == Rule::Use::deny) throw Error("to deny a range, write 'deny:{}'", target);
    Rule rule = parse_target(target, use);
    if (!rule.range || rule.opaque) throw Error("takes a range, as in 'private:10.9.0.0/24'");
    rule.behind_names = true;
    return rule;
}

Rule parse_word(std::string_view word, Rule::Use use) {
    const size_t colon = word.find(':');
    const std::string_view prefix = word.substr(0, colon);
    const std::string_view rest = colon == none ? "" : word.substr(colon + 1);
    // A host may be called "private" or "read". Then only ports follow.
    if (rest.find_first_not_of("0123456789-") != none) {
        if (prefix == "private") return parse_private_rule(rest, use);
        if (std::string method = parse_method(prefix); !method.empty()) {
            return parse_request_rule(std::move(method), rest, use);
        }
        if (const size_t slash = rest.find('/'); slash != none && canonical_name(prefix) &&
                                                 text::to_integer<int>(rest.substr(0, slash))) {
            throw Error("a path needs a method, as in 'any:{}'", word);
        }
    }
    Rule rule = parse_target(word, use);
    if (use == Rule::Use::allow && !rule.ports && (rule.range || rule.opaque)) {
        throw Error("needs a port, as in '{}:443'", rule.text());
    }
    // "tcp:" changes nothing for a range or a deny rule, so it is dropped there.
    if (rule.range || use == Rule::Use::deny) rule.opaque = false;
    return rule;
}

bool covers_method(std::string_view written, std::string_view method) {
    if (written == "read") return std::ranges::count(reading_methods, method) > 0;
    return written == "any" || written == method;
}

}  // namespace

Rule Rule::parse(std::string_view written, Use use) {
    // A rule's path may contain a URL.
    if (const size_t url = written.find("://"); url != none && url < written.find('/')) {
        reject_url(written, use);
    }
    return in_context(fmt::format("'{}'", written), [&] { return parse_word(written, use); });
}

Rule Rule::for_request(std::string_view method, std::string_view name, std::uint16_t port,
                       std::string_view path) {
    const bool is_usual_port = port == 80 || port == 443;
    return parse(fmt::format("{}:{}{}{}", covers_method("read", method) ? "read" : method, name,
                             is_usual_port ? "" : fmt::format(":{}", port),
                             PathPattern::text_for(RequestPath::parse(path))),
                 Use::allow);
}

Rule Rule::for_private(const Address& address) {
    // The neighbours of these are other services of the machine or the cloud, not replicas.
    const bool is_exact = address.is_loopback() || address.is_public() ||
                          Range::parse("169.254.0.0/16")->contains(address) ||
                          address.embedded_v4();
    const std::string_view length = address.is_v4() ? "/24" : "/64";
    return {.range = Range::parse(address.literal().append(is_exact ? "" : length)),
            .behind_names = true};
}

bool Rule::covers_name(std::string_view candidate) const {
    if (range) return false;
    return wildcard ? prefix_before(candidate, name).has_value() : candidate == name;
}

bool Rule::covers_port(std::uint16_t port) const {
    if (ports) return ports->first <= port && port <= ports->last;
    return use == Use::deny || behind_names || port == 80 || port == 443;
}

bool Rule::covers_every_port() const {
    return covers_port(1) && covers_port(65535);
}

bool Rule::covers(const Request& request) const {
    if (!covers_name(request.name) || !covers_port(request.port)) return false;
    if (!is_for_requests()) return true;
    if (use == Use::deny) {
        // Some servers take a method in any letter case.
        const auto denies = [&](const auto& each) {
            return covers_method(method, text::upper(each));
        };
        return std::ranges::any_of(request.methods, denies) && path.may_match(request.path);
    }
    if (request.upgrades && method == "read") return false;
    const auto allows = [&](const auto& each) { return covers_method(method, each); };
    return std::ranges::all_of(request.methods, allows) && path.always_matches(request.path);
}

std::string Rule::text() const {
    std::string word = is_for_requests() ? method + ":" : "";
    if (opaque) word = "tcp:";
    if (behind_names) word = "private:";
    word += fmt::format("{}{}", wildcard ? "*." : "", range ? range->text() : name);
    // The final dot keeps a host of such a name from being read back as the keyword.
    if (!wildcard && (name == "none" || name == "deny" || name == "tcp")) word += '.';
    if (ports) word += fmt::format(":{}", ports->first);
    if (ports && ports->last != ports->first) word += fmt::format("-{}", ports->last);
    return is_for_requests() ? word + path.text() : word;
}

}  // namespace stockade::egress
