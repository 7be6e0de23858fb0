#include "runtime/sys/landlock.hpp"

#include <sys/syscall.h>

#include "runtime/sys/error.hpp"

namespace stockade::sys::landlock {
namespace {

constexpr unsigned query_version = 1U << 0;
constexpr unsigned query_errata = 1U << 1;

constexpr int path_rule = 1;
constexpr int port_rule = 2;

struct [[gnu::packed]] PathBeneath {
    Access access;
    std::int32_t file;
};

struct NetPort {
    Access access;
    std::uint64_t port;
};

long query(unsigned question) {
    return ::syscall(SYS_landlock_create_ruleset, nullptr, size_t{0}, question);
}

}  // namespace

int kernel_abi() {
    const long abi = query(query_version);
    if (abi < 0) return 0;
    // Before this erratum was fixed, the signal scope blocked signals between a program's threads.
    constexpr int first_with_scopes = 6;
    constexpr long signal_scope_mended = 0x2;
    if (abi == first_with_scopes) {
        const long mended = query(query_errata);
        if (mended < 0 || (mended & signal_scope_mended) == 0) return first_with_scopes - 1;
    }
    return static_cast<int>(abi);
}

Fd create_ruleset(const Rights& handled) {
    const long ruleset = ::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0U);
    return Fd(static_cast<int>(check(ruleset, "create a Landlock ruleset")));
}

void allow_beneath(FdRef ruleset, FdRef file, Access access, std::string_view name) {
    const PathBeneath rule{access, file.get()};
    check(::syscall(SYS_landlock_add_rule, ruleset.get(), path_rule, &rule, 0U),
          "add a Landlock rule for '{}'", name);
}

void allow_port(FdRef ruleset, std::uint16_t port, Access access) {
    const NetPort rule{access, port};
    // A kernel without TCP/IP has no port to allow.
    if (::syscall(SYS_landlock_add_rule, ruleset.get(), port_rule, &rule, 0U) < 0 &&
        errno != EAFNOSUPPORT) {
        throw SysError(errno, "add a Landlock rule for port {}", port);
    }
}

void restrict_self(FdRef ruleset, int abi) {
    // By default the audit log omits denials after execve, and those are the ones that matter.
    constexpr int first_with_audit = 7;
    constexpr unsigned log_after_exec = 1U << 1;
    const unsigned flags = abi >= first_with_audit ? log_after_exec : 0;
    if (::syscall(SYS_landlock_restrict_self, ruleset.get(), flags) == 0) return;
    if (errno == E2BIG) throw Error("the kernel's limit of 16 nested Landlock policies is reached");
    throw SysError(errno, "enforce the Landlock ruleset");
}

}  // namespace stockade::sys::landlock
