#include "runtime/egress/proxy/secret_store.hpp"

#include <openssl/evp.h>

#include <algorithm>

#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// The first only, so that a request cannot be made to grow without bound.
bool replace(std::string& text, std::string_view placeholder, std::string_view value) {
    const size_t start = text.find(placeholder);
    if (start != std::string::npos) text.replace(start, placeholder.size(), value);
    return start != std::string::npos;
}

// Runs one of OpenSSL's two base64 functions. Empty if the input is not base64.
std::string recode(int (*convert)(unsigned char*, const unsigned char*, int),
                   std::string_view input) {
    std::string output(input.size() * 4 / 3 + 5, '\0');
    const int size = convert(reinterpret_cast<unsigned char*>(output.data()),
                             reinterpret_cast<const unsigned char*>(input.data()),
                             static_cast<int>(input.size()));
    output.resize(std::max(size, 0));
    return output;
}

// git and `curl --user` send the placeholder inside base64.
bool replace_in_basic(std::string& field, std::string_view placeholder, std::string_view value) {
    constexpr std::string_view scheme = "basic ";
    if (text::lower(field.substr(0, scheme.size())) != scheme) return false;
    std::string login = recode(::EVP_DecodeBlock, std::string_view(field).substr(scheme.size()));
    login.erase(login.find_last_not_of('\0') + 1);  // What the padding decodes to.
    if (!replace(login, placeholder, value)) return false;
    field = basic_credentials(login);
    return true;
}

}  // namespace

SecretStore::SecretStore(const std::vector<Secret>& secrets,
                         const std::vector<std::string>& values) {
    for (size_t i = 0; i < secrets.size(); ++i) entries_.push_back({secrets[i], values.at(i)});
}

bool SecretStore::is_live(std::string_view secret) const {
    return std::ranges::any_of(
        entries_, [&](const Entry& entry) { return entry.name == secret && !entry.value.empty(); });
}

bool SecretStore::Entry::is_for(std::string_view host, std::uint16_t port) const {
    return std::ranges::any_of(
        hosts, [&](const Rule& rule) { return rule.covers_name(host) && rule.covers_port(port); });
}

bool SecretStore::has_secret_for(std::string_view name, std::uint16_t port) const {
    return std::ranges::any_of(entries_, [&](const Entry& e) { return e.is_for(name, port); });
}

bool SecretStore::limits_requests_to(std::string_view name, std::uint16_t port) const {
    return std::ranges::any_of(entries_, [&](const Entry& entry) {
        return std::ranges::any_of(entry.hosts, [&](const Rule& rule) {
            return rule.is_for_requests() && rule.covers_name(name) && rule.covers_port(port);
        });
    });
}

std::vector<std::string> SecretStore::insert(HttpHead& head, const Request& request) const {
    std::vector<std::string> used;
    // The response to TRACE repeats the request, and would reveal the secret.
    const auto is_trace = [](const std::string& method) { return text::upper(method) == "TRACE"; };
    if (std::ranges::any_of(request.methods, is_trace)) return used;
    const auto covers = [&](const Rule& rule) { return rule.covers(request); };
    for (const Entry& entry : entries_) {
        if (entry.value.empty() || std::ranges::none_of(entry.hosts, covers)) continue;
        const auto field = std::ranges::find(head.fields, text::lower(entry.header),
                                             [](const auto& f) { return text::lower(f.name); });
        if (field == head.fields.end()) continue;
        if (replace(field->value, entry.placeholder, entry.value) ||
            replace_in_basic(field->value, entry.placeholder, entry.value)) {
            used.push_back(entry.name);
        }
    }
    return used;
}

std::string basic_credentials(std::string_view login) {
    return "Basic " + recode(::EVP_EncodeBlock, login);
}

}  // namespace stockade::egress
