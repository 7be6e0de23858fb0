// One container engine, as `setup` and `doctor` know it, and what their code shares.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "oci/diagnosis.hpp"
#include "runtime/policy/operator_config.hpp"

namespace stockade::oci::engines {

struct Engine {
    const char* name;
    std::string (*setup)();
    // No rows if the engine does not use us. A row without a name gets the engine's.
    std::vector<Diagnosis> (*examine)();
};

extern const Engine podman, containerd, docker, buildkit, cri_o;

// A string in JSON's syntax, which is also TOML's and systemd's.
std::string quoted(const std::string& text);
// The link beside this program under whose name it reads the operator config NAME.json.
std::string link_for(const std::string& name);
// Comment lines with the RuntimeClass of stockade-vm, whose pods need the overhead that it sets.
std::string_view vm_runtime_class();
bool is_our_program(const std::string& path);
// `program` is a path, or a name to look for in PATH.
bool can_run(const std::string& program);

// The operator config that `program` reads. Nothing if it would refuse to create containers.
std::optional<policy::OperatorConfig> operator_config_of(const std::string& program);

// What is wrong with a Kubernetes handler of `engine` that runs `program`, if anything is.
std::optional<Diagnosis> examine_handler(std::string_view handler, const std::string& program,
                                         policy::OperatorConfig::Engine engine);

// Whether the steps of an image build are confined when `program` runs them.
Diagnosis examine_build(const std::string& program);

}  // namespace stockade::oci::engines
