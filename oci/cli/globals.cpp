#include "oci/cli/globals.hpp"

#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"root", 0, "DIR", "keep state here (default /run/stockade, or under $XDG_RUNTIME_DIR)"},
    {"log", 0, "FILE", "append log records here instead of to standard error"},
    {"log-format", 0, "FORMAT", "text (default) or json"},
    {"debug", 0, "", "log each step"},
    {"systemd-cgroup", 0, "", "make cgroups through systemd; cgroupsPath is SLICE:PREFIX:NAME"},
    {"cgroup-manager", 0, "NAME", "cgroupfs (default), systemd or disabled"},
    {"rootless", 0, "WHEN", "do without cgroups that we may not make: auto (default), true, false"},
    {"operator-config", 0, "FILE", "read the operator's floors and grants from here"},
    {"criu", 0, "FILE", "the criu program to use (default: the one on PATH)"},
    {"version", 'v', "", "print the version"},
};

oci::Settings::CgroupManager cgroup_manager(const Arguments& globals) {
    using enum oci::Settings::CgroupManager;
    if (!globals.has("cgroup-manager")) return globals.is_on("systemd-cgroup") ? systemd : cgroupfs;
    const std::string name = globals.choice("cgroup-manager", {"cgroupfs", "systemd", "disabled"});
    if (name == "disabled") return disabled;
    return name == "systemd" ? systemd : cgroupfs;
}

bool is_rootless(const Arguments& globals, bool host_root) {
    const std::string when = globals.value("rootless").value_or("");
    if (when.empty() || text::lower(when) == "auto") return !host_root;
    if (const auto truth = parse_truth(when)) return *truth;
    throw Error("--rootless: '{}' is not one of auto, true, false", when);
}

// Podman passes no --root and little environment, so this depends on XDG_RUNTIME_DIR alone.
std::string default_root(bool host_root) {
    const std::string runtime_dir = host_root ? "" : sys::environment("XDG_RUNTIME_DIR");
    return sys::join_path(runtime_dir.empty() ? "/run" : runtime_dir, "stockade");
}

}  // namespace

std::span<const Flag> global_flags() {
    return flags;
}

void configure_log(const Arguments& globals, bool runc_format) {
    log::Settings settings{.debug = globals.is_on("debug"), .defer_warnings = runc_format};
    if (globals.choice("log-format", {"text", "json"}) == "json") {
        settings.format = log::Format::json;
    } else if (runc_format) {
        settings.format = log::Format::text;
    }
    if (const std::string path = globals.value("log").value_or(""); !path.empty()) {
        settings.file = sys::open_at(FdRef::cwd(), path, O_WRONLY | O_CREAT | O_APPEND, 0644);
    }
    log::configure(std::move(settings));
}

oci::Settings read_settings(const Arguments& globals, const std::string& program) {
    const bool host_root = sys::is_host_root();
    std::string root = globals.value("root").value_or("");
    const bool root_is_default = root.empty();
    if (root_is_default) root = default_root(host_root);
    if (!root.starts_with('/')) root = sys::join_path(sys::real_path("."), root);
    return {.root = std::move(root),
            .root_is_default = root_is_default,
            .cgroup_manager = cgroup_manager(globals),
            .rootless = is_rootless(globals, host_root),
            .has_log_file = !globals.value("log").value_or("").empty(),
            .invoked_as = sys::base_name(program),
            .operator_config = globals.value("operator-config").value_or(""),
            .criu = globals.value("criu").value_or("")};
}

}  // namespace stockade::cli
