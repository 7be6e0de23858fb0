#include "runtime/landlock/watch/syscalls.hpp"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "runtime/landlock/filters.hpp"
#include "runtime/seccomp/bpf.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/thread.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Action = WatchedCall::Action;
constexpr int none = WatchedCall::none;

// A name that an architecture lacks is skipped there.
constexpr WatchedCall calls[] = {
    {"open", Action::open, none, 0, 1},
    {"openat", Action::open, 0, 1, 2},
    {"openat2", Action::open_how, 0, 1},
    {"creat", Action::creat, none, 0},
    {"truncate", Action::truncate, none, 0},
    {"truncate64", Action::truncate, none, 0},
    {"execve", Action::execute, none, 0},
    {"execveat", Action::execute, 0, 1, 4},
    {"mkdir", Action::mkdir, none, 0},
    {"mkdirat", Action::mkdir, 0, 1},
    {"mknod", Action::mknod, none, 0, 1},
    {"mknodat", Action::mknod, 0, 1, 2},
    {"symlink", Action::symlink, none, 1},
    {"symlinkat", Action::symlink, 1, 2},
    {"unlink", Action::unlink, none, 0},
    {"unlinkat", Action::unlink, 0, 1, 2},
    {"rmdir", Action::rmdir, none, 0},
    {"rename", Action::rename, none, 0, none, none, 1},
    {"renameat", Action::rename, 0, 1, none, 2, 3},
    {"renameat2", Action::rename, 0, 1, 4, 2, 3},
    {"link", Action::link, none, 0, none, none, 1},
    {"linkat", Action::link, 0, 1, 4, 2, 3},
    {"mount", Action::mount},
    {"move_mount", Action::mount},
    {"umount2", Action::mount},
    {"pivot_root", Action::mount},
    // The last chance to look at a static program that opens nothing.
    {"exit_group", Action::exit},
    {"bind", Action::bind},
    {"connect", Action::connect},
    {"sendto", Action::send_to},
    {"sendmsg", Action::send_message},
    {"sendmmsg", Action::send_messages},
};

bool may_need(Action action, const ll::Rights& rights) {
    const bool unix_sockets = (rights.files & ll::resolve_unix) != 0;
    if (action == Action::bind) return rights.files != 0 || rights.ports != 0;
    if (action == Action::connect) return unix_sockets || rights.ports != 0;
    if (action > Action::connect) {
        return unix_sockets || (rights.ports & (ll::bind_udp | ll::connect_send_udp)) != 0;
    }
    return (rights.files & ~ll::resolve_unix) != 0;
}

seccomp::Table watch_table(const seccomp::Abi& abi, const ll::Rights& rights) {
    using seccomp::Operator;
    // The process may have to send the listener to the runtime, and until then nobody can answer a
    // notification. So that sendmsg is not watched.
    static constexpr seccomp::Condition as_the_runtime_sends[] = {
        {2, Operator::masked_equal, UINT32_MAX, MSG_NOSIGNAL}};
    static constexpr seccomp::Condition without_address[] = {
        {5, Operator::masked_equal, UINT32_MAX, 0}};
    seccomp::Table table{.abi = abi, .otherwise = SECCOMP_RET_ALLOW};
    for (const WatchedCall& call : calls) {
        const auto number = abi.number_of(call.name);
        if (!number || !may_need(call.action, rights)) continue;
        if (call.action == Action::send_message) {
            table.cases.push_back({*number, as_the_runtime_sends, SECCOMP_RET_ALLOW});
        } else if (call.action == Action::send_to) {
            table.cases.push_back({*number, without_address, SECCOMP_RET_ALLOW});
        }
        table.cases.push_back({*number, {}, SECCOMP_RET_USER_NOTIF});
    }
    return table;
}

}  // namespace

WatchedCalls watched_calls() {
    WatchedCalls numbered;
    for (const seccomp::Abi& abi : {seccomp::Abi::native(), abi_of_32_bits()}) {
        for (const WatchedCall& call : calls) {
            if (const auto number = abi.number_of(call.name))
                numbered[{abi.audit, *number}] = &call;
        }
    }
    return numbered;
}

seccomp::Filter watch_filter(const ll::Rights& rights, int kernel_abi) {
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // Keeps most signals from interrupting a watched call. It came with ABI 2, in Linux 5.19.
    if (kernel_abi >= 2) flags |= SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    return {std::string(watch_filter_name),
            seccomp::generate({watch_table(seccomp::Abi::native(), rights),
                               watch_table(abi_of_32_bits(), rights)},
                              SECCOMP_RET_ALLOW),
            flags};
}

bool has_inherited_listener() {
    if (::prctl(PR_GET_SECCOMP) == 0) return false;
    return !sys::failure_in_child([] {
                sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
                const std::vector<sock_filter> allow_all{BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
                sys::load_seccomp_filter(allow_all, SECCOMP_FILTER_FLAG_NEW_LISTENER);
            }).empty();
}

}  // namespace stockade::landlock
