#include "runtime/sys/capabilities.hpp"

#include <sys/capability.h>
#include <sys/prctl.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {

std::optional<int> capability_number(std::string_view name) {
    // libcap would also take a number, or a name with more text after it.
    const std::string word = text::lower(name);
    const bool plain = word.starts_with("cap_") &&
                       word.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos;
    cap_value_t number = 0;
    if (!plain || ::cap_from_name(word.c_str(), &number) < 0) return std::nullopt;
    return number;
}

std::vector<std::string> capability_names(CapabilityMask mask) {
    std::vector<std::string> names;
    for (int number = 0; number < 64; ++number) {
        if ((mask & capability_bit(number)) == 0) continue;
        char* name = ::cap_to_name(number);
        if (name != nullptr && name[0] == 'c') names.push_back(text::upper(name));
        ::cap_free(name);
    }
    return names;
}

CapabilityMask kernel_capabilities() {
    const int count = ::cap_max_bits();
    return count >= 64 ? ~CapabilityMask{0} : capability_bit(count) - 1;
}

CapabilitySets current_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct data[2] = {};
    check(::capget(&header, data), "read the capabilities");
    const auto whole = [](CapabilityMask low, CapabilityMask high) { return low | high << 32; };
    return {.effective = whole(data[0].effective, data[1].effective),
            .permitted = whole(data[0].permitted, data[1].permitted),
            .inheritable = whole(data[0].inheritable, data[1].inheritable)};
}

void set_capabilities(const CapabilitySets& sets) {
    const auto half = [&](int shift) {
        return __user_cap_data_struct{static_cast<std::uint32_t>(sets.effective >> shift),
                                      static_cast<std::uint32_t>(sets.permitted >> shift),
                                      static_cast<std::uint32_t>(sets.inheritable >> shift)};
    };
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct data[2] = {half(0), half(32)};
    check(::capset(&header, data), "set the capabilities");
}

CapabilityMask current_bounding_set() {
    CapabilityMask mask = 0;
    for (int number = 0; number < ::cap_max_bits(); ++number) {
        if (check(::prctl(PR_CAPBSET_READ, number), "read the bounding set") == 1) {
            mask |= capability_bit(number);
        }
    }
    return mask;
}

}  // namespace stockade::sys
