// Sets the ids, groups and capabilities of every jailed process, for both create and exec.
#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>

#include <algorithm>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::jail::layers {
namespace {

template <class Visit>
void for_each_capability(sys::CapabilityMask mask, const Visit& visit) {
    for (int number = 0; number < 64; ++number) {
        if ((mask & sys::capability_bit(number)) != 0) visit(number);
    }
}

void forbid_new_privileges(const Plan&, Context&) {
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

void verify_no_new_privs(const Plan&, const sys::ThreadStatus& status) {
    if (!status.no_new_privs) throw Error("NoNewPrivs is 0");
}

void set_groups(const Plan& plan, Context& context) {
    const std::vector<gid_t>& wanted = plan.user->groups;
    if (::setgroups(wanted.size(), wanted.data()) == 0) return;
    const int failure = errno;
    if (failure == EPERM && sys::read_file(context.proc, "self/setgroups").starts_with("deny")) {
        constexpr std::string_view reason =
            "a user namespace with one mapped group cannot set groups";
        if (std::ranges::any_of(wanted, [&](gid_t gid) { return gid != plan.user->gid; })) {
            log::warn("additionalGids are left out: {}", reason);
        }
        return context.skip(groups.name, reason);
    }
    throw SysError(failure, "set the additional groups{}",
                   failure == EINVAL ? ", which must all be mapped" : "");
}

void verify_groups(const Plan& plan, const sys::ThreadStatus& status) {
    std::vector<gid_t> wanted = plan.user->groups;
    std::vector<gid_t> found = status.groups;
    std::ranges::sort(wanted);
    std::ranges::sort(found);
    if (wanted != found) throw Error("the process has other groups than were asked for");
}

// Without no_new_privs the kernel loads a filter only for a process with CAP_SYS_ADMIN.
sys::CapabilityMask temporary_capabilities(const Plan& plan) {
    if (plan.no_new_privs || plan.filters.empty()) return 0;
    return sys::capability_bit(CAP_SYS_ADMIN) & ~plan.capabilities.effective;
}

void switch_ids(const User& user, const Context& context) {
    const auto check_id = [](int result, std::string_view what, unsigned id) {
        sys::check(result, "become {} {}{}", what, id,
                   result < 0 && errno == EINVAL ? ", which the user namespace does not map" : "");
    };
    sys::check(::prctl(PR_SET_KEEPCAPS, 1), "keep the capabilities");
    check_id(::setresgid(user.gid, user.gid, user.gid), "group", user.gid);
    check_id(::setresuid(user.uid, user.uid, user.uid), "user", user.uid);
    sys::check(::prctl(PR_SET_KEEPCAPS, 0), "keep the capabilities");
    // A change of identity resets the flag.
    sys::check(::prctl(PR_SET_DUMPABLE, context.dumpable ? 1 : 0), "set the dumpable flag");
}

// Each call needs a privilege that a later one gives up.
void become_user(const Plan& plan, Context& context) {
    sys::CapabilitySets sets = plan.capabilities;
    for_each_capability(sys::kernel_capabilities() & ~sets.bounding, [](int number) {
        if (::prctl(PR_CAPBSET_DROP, number) == 0) return;
        // Without CAP_SETPCAP it is enough that the capability is gone already.
        const int failure = errno;
        if (::prctl(PR_CAPBSET_READ, number) != 0) throw SysError(failure, "drop a capability");
    });
    if (plan.user) switch_ids(*plan.user, context);

    sets.effective |= temporary_capabilities(plan);
    sets.permitted |= temporary_capabilities(plan);
    sys::set_capabilities(sets);
    sys::check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0), "clear the ambient set");
    for_each_capability(sets.ambient, [](int number) {
        sys::check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0),
                   "raise an ambient capability");
    });
}

void verify_user(const Plan& plan, const sys::ThreadStatus& status) {
    if (!plan.user) return;
    const auto expect = [](std::string_view what, const std::vector<uid_t>& ids, uid_t wanted) {
        const auto other = std::ranges::find_if(ids, [&](uid_t id) { return id != wanted; });
        if (other != ids.end()) throw Error("the {} is {}, not {}", what, *other, wanted);
    };
    expect("uid", status.uids, plan.user->uid);
    expect("gid", status.gids, plan.user->gid);
}

void drop_temporary(const Plan& plan, Context&) {
    if (temporary_capabilities(plan) == 0) return;
    in_context("without noNewPrivileges the seccomp profile must allow capset",
               [&] { sys::set_capabilities(plan.capabilities); });
}

void verify_capabilities(const Plan& plan, const sys::ThreadStatus& status) {
    using Sets = sys::CapabilitySets;
    constexpr std::pair<const char*, sys::CapabilityMask Sets::*> sets[] = {
        {"CapBnd", &Sets::bounding},
        {"CapEff", &Sets::effective},
        {"CapPrm", &Sets::permitted},
        {"CapInh", &Sets::inheritable},
        {"CapAmb", &Sets::ambient}};
    for (const auto& [name, set] : sets) {
        if (status.capabilities.*set != plan.capabilities.*set) {
            throw Error("{} is {:016x}, not {:016x}", name, status.capabilities.*set,
                        plan.capabilities.*set);
        }
    }
}

}  // namespace

constexpr Layer no_new_privs{"no-new-privs", [](const Plan& plan) { return plan.no_new_privs; },
                             forbid_new_privileges, verify_no_new_privs};

constexpr Layer groups{"groups",
                       [](const Plan& plan) { return plan.user && !plan.user->keeps_groups; },
                       set_groups, verify_groups};

constexpr Layer user{"user", always, become_user, verify_user};

constexpr Layer capabilities{"capabilities", always, drop_temporary, verify_capabilities};

}  // namespace stockade::jail::layers
