// The operator's config, with the policies in it.
#include "oci/extensions/policies.hpp"
#include "runtime/landlock/policy.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const auto config = oci::decode_config({"config.json", std::string(input)});
        if (const auto floor = config.floor("landlock")) landlock::parse_policy(*floor);
    });
}
