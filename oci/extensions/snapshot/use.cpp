#include "oci/extensions/snapshot/use.hpp"

#include <sched.h>

#include "oci/extensions/prepared.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/work.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// Engines unmount a stopped container's root, as with fuse-overlayfs or ZFS. That must not pass for
// the container's removal, so the folder that holds the mount point stands for it.
snapshot::Anchor anchor_of(const snapshot::Base& base, bool is_ephemeral) {
    // Ephemeral writes end with the container, whatever becomes of its root.
    if (is_ephemeral) return {{base.anchor_path()}};
    const bool comes_and_goes =
        base.upper.empty() && sys::is_mount_root(sys::open_at(FdRef::cwd(), base.rootfs, O_PATH));
    return snapshot::Anchor::at(comes_and_goes ? sys::parent_of(base.rootfs) : base.anchor_path());
}

// Engines show no warning of `delete`, so this is the time to say it. A restart must go on, and in
// a pod that looks like a new container.
void require_free_name(const snapshot::Store& store, const SnapshotUse& use) {
    const std::string& name = use.policy.save_on_exit;
    if (name.empty() || !use.is_new || !use.store.pod_namespace.empty()) return;
    if (!store.find_name(name)) return;
    throw Error("'save-on-exit={0}': that snapshot exists; 'stockade snapshot rm {0}' removes it",
                name);
}

// Returns whether the writes may go: not if they were to be saved and could not be.
bool save_on_exit(const snapshot::Store& store, const SnapshotUse& use) {
    const std::string& name = use.policy.save_on_exit;
    const auto work = name.empty() ? std::nullopt : store.find_work(use.key);
    if (!work) return true;
    if (store.find_name(name)) {
        log::warn("save-on-exit: snapshot '{}' exists already, and stays as it is", name);
        return true;
    }
    try {
        snapshot::Draft draft(store, name);
        snapshot::save_idle(store, *work, draft);
        return true;
    } catch (const Error& error) {
        log::warn("save-on-exit: {}; the writes are kept for 'stockade snapshot save {} {}'",
                  error.what(), work->container_id(), name);
        return false;
    }
}

}  // namespace

SnapshotUse SnapshotUse::read(const Container& container) {
    const Folder& folder = container.folder();
    const json::Document document(sys::read_file(folder.fd(), snapshot::holder_file),
                                  sys::join_path(folder.path(), snapshot::holder_file),
                                  json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, state_format);
    return {
        .store = {root.required("store").string(), root["namespace"].string(),
                  root["maxBytes"].optional<std::uint64_t>()},
        .policy = {root["from"].string(), root["saveOnExit"].string(), root["ephemeral"].boolean()},
        .key = root.required("key").string(),
        .is_new = root["isNew"].boolean()};
}

std::string SnapshotUse::text() const {
    json::Writer out;
    out.object([&] {
        out.field("version", state_format).field("store", store.path);
        out.field("namespace", store.pod_namespace).field("maxBytes", store.max_bytes);
        out.field("from", policy.from).field("saveOnExit", policy.save_on_exit);
        out.field("ephemeral", policy.ephemeral).field("key", key).field("isNew", is_new);
    });
    return out.line();
}

std::string SnapshotUse::describe() const {
    std::vector<std::string> parts{"from " + (policy.from.empty() ? "the image" : policy.from)};
    if (!policy.save_on_exit.empty()) parts.push_back("saved on exit as " + policy.save_on_exit);
    parts.emplace_back(policy.ephemeral ? "ephemeral" : "writes kept in " + store.path);
    return text::join(parts, ", ");
}

snapshot::Owners owners_of(const bundle::Spec& spec) {
    const bundle::Namespace* user = spec.linux.find_namespace(CLONE_NEWUSER);
    if (user != nullptr && !user->path.empty()) return snapshot::Owners::of_namespace(user->path);
    return snapshot::Owners::of_container(user != nullptr ? spec.linux.mappings : jail::IdMaps{});
}

std::string attach_snapshot(Prepared& prepared, const Container& container) {
    const Policies& policies = prepared.policies;
    const policy::Written written = policies.annotation(snapshot::policy_key).value();
    const snapshot::Policy wanted = snapshot::read_policy(written);
    return in_context(written.origin, [&] {
        const snapshot::Store store(
            snapshot::granted_store(policies.config, policies.pod.namespace_name));
        jail::Root& root = prepared.plan.root.value();
        const snapshot::Base base = snapshot::Base::at(root.path);
        const std::string state_dir = sys::real_path(container.folder().path());
        const bool is_ephemeral = wanted.ephemeral && wanted.save_on_exit.empty();
        const snapshot::Work work{.key = snapshot::Work::key_for(state_dir, base.anchor_path()),
                                  .state_dir = state_dir,
                                  .anchor = anchor_of(base, is_ephemeral),
                                  .from = wanted.from,
                                  .owners = owners_of(prepared.spec),
                                  .base = base.hint,
                                  .ephemeral = is_ephemeral};
        const SnapshotUse use{store.options(), wanted, work.key,
                              !snapshot::earlier_writes(store, work.key)};
        require_free_name(store, use);
        sys::replace_file(container.folder().fd(), snapshot::holder_file, use.text());

        snapshot::Attached attached = snapshot::attach(store, work, base);
        for (std::string& warning : attached.warnings) {
            prepared.plan.notes.push_back({"snapshot", std::move(warning)});
        }
        root.overlay = {std::move(attached.lowers), std::move(attached.upper),
                        std::move(attached.work), prepared.spec.linux.mount_label, work.ephemeral};
        return attached.memory;
    });
}

void flush_snapshot(const Prepared& prepared) {
    const auto& overlay = prepared.plan.root.value().overlay;
    if (overlay && !overlay->is_volatile) snapshot::flush_record(overlay->upper);
}

void release_snapshot(const Container& container) {
    if (!sys::status_at(container.folder().fd(), snapshot::holder_file)) return;
    const SnapshotUse use = SnapshotUse::read(container);
    const snapshot::Store store(use.store);
    const bool discard =
        container.has_run() ? save_on_exit(store, use) && use.policy.ephemeral : use.is_new;
    if (discard) snapshot::discard_work(store, use.key);
    snapshot::collect_briefly(store);
}

}  // namespace stockade::oci
