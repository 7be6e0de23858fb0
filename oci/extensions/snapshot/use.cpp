#include "oci/extensions/snapshot/use.hpp"

#include <sched.h>

#include "oci/extensions/prepared.hpp"
#include "oci/extensions/snapshot/mounts.hpp"
#include "runtime/snapshot/archiver_request.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/save.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// Engines unmount a stopped container's root, as with fuse-overlayfs or ZFS. That must not be taken
// for the container's removal, so the parent of the mount point is watched instead.
snapshot::Anchor anchor_of(const snapshot::Base& base, bool is_ephemeral) {
    // Ephemeral writes end with the container, whatever becomes of its root.
    if (is_ephemeral) return {{base.anchor_path()}};
    const bool is_mounted_by_engine =
        base.upper.empty() && sys::is_mount_root(sys::open_at(FdRef::cwd(), base.rootfs, O_PATH));
    return snapshot::Anchor::at(is_mounted_by_engine ? sys::parent_of(base.rootfs)
                                                     : base.anchor_path());
}

// Returns whether the writes may be discarded, which they may not if they could not be saved.
bool save_on_exit(const snapshot::Store& store, const snapshot::Work& work,
                  const std::string& name) {
    try {
        snapshot::Draft draft(store, name, snapshot::Effort::brief);
        snapshot::save_idle(store, work, draft);
        return true;
    } catch (const snapshot::NameTaken&) {
        log::warn("save-on-exit: snapshot '{}' exists already, and stays as it is", name);
        return true;
    } catch (const Error& error) {
        log::warn("save-on-exit: {}; the writes are kept for 'stockade snapshot save {} {}'",
                  error.what(), work.container_id(), name);
        snapshot::keep_work(store, work);
        return false;
    }
}

}  // namespace

void require_free_name(const snapshot::Store& store, const std::string& name) {
    if (name.empty() || !store.find_name(name)) return;
    throw Error("'save-on-exit={0}': that snapshot exists; 'stockade snapshot rm {0}' removes it",
                name);
}

bool SnapshotUse::exists(const Container& container) {
    return sys::status_at(container.folder().fd(), snapshot::use_file).has_value();
}

SnapshotUse SnapshotUse::read(const Container& container) {
    const Folder& folder = container.folder();
    const json::Document document(sys::read_file(folder.fd(), snapshot::use_file),
                                  sys::join_path(folder.path(), snapshot::use_file),
                                  json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, state_format);
    return {.store = {root.required("store").string(), root["namespace"].string(),
                      root["maxBytes"].optional<std::uint64_t>()},
            .policy = {root["from"].string(), root["saveOnExit"].string(),
                       root["ephemeral"].boolean(), root["volumes"].strings()},
            .key = root.required("key").string(),
            .is_new = root["isNew"].boolean(),
            .warnings = root["warnings"].strings()};
}

std::string SnapshotUse::text() const {
    json::Writer out;
    out.object([&] {
        out.field("version", state_format).field("store", store.path);
        out.field("namespace", store.pod_namespace).field("maxBytes", store.max_bytes);
        out.field("from", policy.from).field("saveOnExit", policy.save_on_exit);
        out.field("ephemeral", policy.ephemeral).field("key", key).field("isNew", is_new);
        out.key("volumes").list(policy.volumes).key("warnings").list(warnings);
    });
    return out.line();
}

std::string SnapshotUse::describe() const {
    std::vector<std::string> parts{"from " + (policy.from.empty() ? "the image" : policy.from)};
    if (!policy.save_on_exit.empty()) parts.push_back("saved on exit as " + policy.save_on_exit);
    for (const std::string& path : policy.volumes) parts.push_back("volume " + path);
    parts.emplace_back(policy.ephemeral ? "ephemeral" : "writes kept in " + store.path);
    return text::join(parts, ", ");
}

snapshot::Owners owners_of(const bundle::Spec& spec) {
    const bundle::Namespace* user = spec.linux.find_namespace(CLONE_NEWUSER);
    if (user != nullptr && !user->path.empty()) return snapshot::Owners::of_namespace(user->path);
    return snapshot::Owners::of_container(user != nullptr ? spec.linux.mappings : jail::IdMaps{});
}

std::string image_of(const Record& record) {
    for (const auto& [key, value] : record.annotations) {
        if (key != "io.kubernetes.cri.image-name" && key != "io.kubernetes.cri-o.ImageName")
            continue;
        constexpr size_t max_length = 1024;
        return text::printable(value.substr(0, max_length));
    }
    return {};
}

std::string attach_snapshot(const snapshot::Policy& wanted, Prepared& prepared,
                            const Container& container) {
    const Policies& policies = prepared.policies;
    const snapshot::Store store(
        snapshot::granted_store(policies.config, policies.pod.namespace_name));
    jail::Root& root = prepared.plan.root.value();
    const snapshot::Base base = snapshot::Base::at(root.path);
    const std::string state_dir = sys::real_path(container.folder().path());
    const bool is_ephemeral = wanted.ephemeral && wanted.save_on_exit.empty();
    snapshot::Work work{.key = snapshot::Work::key_for(state_dir, base.anchor_path()),
                        .state_dir = state_dir,
                        .anchor = anchor_of(base, is_ephemeral),
                        .from = wanted.from,
                        .owners = owners_of(prepared.spec),
                        .base = base.hint,
                        .ephemeral = is_ephemeral,
                        .image = image_of(prepared.record),
                        .volumes = volumes_of(wanted),
                        .provisional = wanted.ephemeral && !is_ephemeral};
    SnapshotUse use{store.options(), wanted, work.key, !snapshot::earlier_writes(store, work.key)};
    // Engines show no warning of `delete`, so a taken name is refused now. A restart must not
    // be refused, and in a pod a restart looks like a new container.
    if (use.is_new && use.store.pod_namespace.empty())
        require_free_name(store, wanted.save_on_exit);
    sys::replace_file(container.folder().fd(), snapshot::use_file, use.text());

    // A restart stays on the snapshot that it began with, though its tag may have moved.
    snapshot::Chain pulled;
    if (use.is_new && registry::is_reference(wanted.from)) {
        pulled = snapshot::pull_to_cache(store, wanted.from, work.owners,
                                         registry::Settings::read(policies.config).access);
        work.parent = pulled.layers[0].id;
    }
    const snapshot::Attached attached = snapshot::attach(store, work, base, source_finder(root));
    const std::string& label = prepared.spec.linux.mount_label;
    root.overlay = overlay_of(attached, label, work.ephemeral);
    add_volume_overlays(root, attached, label, work.ephemeral);
    for (const std::string& warning : attached.warnings) {
        prepared.plan.notes.push_back({"snapshot", warning, /*warn=*/false});
    }
    if (!attached.warnings.empty() || attached.volumes.size() != wanted.volumes.size()) {
        use.warnings = attached.warnings;
        use.policy.volumes.clear();
        for (const auto& [path, folders] : attached.volumes) use.policy.volumes.push_back(path);
        sys::replace_file(container.folder().fd(), snapshot::use_file, use.text());
    }
    return attached.memory;
}

void flush_snapshot(const Prepared& prepared) {
    const auto& overlay = prepared.plan.root.value().overlay;
    if (overlay && !overlay->is_volatile) snapshot::flush_record(overlay->upper);
}

void show_warnings(const Container& container) {
    if (!container.record().uses(snapshot::policy_key)) return;
    log::attempt([&] {
        for (const std::string& warning : SnapshotUse::read(container).warnings) {
            try {
                sys::write_all(container.init().copy_descriptor(STDERR_FILENO),
                               fmt::format("stockade: warning: {}\n", text::printable(warning)),
                               "the container's standard error");
            } catch (const SysError&) {
                // An ordinary user may not take the descriptor.
                log::warn("{}", warning);
            }
        }
    });
}

void release_snapshot(const Container& container) {
    if (!SnapshotUse::exists(container)) return;
    const SnapshotUse use = SnapshotUse::read(container);
    const snapshot::Store store(use.store);
    const bool has_run = container.has_run();
    bool discard = has_run ? use.policy.ephemeral : use.is_new;
    if (has_run && !use.policy.save_on_exit.empty()) {
        const auto work = store.find_work(use.key);
        if (work && !save_on_exit(store, *work, use.policy.save_on_exit)) discard = false;
    } else if (!discard && use.policy.ephemeral) {
        // An earlier container could not save these writes, and this one has not touched them.
        if (const auto work = store.find_work(use.key)) snapshot::keep_work(store, *work);
    }
    if (discard) snapshot::discard_work(store, use.key);
    snapshot::collect_briefly(store);
}

}  // namespace stockade::oci
