#include "runtime/registry/reference.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

constexpr size_t longest_name = 255;
constexpr size_t longest_tag = 128;

bool is_alphanumeric(char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
}

// Whether `word` is not empty, and has only lower-case letters, digits and `others`.
bool consists_of(std::string_view word, std::string_view others) {
    return !word.empty() && std::ranges::all_of(word, [&](char c) {
        return is_alphanumeric(c) || others.find(c) != std::string_view::npos;
    });
}

// Each part starts and ends with a letter or digit. So none is "." or "..", and the whole is safe
// in a URL, in a path and in a comparison of prefixes.
bool has_plain_parts(std::string_view name, char separator, std::string_view inner) {
    return std::ranges::all_of(text::split(name, separator), [&](std::string_view part) {
        return consists_of(part, inner) && is_alphanumeric(part.front()) &&
               is_alphanumeric(part.back());
    });
}

bool is_tag(std::string_view tag) {
    return tag.size() <= longest_tag && consists_of(text::lower(tag), "._-") && tag[0] != '.' &&
           tag[0] != '-';
}

// Removes the last `separator` and what follows it from `text`, and returns the latter.
std::optional<std::string_view> cut_suffix(std::string_view& text, char separator) {
    const size_t place = text.rfind(separator);
    if (place == std::string_view::npos) return std::nullopt;
    const std::string_view suffix = text.substr(place + 1);
    text = text.substr(0, place);
    return suffix;
}

}  // namespace

bool is_digest(std::string_view text) {
    constexpr std::string_view prefix = "sha256:";
    constexpr size_t digits = 64;
    return text.starts_with(prefix) && text.size() == prefix.size() + digits &&
           text.find_first_not_of("0123456789abcdef", prefix.size()) == std::string_view::npos;
}

bool is_host(std::string_view text) {
    if (!text.ends_with(']')) {
        const auto port = cut_suffix(text, ':');
        if (port && !text::to_integer<std::uint16_t>(*port)) return false;
    }
    if (text.starts_with('[') && text.ends_with(']')) {
        const std::string_view address = text.substr(1, text.size() - 2);
        return consists_of(address, ":.") && address.find(':') != std::string_view::npos;
    }
    if (text.ends_with('.')) text.remove_suffix(1);  // DNS allows a final dot.
    return has_plain_parts(text, '.', "-");
}

std::string usual_host(const std::string& host) {
    return host == "index.docker.io" || host == "registry-1.docker.io" ? "docker.io" : host;
}

Reference Reference::parse(std::string_view text) {
    const size_t slash = text.find('/');
    Reference reference{.host = text::lower(text.substr(0, slash))};
    const bool has_host =
        reference.host == "localhost" || reference.host.find_first_of(".:") != std::string::npos;
    if (text.find("://") != std::string_view::npos)
        throw Error("a reference has no scheme; start it with the registry");
    if (slash == std::string_view::npos || !has_host) {
        throw Error(
            "name the registry too, as in registry.example.com/team/name:tag or "
            "docker.io/library/debian:12");
    }
    if (!is_host(reference.host)) throw Error("the registry is not HOST or HOST:PORT");
    reference.host = usual_host(reference.host);

    std::string_view path = text.substr(slash + 1);
    if (const auto digest = cut_suffix(path, '@')) {
        if (!is_digest(*digest)) throw Error("a digest is 'sha256:' and 64 of 0-9 and a-f");
        reference.digest = *digest;
    }
    if (const auto tag = cut_suffix(path, ':')) {
        if (!is_tag(*tag))
            throw Error("a tag is 1 to 128 letters, digits and '_.-', with no '.' or '-' first");
        reference.tag = *tag;
    }
    if (!has_plain_parts(path, '/', "._-") || slash + 1 + path.size() > longest_name) {
        throw Error(
            "a repository is at most 255 characters, in parts of a-z, 0-9 and '._-' that start and "
            "end with a letter or digit");
    }
    // Docker Hub keeps its official images under this prefix, which users leave out.
    const bool is_official = reference.host == "docker.io" && path.find('/') == path.npos;
    reference.repository = fmt::format("{}{}", is_official ? "library/" : "", path);
    if (reference.tag.empty() && reference.digest.empty()) reference.tag = "latest";
    return reference;
}

std::string Reference::text() const {
    return name() + (tag.empty() ? "" : ":" + tag) + (digest.empty() ? "" : "@" + digest);
}

}  // namespace stockade::registry
