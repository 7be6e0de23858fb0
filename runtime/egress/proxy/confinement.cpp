#include "runtime/egress/proxy/confinement.hpp"

#include <linux/capability.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include <csignal>
#include <cstring>

#include "runtime/jail/enter.hpp"
#include "runtime/seccomp/builtin.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/landlock.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr uid_t nobody = 65534;

constexpr std::string_view allowed_calls =
    "brk futex getpid getrandom gettid madvise mremap munmap sysinfo tgkill "
    "clock_gettime gettimeofday time restart_syscall rt_sigprocmask rt_sigreturn signalfd4 "
    "exit exit_group getcwd landlock_restrict_self "
    "epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 timerfd_create timerfd_settime "
    "close fcntl fstat ftruncate lseek newfstatat pipe2 read splice write writev "
    "accept4 bind connect getsockname getsockopt recvfrom recvmsg sendmsg sendto setsockopt "
    "shutdown";

seccomp::Filter proxy_filter() {
    seccomp::Profile profile{.default_action = seccomp::Action::error};
    const auto allow = [&](std::string_view names, std::vector<seccomp::Condition> args) {
        const auto words = text::words(names);
        profile.syscalls.push_back(
            {.names = {words.begin(), words.end()}, .args = std::move(args)});
    };
    const auto bits = [](unsigned index, std::uint64_t value, std::uint64_t mask = 0xffffffff) {
        return seccomp::Condition{index, seccomp::Operator::masked_equal, mask, value};
    };
    allow(allowed_calls, {});
    allow("sigaltstack", {bits(0, 0, UINT64_MAX)});  // Only to ask, as ASan does at each throw.
    allow("mmap mprotect", {bits(2, 0, PROT_EXEC)});
    allow("ioctl", {bits(1, FIONBIO)});
    allow("prctl", {bits(0, PR_SET_DUMPABLE), bits(1, 0)});
    allow("prctl", {bits(0, PR_SET_PDEATHSIG), bits(1, SIGKILL)});
    allow("prlimit64", {bits(0, 0)});
    // The capability would also allow raw and packet sockets.
    constexpr std::uint64_t type_mask = 0xf;
    for (const int family : {AF_INET, AF_INET6}) {
        for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
            allow("socket", {bits(0, family), bits(1, type, type_mask)});
        }
    }
    allow("socket", {bits(0, AF_NETLINK), bits(2, NETLINK_ROUTE)});
    return {.name = "egress proxy", .program = seccomp::assemble(profile)};
}

int marking_capability() {
    utsname kernel{};
    ::uname(&kernel);
    return ::strverscmp(kernel.release, "5.17") >= 0 ? CAP_NET_RAW : CAP_NET_ADMIN;
}

}  // namespace

void confine(bool dials_from_host) {
    const sys::CapabilityMask kept =
        dials_from_host ? 0 : sys::capability_bit(marking_capability());
    jail::Plan plan{.namespaces = {.create = CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS},
                    .root = jail::Root{.read_only = true},
                    .no_new_privs = true,
                    .capabilities = {.bounding = kept, .effective = kept, .permitted = kept},
                    .filters = {proxy_filter()}};
    if (sys::is_host_root()) plan.user = {nobody, nobody};
    // With an empty root this is a second line of defence, so a kernel without it will do.
    namespace landlock = sys::landlock;
    const int abi = landlock::kernel_abi();
    const Fd no_files =
        abi > 0 ? landlock::create_ruleset({.files = landlock::rights_of(abi).files}) : Fd();

    for (const jail::Report::Entry& entry : jail::enter(plan).layers) {
        if (entry.outcome == jail::Report::Outcome::failed) {
            throw Error("jail itself: {}: {}", entry.layer, entry.reason);
        }
    }
    if (no_files) landlock::restrict_self(no_files, abi);
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "hide the proxy's memory");
    // This comes last, since a change of user clears it.
    sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "exit with the monitor");
}

}  // namespace stockade::egress
