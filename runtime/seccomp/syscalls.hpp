// System call names and numbers, with those that are newer than the libseccomp we are built with.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::seccomp {

// One calling convention. Only x32 shares its audit number, with x86_64.
struct Abi {
    std::uint32_t token = 0;  // libseccomp's
    std::uint32_t audit = 0;  // What the kernel puts in seccomp_data::arch.
    std::uint32_t first = 0;  // The range of its numbers.
    std::uint32_t last = 0;
    bool wide = false;  // Arguments have 64 bits.

    // `token` must be one that libseccomp knows.
    static Abi of(std::uint32_t token);
    static Abi native();

    // Empty if there is no such call in this convention.
    std::optional<std::uint32_t> number_of(const std::string& name) const;
    // The number in digits, if it has no name.
    std::string name_of(std::uint32_t number) const;
};

// socketcall, ipc, and the calls that 32-bit x86 also reaches through those two.
std::vector<std::string_view> multiplexed_calls();

bool libseccomp_knows(const std::string& name);
// Whether any architecture has a call of this name.
bool is_syscall(const std::string& name);

}  // namespace stockade::seccomp
