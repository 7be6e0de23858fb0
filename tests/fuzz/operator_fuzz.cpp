// The operator's config, with the policies in it.
#include "runtime/landlock/policy.hpp"
#include "runtime/policy/operator_config.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const auto config = policy::decode_operator_config({"config.json", std::string(input)});
        if (config.floor.landlock) landlock::parse_policy(*config.floor.landlock);
    });
}
