#include "runtime/seccomp/syscalls.hpp"

#include <seccomp.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <string_view>

namespace stockade::seccomp {
namespace {

// Since Linux 5.1 a new call has the same number everywhere, counted from the ABI's first.
constexpr int pidfd_open_number = 434;
constexpr std::uint32_t first_recent_number = 451;
constexpr auto recent_names = std::to_array<std::string_view>({
    "cachestat",         "fchmodat2",         "map_shadow_stack", "futex_wake",
    "futex_wait",        "futex_requeue",     "statmount",        "listmount",
    "lsm_get_self_attr", "lsm_set_self_attr", "lsm_list_modules", "mseal",
    "setxattrat",        "getxattrat",        "listxattrat",      "removexattrat",
    "open_tree_attr",    "file_getattr",      "file_setattr",     "listns",
    "rseq_slice_yield",
});

std::optional<std::uint32_t> recent_number(std::string_view name) {
    for (std::uint32_t index = 0; index < recent_names.size(); ++index) {
        if (recent_names[index] == name) return first_recent_number + index;
    }
    return std::nullopt;
}

// libseccomp returns pseudo numbers for the calls that 32-bit x86 also reaches through socketcall
// and ipc. These are their real numbers.
constexpr std::pair<std::string_view, std::uint32_t> x86_direct_numbers[] = {
    {"recvmmsg", 337},   {"sendmmsg", 345},   {"socket", 359},      {"socketpair", 360},
    {"bind", 361},       {"connect", 362},    {"listen", 363},      {"accept4", 364},
    {"getsockopt", 365}, {"setsockopt", 366}, {"getsockname", 367}, {"getpeername", 368},
    {"sendto", 369},     {"sendmsg", 370},    {"recvfrom", 371},    {"recvmsg", 372},
    {"shutdown", 373},   {"semget", 393},     {"semctl", 394},      {"shmget", 395},
    {"shmctl", 396},     {"shmat", 397},      {"shmdt", 398},       {"msgget", 399},
    {"msgsnd", 400},     {"msgrcv", 401},     {"msgctl", 402},
};

}  // namespace

Abi Abi::of(std::uint32_t token) {
    constexpr std::uint32_t x32_bit = 0x40000000;
    return {
        .token = token,
        .audit = token == SCMP_ARCH_X32 ? AUDIT_ARCH_X86_64 : token,
        .first = static_cast<std::uint32_t>(seccomp_syscall_resolve_name_arch(token, "pidfd_open") -
                                            pidfd_open_number),
        .last = token == SCMP_ARCH_X86_64 ? x32_bit - 1 : std::numeric_limits<std::uint32_t>::max(),
        .wide = (token & __AUDIT_ARCH_64BIT) != 0,
    };
}

Abi Abi::native() {
    return of(seccomp_arch_native());
}

std::optional<std::uint32_t> Abi::number_of(const std::string& name) const {
    const int number = seccomp_syscall_resolve_name_arch(token, name.c_str());
    if (number >= 0) return number;
    if (token == SCMP_ARCH_X86) {
        for (const auto& [direct_name, direct] : x86_direct_numbers) {
            if (direct_name == name) return direct;
        }
    }
    const auto recent = number == __NR_SCMP_ERROR ? recent_number(name) : std::nullopt;
    return recent ? std::optional(first + *recent) : std::nullopt;
}

std::string Abi::name_of(std::uint32_t number) const {
    if (char* known = seccomp_syscall_resolve_num_arch(token, static_cast<int>(number))) {
        std::string name = known;
        std::free(known);
        return name;
    }
    const std::uint32_t index = number - first - first_recent_number;
    return index < recent_names.size() ? std::string(recent_names[index]) : std::to_string(number);
}

std::vector<std::string_view> multiplexed_calls() {
    // These have no number of their own there.
    std::vector<std::string_view> names{"accept", "send", "recv", "semop", "semtimedop"};
    for (const auto& [name, number] : x86_direct_numbers) names.push_back(name);
    names.insert(names.end(), {"socketcall", "ipc"});
    return names;
}

bool libseccomp_knows(const std::string& name) {
    return seccomp_syscall_resolve_name(name.c_str()) != __NR_SCMP_ERROR;
}

bool is_syscall(const std::string& name) {
    return libseccomp_knows(name) || recent_number(name);
}

}  // namespace stockade::seccomp
