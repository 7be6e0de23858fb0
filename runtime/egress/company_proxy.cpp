#include "runtime/egress/company_proxy.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// No message repeats the URL, which may contain a password.
void parse_url(std::string_view url, CompanyProxy& proxy) {
    if (url.find('@') != url.npos) {
        throw Error("put USER:PASSWORD in a file, and name that in egress.proxyCredentials");
    }
    if (const size_t end = url.find("://"); end != url.npos) {
        const std::string scheme = text::lower(url.substr(0, end));
        if (scheme != "http" && scheme != "https") throw Error("the scheme is http or https");
        proxy.uses_tls = scheme == "https";
        url.remove_prefix(end + 3);
    }
    if (url.ends_with('/')) url.remove_suffix(1);
    const auto server = Destination::parse(url, proxy.uses_tls ? 443 : 80);
    if (!server) throw Error("not a URL like 'http://proxy.example.com:3128'");
    if (proxy.uses_tls && server->name.empty()) throw Error("an https proxy needs a host name");
    proxy.server = *server;
}

}  // namespace

CompanyProxy CompanyProxy::parse(std::string_view url, const std::vector<std::string>& no_proxy,
                                 std::string credentials_file) {
    CompanyProxy proxy;
    proxy.credentials_file = std::move(credentials_file);
    proxy.no_proxy = no_proxy;
    in_context("egress.proxy", [&] { parse_url(text::trim(url), proxy); });
    for (const std::string& entries : no_proxy) {
        for (const std::string_view entry : text::words(entries, ", \t")) {
            in_context("egress.noProxy", [&] { proxy.add_exception(entry); });
        }
    }
    return proxy;
}

void CompanyProxy::add_exception(std::string_view entry) {
    if (entry == "*") {
        excepts_all_ = true;
        return;
    }
    std::string word(entry.substr(entry.starts_with('.') ? 1 : 0));
    // NO_PROXY has IPv6 addresses without brackets.
    if (const std::string address = word.substr(0, word.find('/'));
        address.find(':') != address.npos && Address::parse(address)) {
        word = fmt::format("[{}]{}", address, word.substr(address.size()));
    }
    // Like a deny rule, an entry without ports covers them all.
    Rule rule = Rule::parse(word, Rule::Use::deny);
    if (rule.is_for_requests()) throw Error("'{}': not a host name, an address or a range", entry);
    exceptions_.push_back(rule);
    // As for curl, a name also stands for the names below it.
    rule.wildcard = true;
    if (!rule.range) exceptions_.push_back(std::move(rule));
}

std::string CompanyProxy::url() const {
    return fmt::format("{}://{}", uses_tls ? "https" : "http", server.text());
}

bool CompanyProxy::carries(const Destination& destination) const {
    const std::string& name = destination.name;
    // Only the container's search domains or its engine give a meaning to a name without a dot.
    if (excepts_all_ || (!name.empty() && name.find('.') == name.npos)) return false;
    return std::ranges::none_of(exceptions_, [&](const Rule& rule) {
        if (!rule.covers_port(destination.port)) return false;
        if (!name.empty()) return rule.covers_name(name);
        return rule.range && rule.range->contains(destination.address);
    });
}

}  // namespace stockade::egress
