#include "oci/jail/environment.hpp"

#include <unistd.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci {
namespace {

// The locale's variables are named in full, since ssh users pass other things as LC_*.
constexpr std::string_view harmless_names[] = {
    "PATH",     "SHELL",       "USER",        "LOGNAME",    "TERM",    "COLORTERM",
    "NO_COLOR", "TZ",          "LANG",        "LANGUAGE",   "LC_ALL",  "LC_COLLATE",
    "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
};

std::string_view name_of(std::string_view entry) {
    return entry.substr(0, entry.find('='));
}

}  // namespace

Environment caller_environment() {
    Environment environment;
    for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
    return environment;
}

Environment harmless_variables(const Environment& caller) {
    Environment kept = caller;
    std::erase_if(kept, [](const std::string& entry) {
        return std::ranges::count(harmless_names, name_of(entry)) == 0;
    });
    return kept;
}

void set_variable(Environment& environment, std::string_view written, const Environment& caller) {
    const std::string_view name = name_of(written);
    if (name.empty()) throw Error("--env: expected NAME or NAME=VALUE, and the name is empty");
    std::erase_if(environment, [&](const std::string& entry) { return name_of(entry) == name; });
    if (name != written) {
        environment.emplace_back(written);
    } else if (const auto own = std::ranges::find(caller, name, name_of); own != caller.end()) {
        environment.push_back(*own);
    }
}

std::string expand_tilde(std::string path) {
    if (path != "~" && !path.starts_with("~/")) return path;
    const std::string home = sys::environment("HOME");
    if (home.empty()) throw Error("'{}' needs HOME to be set", path);
    return path.replace(0, 1, home);
}

void ensure_path(Environment& environment) {
    std::erase(environment, "PATH=");
    if (std::ranges::count(environment, "PATH", name_of) != 0) return;
    environment.emplace_back("PATH=/usr/local/bin:/usr/bin:/bin");
}

}  // namespace stockade::oci
