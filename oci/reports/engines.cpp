#include "oci/reports/engines.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "oci/reports/engine_config.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using enum Diagnosis::State;

constexpr const char* containerd_file = "/etc/containerd/config.toml";

// A string in JSON's syntax, which is TOML's too.
std::string quoted(const std::string& text) {
    return json::Writer().value(text).text();
}

std::string strict_link() {
    return sys::join_path(sys::parent_of(sys::executable_path()), "stockade.strict");
}

std::string podman_setup() {
    return fmt::format(
        R"(# Save as /etc/containers/containers.conf.d/stockade.conf, or under ~/.config for one user.
[engine]
# Without this line, pass --runtime stockade: other runtimes ignore the io.stockade annotations.
runtime = "stockade"
# These replace Podman's own lists. Outside the first, a failed exec loses its error.
runtime_supports_json = ["stockade", "crun", "runc", "kata", "runsc", "krun", "youki"]
runtime_supports_nocgroup = ["stockade", "crun", "krun"]

[engine.runtimes]
stockade = [{}]
)",
        quoted(sys::executable_path()));
}

std::string containerd_setup() {
    EngineConfig present;
    present.read(containerd_file);
    const std::string_view runtimes =
        present.has("version", "3")
            ? R"(plugins."io.containerd.cri.v1.runtime".containerd.runtimes)"
            : R"(plugins."io.containerd.grpc.v1.cri".containerd.runtimes)";
    const bool has_runc = !present.find("runtimes.runc.runtime_type").empty();
    const bool systemd = has_runc ? present.has("runtimes.runc.options.SystemdCgroup", "true")
                                  : ::access("/run/systemd/system", F_OK) == 0;

    std::string setup = fmt::format(
        "# Append to {}, which needs `version = 2` or 3, and restart containerd.\n"
        "# SystemdCgroup must agree with the kubelet's cgroupDriver.\n"
        "# ctr reads none of this. There, use: ctr run --runc-binary {}\n",
        containerd_file, quoted(sys::executable_path()));
    if (present.settings().empty()) setup += "version = 2\n";
    const auto add_handler = [&](std::string_view name, std::string_view lines,
                                 std::string_view options) {
        setup += fmt::format(
            "\n[{0}.{1}]\nruntime_type = \"io.containerd.runc.v2\"\n{2}"
            "[{0}.{1}.options]\n{3}SystemdCgroup = {4}\n",
            runtimes, name, lines, options, systemd);
    };
    const auto add_ours = [&](std::string_view name, const std::string& program) {
        add_handler(
            name,
            "# Without this, pods run as if they had no annotations.\n"
            "pod_annotations = [\"io.stockade.*\"]\n",
            fmt::format("BinaryName = {}\nRoot = \"/run/containerd/stockade\"\n", quoted(program)));
    };
    // Naming any handler removes containerd's built-in one.
    if (!has_runc) add_handler("runc", "", "");
    add_ours("stockade", sys::executable_path());
    add_ours("stockade-strict", strict_link());
    return setup;
}

std::string docker_setup() {
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("default-runtime", "stockade");
        out.key("runtimes").object([&] {
            out.key("stockade").object([&] { out.field("path", sys::executable_path()); });
            out.key("stockade-strict").object([&] { out.field("path", strict_link()); });
        });
    });
    return out.line();
}

std::string cri_o_setup() {
    const auto handler = [](std::string_view name, const std::string& program) {
        return fmt::format(
            "\n[crio.runtime.runtimes.{}]\nruntime_type = \"oci\"\nruntime_path = {}\n"
            "runtime_root = \"/run/stockade\"\n",
            name, quoted(program));
    };
    return "# Save as /etc/crio/crio.conf.d/90-stockade.conf, and restart CRI-O.\n" +
           handler("stockade", sys::executable_path()) + handler("stockade-strict", strict_link());
}

bool is_our_program(const std::string& path) {
    const std::string name = sys::base_name(path);
    return name == "stockade" || name.starts_with("stockade.");
}

EngineConfig read_podman_config() {
    EngineConfig config;
    if (const std::string only = sys::environment("CONTAINERS_CONF"); !only.empty()) {
        config.read(only);
    } else {
        config.read("/usr/share/containers/containers.conf");
        config.read_with_drop_ins("/etc/containers/containers.conf");
        if (!sys::is_host_root()) {
            std::string home = sys::environment("XDG_CONFIG_HOME");
            if (home.empty()) home = sys::join_path(sys::environment("HOME"), ".config");
            config.read_with_drop_ins(sys::join_path(home, "containers/containers.conf"));
        }
    }
    return config;
}

void examine_podman(std::vector<Diagnosis>& findings) {
    const auto report = [&](Diagnosis::State state, std::string detail) {
        constexpr const char* cure =
            "save the output of 'stockade setup podman' as "
            "/etc/containers/containers.conf.d/stockade.conf";
        findings.push_back({"podman", state, std::move(detail), state == ok ? "" : cure});
    };
    const EngineConfig config = read_podman_config();
    const std::string table = "engine.runtimes.";
    std::vector<std::string> names;
    for (const auto& [key, values] : config.settings()) {
        if (std::ranges::none_of(values, is_our_program)) continue;
        if (key.starts_with(table)) names.push_back(key.substr(table.size()));
        if (key == "engine.runtime") names.push_back(sys::base_name(values.front()));
    }
    if (names.empty()) {
        if (!sys::find_program("podman")) return;
        return report(missing, "it uses another runtime, which ignores our annotations");
    }
    const auto exists = [](const std::string& path) { return ::access(path.c_str(), X_OK) == 0; };
    for (const std::string& name : names) {
        if (!config.has("engine.runtime_supports_json", name)) {
            return report(
                broken,
                fmt::format("runtime_supports_json lacks '{}', so a failed exec loses its error",
                            name));
        }
        const std::vector<std::string> paths = config.find(table + name);
        if (!paths.empty() && std::ranges::none_of(paths, exists)) {
            return report(broken, fmt::format("it runs '{}', which is not there", paths.front()));
        }
    }
    const std::vector<std::string> usual = config.find("engine.runtime");
    if (!usual.empty() && std::ranges::count(names, sys::base_name(usual.front())) != 0) {
        return report(ok, "set up");
    }
    report(ok, "set up, but annotations are ignored without --runtime " + names.front());
}

void examine_containerd(std::vector<Diagnosis>& findings) {
    EngineConfig config;
    config.read(containerd_file);
    constexpr std::string_view binary = ".options.BinaryName";
    const auto passes_ours = [](const std::string& pattern) {
        return ::fnmatch(pattern.c_str(), "io.stockade.egress", 0) == 0 &&
               ::fnmatch(pattern.c_str(), "io.stockade.landlock.name", 0) == 0;
    };
    bool names_us = false;
    for (const auto& [key, values] : config.settings()) {
        if (!key.ends_with(binary) || std::ranges::none_of(values, is_our_program)) continue;
        names_us = true;
        const std::string handler = key.substr(0, key.size() - binary.size());
        if (std::ranges::any_of(config.find(handler + ".pod_annotations"), passes_ours)) continue;
        return findings.push_back(
            {"containerd", broken,
             fmt::format("the handler '{}' drops our annotations, so its pods run without them",
                         handler.substr(handler.rfind('.') + 1)),
             fmt::format(R"(add pod_annotations = ["io.stockade.*"] to it in {})",
                         containerd_file)});
    }
    if (names_us) findings.push_back({"containerd", ok, "set up"});
}

}  // namespace

std::string engine_setup(std::string_view engine) {
    if (engine == "podman") return podman_setup();
    if (engine == "containerd") return containerd_setup();
    if (engine == "docker") return docker_setup();
    if (engine == "cri-o") return cri_o_setup();
    throw Error("unknown engine '{}'{}; it is one of {}", text::printable(engine),
                text::suggestion(engine, engine_names), text::join(engine_names, ", "));
}

std::vector<Diagnosis> examine_engines() {
    std::vector<Diagnosis> findings;
    examine_podman(findings);
    examine_containerd(findings);
    return findings;
}

}  // namespace stockade::oci
