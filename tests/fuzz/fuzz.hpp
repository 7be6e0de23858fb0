#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "runtime/sys/error.hpp"

namespace stockade::fuzz {

// Gives the input to `parse`, which may refuse it with an Error. Any other exception is a finding.
template <class Parse>
int run(const std::uint8_t* data, size_t size, const Parse& parse) {
    try {
        parse(std::string_view(reinterpret_cast<const char*>(data), size));
    } catch (const Error& refusal) {
        if (*refusal.what() == '\0') std::abort();
    }
    return 0;
}

inline void require(bool property) {
    if (!property) std::abort();
}

}  // namespace stockade::fuzz
