#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::sys {

// Bit N stands for capability N.
using CapabilityMask = std::uint64_t;

constexpr CapabilityMask capability_bit(int number) {
    return CapabilityMask{1} << number;
}

struct CapabilitySets {
    CapabilityMask bounding = 0;
    CapabilityMask effective = 0;
    CapabilityMask permitted = 0;
    CapabilityMask inheritable = 0;
    CapabilityMask ambient = 0;
};

// The number of a name such as "CAP_CHOWN", in any letter case.
std::optional<int> capability_number(std::string_view name);
// The names, in capitals, of the bits that have one.
std::vector<std::string> capability_names(CapabilityMask mask);
// Every capability that the running kernel knows.
CapabilityMask kernel_capabilities();

// The calling thread's effective, permitted and inheritable sets.
CapabilitySets current_capabilities();
void set_capabilities(const CapabilitySets& sets);
CapabilityMask current_bounding_set();

}  // namespace stockade::sys
