// The file of `update --resources`, as far as the values for each cgroup driver.
#include "bundle/spec/decode.hpp"
#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/cgroup/unit_properties.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const cgroup::Resources resources = bundle::decode_resources(input, "resources.json");
        cgroup::device_policy(resources.devices);
        cgroup::systemd::device_properties(resources.devices);
        const bool v2 = !resources.unified.empty() || input.size() % 2 == 0;
        for (const auto& each :
             v2 ? cgroup::v2_settings(resources) : cgroup::v1_settings(resources)) {
            fuzz::require(each.file.find('/') == std::string::npos && each.file != "..");
        }
        cgroup::systemd::limit_properties(resources, v2);
    });
}
