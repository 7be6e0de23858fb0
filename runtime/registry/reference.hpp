// Names of manifests in a registry, as in "registry.example.com/team/deps:1".
#pragma once

#include <string>
#include <string_view>

namespace stockade::registry {

struct Reference {
    // Throws the cause. The registry must be named, since no default would be safe to push to.
    static Reference parse(std::string_view text);

    // "HOST/REPOSITORY"
    std::string name() const { return host + "/" + repository; }
    std::string text() const;

    std::string host;  // In lower case, with its port if it has one.
    std::string repository;
    std::string tag;     // "latest" if neither this nor the digest was given.
    std::string digest;  // It takes precedence over the tag.
};

// A snapshot's name or id has no slash, and a reference always has one.
inline bool is_reference(std::string_view text) {
    return text.find('/') != std::string_view::npos;
}

// Whether `text` is "sha256:" and 64 hexadecimal digits.
bool is_digest(std::string_view text);

// Whether `text` is a name or an address, with an optional port.
bool is_host(std::string_view text);

// "docker.io" for Docker Hub's other names, and otherwise `host`.
std::string usual_host(const std::string& host);

}  // namespace stockade::registry
