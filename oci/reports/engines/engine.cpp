#include "oci/reports/engines/engine.hpp"

#include <unistd.h>

#include "oci/extensions/policies.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci::engines {

std::string quoted(const std::string& text) {
    return json::Writer().value(text).text();
}

std::string link_for(const std::string& name) {
    return sys::join_path(sys::parent_of(sys::executable_path()), "stockade." + name);
}

std::string_view vm_runtime_class() {
    return R"(
# The handler stockade-vm reads /etc/stockade/vm.json. The pod's cgroup must have room for the VM,
# so its RuntimeClass declares an overhead:
#   apiVersion: node.k8s.io/v1
#   kind: RuntimeClass
#   metadata: {name: stockade-vm}
#   handler: stockade-vm
#   overhead: {podFixed: {cpu: 100m, memory: 256Mi}}
)";
}

bool is_our_program(const std::string& path) {
    const std::string name = sys::base_name(path);
    return name == "stockade" || name.starts_with("stockade.");
}

bool can_run(const std::string& program) {
    if (program.find('/') == std::string::npos) return sys::find_program(program).has_value();
    return ::access(program.c_str(), X_OK) == 0;
}

std::optional<policy::OperatorConfig> operator_config_of(const std::string& program) {
    try {
        return decode_config(policy::read_operator_file("", sys::base_name(program)));
    } catch (const Error&) {
        return std::nullopt;  // `doctor` under that name, and every `create`, give the cause.
    }
}

std::optional<Diagnosis> examine_handler(std::string_view handler, const std::string& program,
                                         policy::OperatorConfig::Engine engine) {
    using Named = policy::OperatorConfig::Engine;
    if (!can_run(program)) {
        return Diagnosis::broken(
            fmt::format("the handler '{}' runs '{}', which is not there", handler, program),
            "replace the handler with what 'stockade setup' prints");
    }
    // An engine protects only its own keys, so a pod could write the other engine's.
    const auto config = operator_config_of(program);
    if (config && config->engine != Named::none && config->engine != engine) {
        return Diagnosis::broken(
            fmt::format("the handler '{}' reads an operator config for another engine, so its pods "
                        "are not told apart by namespace",
                        handler),
            fmt::format(R"(set "engine": "{}" in {})",
                        engine == Named::cri_o ? "cri-o" : "containerd", config->path));
    }
    return std::nullopt;
}

Diagnosis examine_build(const std::string& program) {
    const auto config = operator_config_of(program);
    if (!config) {
        return Diagnosis::missing("its steps fail, since their operator config cannot be read",
                                  fmt::format("run '{} doctor'", program));
    }
    if (!config->floors.empty()) return Diagnosis::ok("its steps get the floor in " + config->path);
    return Diagnosis::missing("its steps get no annotations, and there is no floor to confine them",
                              "set a floor in " + config->path);
}

}  // namespace stockade::oci::engines
