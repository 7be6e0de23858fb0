// CRI-O, whose runtime handlers Kubernetes picks by RuntimeClass.
#include "oci/reports/engines/config.hpp"
#include "oci/reports/engines/engine.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci::engines {
namespace {

constexpr const char* our_file = "/etc/crio/crio.conf.d/90-stockade.conf";
// Where the official packages put it, which is not on PATH.
constexpr const char* packaged_conmon = "/usr/libexec/crio/conmon";

// The settings below [crio.runtime]. CRI-O reads every file in its folder, whatever the name.
Config read_config() {
    Config all;
    all.read("/etc/crio/crio.conf");
    all.read_matching("/etc/crio/crio.conf.d/*");
    Config runtime;
    runtime.add_table(all, "crio.runtime.");
    return runtime;
}

std::string handler_setting(const Config& config, std::string_view handler, std::string_view key) {
    return config.value(fmt::format("runtimes.{}.{}", handler, key));
}

// A handler inherits no monitor, and CRI-O does not start if any handler's cannot be found.
std::string find_conmon(const Config& config) {
    for (const std::string& handler :
         {config.value("default_runtime"), std::string("crun"), std::string("runc")}) {
        // The type "pod" has another monitor, conmon-rs.
        if (handler_setting(config, handler, "runtime_type") == "pod") continue;
        std::string path = handler_setting(config, handler, "monitor_path");
        if (!path.empty() && can_run(path)) return path;
    }
    if (can_run(packaged_conmon)) return packaged_conmon;
    if (auto path = sys::find_program("conmon")) return *path;
    log::warn("found no conmon; CRI-O will not start unless monitor_path names one");
    return packaged_conmon;
}

std::string setup() {
    const std::string conmon = find_conmon(read_config());
    const auto handler = [&](std::string_view name, const std::string& program) {
        return fmt::format(
            "\n[crio.runtime.runtimes.{}]\nruntime_type = \"oci\"\nruntime_path = {}\n"
            "runtime_root = \"/run/stockade\"\nmonitor_path = {}\n",
            name, quoted(program), quoted(conmon));
    };
    return fmt::format("# Save as {}, and restart CRI-O.\n", our_file) +
           handler("stockade", sys::executable_path()) +
           handler("stockade-strict", link_for("strict")) + std::string(vm_runtime_class()) +
           handler("stockade-vm", link_for("vm"));
}

std::vector<Diagnosis> examine() {
    const Config config = read_config();
    Config handlers;
    handlers.add_table(config, "runtimes.");
    const std::vector<std::string> ours = handlers.tables_where(".runtime_path", is_our_program);
    for (const std::string& name : ours) {
        std::string monitor = config.value("conmon");  // An older setting, which overrides.
        if (monitor.empty()) monitor = handler_setting(config, name, "monitor_path");
        if (monitor.empty()) monitor = "conmon";
        if (!can_run(monitor)) {
            return {Diagnosis::broken(
                fmt::format("the handler '{}' has no monitor at '{}', so CRI-O does not start",
                            name, monitor),
                fmt::format("save the output of 'stockade setup cri-o' as {}", our_file))};
        }
        if (const auto fault = examine_handler(name, handler_setting(config, name, "runtime_path"),
                                               policy::OperatorConfig::Engine::cri_o)) {
            return {*fault};
        }
    }
    if (ours.empty()) return {};
    return {Diagnosis::ok("set up")};
}

}  // namespace

constexpr Engine cri_o{"cri-o", setup, examine};

}  // namespace stockade::oci::engines
