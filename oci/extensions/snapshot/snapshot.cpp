// io.stockade.snapshot: a root filesystem whose changes can be saved, forked and rolled back.
#include <sched.h>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "oci/extensions/snapshot/jail_volumes.hpp"
#include "oci/extensions/snapshot/mounts.hpp"
#include "oci/extensions/snapshot/use.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/registry/settings.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view key = snapshot::policy_key;
constexpr std::string_view sections[] = {"snapshots", "registries"};

class SnapshotSetup final : public Setup {
public:
    SnapshotSetup(std::string origin, snapshot::Policy wanted)
        : origin_(std::move(origin)), wanted_(std::move(wanted)) {}

    void acquire(const Container& container, Prepared& prepared) override {
        prepared.saved_memory =
            in_context(origin_, [&] { return attach_snapshot(wanted_, prepared, container); });
    }

    void on_forked(const Container&, const Prepared& prepared) override {
        flush_snapshot(prepared);
    }

private:
    std::string origin_;
    snapshot::Policy wanted_;
};

void check_config(const policy::OperatorConfig& config) {
    snapshot::Settings::read(config);
    registry::Settings::read(config);
}

snapshot::Policy read_granted(const policy::Written& written, const Policies& policies) {
    snapshot::Policy wanted = snapshot::read_policy(written);
    in_context(written.origin, [&] {
        snapshot::require_grants(wanted, policies.config, policies.pod.namespace_name);
    });
    return wanted;
}

void check_policies(const Policies& policies) {
    if (const auto written = policies.annotation(key)) read_granted(*written, policies);
}

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    const auto written = prepared.policies.annotation(key);
    if (!written) return nullptr;
    snapshot::Policy wanted = read_granted(*written, prepared.policies);
    // The overlays stay empty until acquire() has opened the store.
    jail::Root& root = prepared.plan.root.value();
    root.overlay.emplace();
    for (const std::string& path : wanted.volumes) {
        in_context(fmt::format("{}: 'volume={}'", written->origin, path),
                   [&] { volume_mount(root, path).overlay.emplace(); });
    }
    prepared.record.extensions.emplace_back(key);
    return std::make_unique<SnapshotSetup>(written->origin, std::move(wanted));
}

CheckpointTerms checkpoint(const Container& container, const Policies&, CriuUse use) {
    if (!container.record().uses(key)) return {};
    const snapshot::Policy wanted = SnapshotUse::read(container).policy;
    if (!wanted.volumes.empty()) {
        throw Error(
            "the processes of a container with the snapshot volume '{}' cannot be saved or "
            "restored; 'stockade snapshot save' without --memory saves its files",
            wanted.volumes[0]);
    }
    if (use == CriuUse::dump_and_delete && wanted.ephemeral) {
        throw Error(
            "an ephemeral container's files end with it, so it could not be restored; "
            "'stockade snapshot save --memory' saves both");
    }
    return {};
}

void become_able_to_mount() {
    const sys::IdMaps as_root{{{0, ::geteuid(), 1}}, {{0, ::getegid(), 1}}};
    if (::unshare(CLONE_NEWNS) == 0) return;
    sys::check(::unshare(CLONE_NEWUSER | CLONE_NEWNS), "make a user namespace");
    sys::write_id_maps("self", as_root);
}

void try_overlay(const std::string& folder) {
    for (const char* name : {"/lower", "/lower/dir", "/upper", "/work"}) {
        sys::make_directories(folder + name, 0700);
    }
    become_able_to_mount();
    const Fd root = jail::make_overlay({{folder + "/lower"}, folder + "/upper", folder + "/work"});
    // Not every filesystem can store the whiteout and the opaque mark that these two need.
    sys::check(::unlinkat(root.get(), "dir", AT_REMOVEDIR), "delete a directory in an overlay");
    sys::make_directory(root, "dir", 0700);
}

InspectedLayer examine(const Inspected& subject) {
    if (!subject.container.record().uses(key)) return {};
    const SnapshotUse use = SnapshotUse::read(subject.container);
    return {.in_force = true, .detail = use.describe(), .facts = [use](json::Writer& out) {
                out.field("from", use.policy.from).field("saveOnExit", use.policy.save_on_exit);
                out.field("ephemeral", use.policy.ephemeral).field("store", use.store.path);
                out.key("volumes").list(use.policy.volumes);
            }};
}

// Without arguments the companion only prints its usage, unless the loader cannot start it.
void try_companion() {
    constexpr int loader_failed = 127;
    const std::string name = "stockade-snapshot";
    const sys::Outcome outcome = sys::run_program(sys::companion_path(name), {name});
    if (sys::exit_code(outcome.wait_status) == loader_failed) {
        throw Error("{}", text::trim(outcome.output));
    }
}

Diagnosis try_snapshots(const Settings& settings) {
    const auto config = current_config(settings);
    if (!snapshot::Settings::read(config).enabled)
        return Diagnosis::missing("not granted", snapshot::grant_advice(config));
    try {
        try_companion();
    } catch (const Error& error) {
        return Diagnosis::missing(
            error.what(), "install it and its libraries, for export, import and registries");
    }
    try {
        const snapshot::Store store(snapshot::granted_store(config, ""));
        const snapshot::Scratch scratch(store);
        const std::string failure =
            sys::failure_in_child([&] { try_overlay(store.path_of(scratch.path())); });
        if (!failure.empty()) throw Error("{}", failure);
        return {.detail = store.options().path};
    } catch (const Error& error) {
        return Diagnosis::missing(error.what(),
                                  "set snapshots.store to a new folder on ext4, XFS or btrfs");
    }
}

void write_features(json::Writer& out) {
    out.field("io.stockade.snapshot.format", std::to_string(snapshot::store_format));
}

}  // namespace

extern constexpr Extension snapshot_extension{
    .name = key,
    .annotation = {.key = key, .per_container = true, .has_profiles = true},
    .sections = sections,
    .check_config = check_config,
    .check_policies = check_policies,
    .plan_create = plan_create,
    // A later process enters the mount namespace that has the overlay.
    .plan_exec = nothing_for_exec,
    .checkpoint = checkpoint,
    .check_start = show_warnings,
    .release = release_snapshot,
    .plan_jail = plan_jail_volumes,
    .inspect = {"snapshot", examine, /*needs_process=*/false},
    .doctor = {"snapshots", try_snapshots},
    .write_features = write_features,
};

}  // namespace stockade::oci
