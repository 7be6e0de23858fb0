// Landlock's system calls and rights. Debian 12's headers stop at ABI 2, so all are declared here.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::sys::landlock {

using Access = std::uint64_t;

inline constexpr Access execute = 1U << 0;
inline constexpr Access write_file = 1U << 1;
inline constexpr Access read_file = 1U << 2;
inline constexpr Access read_dir = 1U << 3;
inline constexpr Access remove_dir = 1U << 4;
inline constexpr Access remove_file = 1U << 5;
inline constexpr Access make_char = 1U << 6;
inline constexpr Access make_dir = 1U << 7;
inline constexpr Access make_reg = 1U << 8;
inline constexpr Access make_sock = 1U << 9;
inline constexpr Access make_fifo = 1U << 10;
inline constexpr Access make_block = 1U << 11;
inline constexpr Access make_sym = 1U << 12;
inline constexpr Access refer = 1U << 13;
inline constexpr Access truncate = 1U << 14;
inline constexpr Access ioctl_dev = 1U << 15;
inline constexpr Access resolve_unix = 1U << 16;
// The rights that a rule on anything but a directory may have.
inline constexpr Access file_access =
    execute | write_file | read_file | truncate | ioctl_dev | resolve_unix;

inline constexpr Access bind_tcp = 1U << 0;
inline constexpr Access connect_tcp = 1U << 1;
inline constexpr Access bind_udp = 1U << 2;
inline constexpr Access connect_send_udp = 1U << 3;

inline constexpr Access scope_abstract_socket = 1U << 0;
inline constexpr Access scope_signal = 1U << 1;

// Laid out as the kernel's landlock_ruleset_attr.
struct Rights {
    Access files = 0;
    Access ports = 0;
    Access scopes = 0;

    bool any() const { return (files | ports | scopes) != 0; }
    Rights within(const Rights& other) const {
        return {files & other.files, ports & other.ports, scopes & other.scopes};
    }
    Rights without(const Rights& other) const {
        return {files & ~other.files, ports & ~other.ports, scopes & ~other.scopes};
    }
};

struct Right {
    std::string_view name;  // As the JSON form spells it.
    Access Rights::* kind;
    Access bit;
    int abi;  // The first ABI version that has it.
    std::string_view linux_version;
};

inline constexpr int newest_abi = 11;
inline constexpr Right all_rights[] = {
    {"execute", &Rights::files, execute, 1, "5.13"},
    {"write_file", &Rights::files, write_file, 1, "5.13"},
    {"read_file", &Rights::files, read_file, 1, "5.13"},
    {"read_dir", &Rights::files, read_dir, 1, "5.13"},
    {"remove_dir", &Rights::files, remove_dir, 1, "5.13"},
    {"remove_file", &Rights::files, remove_file, 1, "5.13"},
    {"make_char", &Rights::files, make_char, 1, "5.13"},
    {"make_dir", &Rights::files, make_dir, 1, "5.13"},
    {"make_reg", &Rights::files, make_reg, 1, "5.13"},
    {"make_sock", &Rights::files, make_sock, 1, "5.13"},
    {"make_fifo", &Rights::files, make_fifo, 1, "5.13"},
    {"make_block", &Rights::files, make_block, 1, "5.13"},
    {"make_sym", &Rights::files, make_sym, 1, "5.13"},
    {"refer", &Rights::files, refer, 2, "5.19"},
    {"truncate", &Rights::files, truncate, 3, "6.2"},
    {"bind_tcp", &Rights::ports, bind_tcp, 4, "6.7"},
    {"connect_tcp", &Rights::ports, connect_tcp, 4, "6.7"},
    {"ioctl_dev", &Rights::files, ioctl_dev, 5, "6.10"},
    {"abstract_unix_socket", &Rights::scopes, scope_abstract_socket, 6, "6.12"},
    {"signal", &Rights::scopes, scope_signal, 6, "6.12"},
    {"resolve_unix", &Rights::files, resolve_unix, 9, "7.1"},
    {"bind_udp", &Rights::ports, bind_udp, 10, "7.2"},
    {"connect_send_udp", &Rights::ports, connect_send_udp, 10, "7.2"},
};

constexpr Rights rights_of(int abi) {
    Rights rights;
    for (const Right& right : all_rights) {
        if (right.abi <= abi) rights.*right.kind |= right.bit;
    }
    return rights;
}

// The running kernel's ABI, or 0 if it has no Landlock or has it switched off.
int kernel_abi();

// A ruleset that denies what it handles, except what its rules allow.
Fd create_ruleset(const Rights& handled);
// Errors call the file `name`.
void allow_beneath(FdRef ruleset, FdRef file, Access access, std::string_view name);
void allow_port(FdRef ruleset, std::uint16_t port, Access access);
// Confines the calling thread, which needs no_new_privs or CAP_SYS_ADMIN. `abi` is the kernel's.
void restrict_self(FdRef ruleset, int abi);

}  // namespace stockade::sys::landlock
