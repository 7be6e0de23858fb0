// The config that a jailed program gets from its parent. It must survive being passed on.
#include <stockade/jail.hpp>

#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const std::string passed_on = JailConfig::from_json(std::string(input)).to_json();
        fuzz::require(JailConfig::from_json(passed_on).to_json() == passed_on);
    });
}
