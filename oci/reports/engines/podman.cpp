// Podman and Buildah, which both read containers.conf.
#include <algorithm>

#include "oci/reports/engines/config.hpp"
#include "oci/reports/engines/engine.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci::engines {
namespace {

std::string setup() {
    return fmt::format(
        R"(# Save as /etc/containers/containers.conf.d/stockade.conf, or under ~/.config for one user.
# `podman build --annotation` confines nothing: it only labels the image. To confine a build, set
# a floor in /etc/stockade/strict.json and use `podman --runtime stockade-strict build`.
[engine]
# Without this line, pass --runtime stockade: other runtimes ignore the io.stockade annotations.
runtime = "stockade"
# These replace Podman's own lists. Outside the first, a failed exec loses its error.
runtime_supports_json = [
  "stockade", "stockade-strict", "crun", "runc", "kata", "runsc", "krun", "youki"]
runtime_supports_nocgroup = ["stockade", "stockade-strict", "crun", "krun"]

[engine.runtimes]
stockade = [{}]
stockade-strict = [{}]
)",
        quoted(sys::executable_path()), quoted(link_for("strict")));
}

Config read_config() {
    Config config;
    const auto read_with_drop_ins = [&](const std::string& path) {
        config.read(path);
        config.read_matching(path + ".d/*.conf");
    };
    if (const std::string only = sys::environment("CONTAINERS_CONF"); !only.empty()) {
        config.read(only);
    } else {
        config.read("/usr/share/containers/containers.conf");
        read_with_drop_ins("/etc/containers/containers.conf");
        if (!sys::is_host_root()) {
            std::string home = sys::environment("XDG_CONFIG_HOME");
            if (home.empty()) home = sys::join_path(sys::environment("HOME"), ".config");
            read_with_drop_ins(sys::join_path(home, "containers/containers.conf"));
        }
    }
    config.read(sys::environment("CONTAINERS_CONF_OVERRIDE"));
    return config;
}

std::vector<Diagnosis> examine() {
    constexpr const char* cure =
        "save the output of 'stockade setup podman' as "
        "/etc/containers/containers.conf.d/stockade.conf";
    const Config config = read_config();
    const std::string table = "engine.runtimes.";
    const std::string usual = config.value("engine.runtime");
    std::vector<std::string> names;
    if (is_our_program(usual)) names.push_back(sys::base_name(usual));
    for (const auto& [key, values] : config.settings()) {
        if (key.starts_with(table) && std::ranges::any_of(values, is_our_program)) {
            names.push_back(key.substr(table.size()));
        }
    }
    if (names.empty()) {
        if (!sys::find_program("podman")) return {};
        return {Diagnosis::missing("it uses another runtime, which ignores our annotations", cure)};
    }
    for (const std::string& name : names) {
        if (!config.has("engine.runtime_supports_json", name)) {
            return {Diagnosis::broken(
                fmt::format("runtime_supports_json lacks '{}', so a failed exec loses its error",
                            name),
                cure)};
        }
        const std::vector<std::string> paths = config.values(table + name);
        if (!paths.empty() && std::ranges::none_of(paths, can_run)) {
            return {Diagnosis::broken(
                fmt::format("it runs '{}', which is not there", paths.front()), cure)};
        }
    }
    if (std::ranges::count(names, sys::base_name(usual)) == 0) {
        return {Diagnosis::ok("set up, but annotations are ignored without --runtime " +
                              names.front())};
    }
    const std::string program = config.value(table + usual);
    Diagnosis build = examine_build(program.empty() ? usual : program);
    build.name = "podman-build";
    return {Diagnosis::ok("set up"), build};
}

}  // namespace

constexpr Engine podman{"podman", setup, examine};

}  // namespace stockade::oci::engines
