#include "oci/snapshot_support.hpp"

#include <sched.h>

#include "oci/lifecycle/policies.hpp"
#include "oci/lifecycle/snapshot.hpp"
#include "runtime/criu/criu.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/library/obstacles.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci {
namespace {

Diagnosis missing(std::string detail, std::string cure) {
    return {
        .state = Diagnosis::State::missing, .detail = std::move(detail), .cure = std::move(cure)};
}

void become_able_to_mount() {
    const std::string uid = fmt::format("0 {} 1", ::geteuid());
    const std::string gid = fmt::format("0 {} 1", ::getegid());
    if (::unshare(CLONE_NEWNS) == 0) return;
    sys::check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "make a user namespace");
    sys::write_control(FdRef::cwd(), "/proc/self/setgroups", "deny");
    sys::write_control(FdRef::cwd(), "/proc/self/uid_map", uid);
    sys::write_control(FdRef::cwd(), "/proc/self/gid_map", gid);
}

void try_overlay(const std::string& folder) {
    for (const char* name : {"/lower", "/lower/dir", "/upper", "/work"}) {
        sys::make_directories(folder + name, 0700);
    }
    become_able_to_mount();
    const Fd root = jail::make_overlay({{folder + "/lower"}, folder + "/upper", folder + "/work"});
    // These take a whiteout and an opaque mark.
    sys::check(::unlinkat(root.get(), "dir", AT_REMOVEDIR), "delete a directory in an overlay");
    sys::make_directory(root, "dir", 0700);
}

}  // namespace

InspectedLayer inspect_snapshot(const Container& container) {
    if (!container.record().has_snapshot) return {};
    const SnapshotUse use = SnapshotUse::read(container);
    return {.in_force = true, .detail = use.describe(), .facts = [use](json::Writer& out) {
                out.field("from", use.policy.from).field("saveOnExit", use.policy.save_on_exit);
                out.field("ephemeral", use.policy.ephemeral).field("store", use.store.path);
            }};
}

Diagnosis try_snapshots(const Settings& settings) {
    const auto config = policy::decode_operator_config(current_operator_file(settings));
    if (!config.snapshots.enabled) return missing("not granted", snapshot::grant_advice(config));
    try {
        sys::companion_path("stockade-snapshot");
    } catch (const Error& error) {
        return missing(error.what(), "install it beside stockade, for export and import");
    }
    try {
        const snapshot::Store store(snapshot::granted_store(config, ""));
        const snapshot::Scratch scratch(store);
        const std::string failure =
            library::failure_in_child([&] { try_overlay(store.path_of(scratch.path())); });
        if (!failure.empty()) throw Error("{}", failure);
        return {.detail = store.options().path};
    } catch (const Error& error) {
        return missing(error.what(), "set snapshots.store to a new folder on ext4, XFS or btrfs");
    }
}

Diagnosis try_criu(const Settings& settings) {
    std::string program;
    try {
        program = criu::find_program(settings.criu);
    } catch (const Error& error) {
        return missing(error.what(), "sudo apt-get install criu");
    }
    if (!sys::is_host_root()) return missing("CRIU needs the host's root", "run as root");
    const sys::Outcome outcome = sys::run_program(program, {"criu", "check"});
    if (outcome.wait_status == 0) return {.detail = program};
    return missing("'criu check' ends with " + sys::describe_exit(outcome.wait_status),
                   "see what 'sudo criu check' lacks");
}

}  // namespace stockade::oci
