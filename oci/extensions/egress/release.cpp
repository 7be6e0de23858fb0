#include "oci/extensions/egress/release.hpp"

#include <algorithm>

#include "runtime/egress/companion.hpp"
#include "runtime/egress/firewall.hpp"
#include "runtime/egress/log_files.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::oci {
namespace {

using Member = GuardedNetns::Member;

// The container's folder is removed next, and no later command repeats a step. So each is tried
// twice, in case memory or descriptors were short, and the warning says what is left.
template <class Action>
bool step(std::string_view left, const Action& action) {
    for (bool is_last = false;; is_last = true) {
        try {
            action();
            return true;
        } catch (const NewerFormat&) {
            throw;
        } catch (const Error& error) {
            if (!is_last) continue;
            log::warn("egress: {}: {}", left, error.what());
            return false;
        }
    }
}

// For a container whose own record is missing or damaged. 0 if no namespace lists it.
ino_t find_netns_of(const Container& container) {
    const std::string root = container.root();
    for (const ino_t inode : GuardedNetns::list(root)) {
        std::optional<GuardedNetns> guard;
        log::attempt([&] { guard = GuardedNetns::load(root, inode); });
        const auto is_it = [&](const Member& member) {
            return member.id == container.id() && member.init.pid == container.record().init.pid;
        };
        if (guard && std::ranges::any_of(guard->members, is_it)) return inode;
    }
    return 0;
}

// A container whose record cannot be read may still be in the namespace.
bool may_be_in(const Folder& folder, ino_t inode) {
    try {
        const auto membership = Membership::load(folder);
        return membership && membership->netns == inode;
    } catch (const Error&) {
        return true;
    }
}

// The record still lists a deleted container if it could not be saved then.
bool has_left(const std::string& root, const Member& member, ino_t inode) {
    const auto folder = Folder::find(root, member.id);
    return !sys::find_process(member.init) && !(folder && may_be_in(*folder, inode));
}

// From the container's spare copy, with the members that the other containers' folders show.
std::optional<GuardedNetns> recover(const Container& container, ino_t inode) {
    auto guard = GuardedNetns::load_spare(container.folder(), inode);
    if (!guard) throw Error("the container has no copy of that record");
    const std::string root = container.root();
    guard->members = {{container.id(), {}}};
    for (const std::string& id : Folder::list(root)) {
        const auto folder = id == container.id() ? std::nullopt : Folder::find(root, id);
        if (!folder || !may_be_in(*folder, inode)) continue;
        Member member{id, {}};
        log::attempt(
            [&] { member.init = Container::read_record(*folder).value_or(Record()).init; });
        guard->members.push_back(std::move(member));
    }
    return guard;
}

// A namespace that was made for a container ends with the proxy, and needs none of this.
void remove_firewall(const GuardedNetns& guard, const std::string& other_path) {
    for (const std::string& path : {guard.path, other_path}) {
        if (netns_inode(path) != guard.inode) continue;
        return egress::remove_firewall(sys::open_at(FdRef::cwd(), path, O_RDONLY));
    }
}

void leave(const Container& container, const Membership& membership) {
    const std::string root = container.root();
    const ino_t inode = membership.netns;
    std::optional<GuardedNetns> guard;
    if (!step("the namespace's record is damaged",
              [&] { guard = GuardedNetns::load(root, inode); }) &&
        !step("its stockade-egress process, cgroup and nftables table may be left",
              [&] { guard = recover(container, inode); })) {
        // Left in place, it would refuse the next namespace that gets this inode.
        return GuardedNetns::remove(root, inode);
    }
    const auto is_ours = [&](const Member& each) { return each.id == container.id(); };
    if (!guard || std::erase_if(guard->members, is_ours) == 0) return;
    std::erase_if(guard->members, [&](const Member& each) {
        bool is_gone = false;
        step("the proxy stays for container " + each.id,
             [&] { is_gone = has_left(root, each, inode); });
        return is_gone;
    });
    if (!guard->members.empty()) {
        step("the namespace's record still lists the container", [&] { guard->save(root); });
        return;
    }
    remove_proxy(*guard);
    step("the nftables table 'stockade' is left in the network namespace",
         [&] { remove_firewall(*guard, membership.netns_path); });
    step("an empty log is left", [&] { egress::remove_empty_log(guard->log); });
    step("the namespace's record is left", [&] { GuardedNetns::remove(root, inode); });
}

}  // namespace

void remove_proxy(const GuardedNetns& guard) {
    step(fmt::format("the proxy may be left as process {}", guard.proxy.pid), [&] {
        if (const sys::Process proxy = sys::find_process(guard.proxy)) egress::stop_proxy(proxy);
    });
    step("the proxy's cgroup is left", [&] { cgroup::Cgroup(guard.cgroup).destroy(); });
}

void release_egress(const Container& container) {
    step("the proxy's cgroup is left", [&] {
        const auto early = EarlyCgroup::load(container.folder());
        if (early) cgroup::Cgroup(early->location).destroy();
    });
    std::optional<Membership> membership;
    step("the container's record is damaged",
         [&] { membership = Membership::load(container.folder()); });
    if (!membership) membership = {.netns = find_netns_of(container)};
    if (membership->netns == 0) return;
    // Without the lock another command may interfere. Even so, stopping here would be worse.
    std::optional<NetnsLock> lock;
    step("going on without the lock", [&] { lock.emplace(container.root(), membership->netns); });
    leave(container, *membership);
    // While we hold the lock, so that the next container to leave does not count this one.
    Membership::remove(container.folder());
}

}  // namespace stockade::oci
