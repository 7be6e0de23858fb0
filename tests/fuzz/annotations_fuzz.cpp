// Annotations, one KEY=VALUE to a line, as far as the policies that they state.
#include "oci/extensions/policies.hpp"
#include "runtime/cgroup/variant.hpp"
#include "runtime/egress/policy.hpp"
#include "runtime/landlock/compile.hpp"
#include "runtime/snapshot/policy.hpp"
#include "runtime/sys/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

namespace {

constexpr const char* operator_config = R"({"engine": "containerd", "profiles": {"p":
    {"landlock": "rx:/usr", "egress": "example.test", "snapshot": "on"}}})";

void interpret(const oci::Policies& policies) {
    if (const auto written = policies.annotation("landlock")) {
        const landlock::Policy parsed = landlock::parse_policy(*written);
        for (const int abi : {11, 2}) landlock::compile(parsed, abi);
    }
    if (const auto written = policies.annotation("snapshot")) snapshot::read_policy(*written);
    if (const auto written = policies.annotation("egress")) {
        // This text is what the state keeps, and what the proxy is given.
        const std::string text = egress::Policy::parse(*written).text();
        fuzz::require(egress::Policy::from_text(text).text() == text);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        std::vector<std::pair<std::string, std::string>> annotations;
        for (const std::string_view line : text::words(input, "\n")) {
            const size_t equals = line.find('=');
            annotations.emplace_back(line.substr(0, equals), line.substr(equals + 1));
            if (line.starts_with("org.systemd.property."))
                cgroup::systemd::parse_variant(annotations.back().second);
        }
        interpret(
            oci::read_policies(annotations, oci::decode_config({"config.json", operator_config})));
    });
}
