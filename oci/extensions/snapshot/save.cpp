#include "oci/extensions/snapshot/save.hpp"

#include <algorithm>
#include <memory>

#include "bundle/spec/spec.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/extensions/snapshot/use.hpp"
#include "oci/state/freeze.hpp"
#include "runtime/snapshot/copy.hpp"
#include "runtime/snapshot/save.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using snapshot::Draft;
using snapshot::Store;

// A container that exists, or the writes that one left when its engine stopped it.
struct Candidate {
    std::string id;
    std::string root;  // Empty if it does not exist now.
    std::string pod_namespace;
    std::string key;
    std::string where;  // Tells two of the same id apart.
};

snapshot::StoreOptions store_options(const Settings& settings, const std::string& pod_namespace) {
    const policy::OperatorConfig config = current_config(settings);
    return snapshot::has_store(config) ? snapshot::own_store(config, pod_namespace)
                                       : snapshot::granted_store(config, pod_namespace);
}

std::vector<Candidate> all_candidates(const Settings& settings) {
    std::vector<Candidate> found;
    const std::vector<std::string> here = Folder::list(settings.root);
    found.reserve(here.size());
    for (const std::string& id : here) found.push_back({.id = id, .root = settings.root});
    const policy::OperatorConfig config = current_config(settings);
    // A container that exists does not need the grant now: it keeps the settings that it had.
    if (!snapshot::has_store(config)) return found;
    const std::string own_root = here.empty() ? "" : sys::real_path(settings.root);
    for (const Store& store : Store(snapshot::own_store(config, "")).all_namespaces()) {
        for (const snapshot::Work& work : store.works()) {
            const std::string root = sys::parent_of(work.state_dir);
            const bool in_use = work.is_in_use();
            if (in_use ? root == own_root : !work.outlives_container()) continue;
            found.push_back({work.container_id(), in_use ? root : "", store.options().pod_namespace,
                             work.key, work.anchor.path});
        }
    }
    return found;
}

// The results share one id. There are several if it was used with several root filesystems.
std::vector<Candidate> find_candidates(const Settings& settings, const std::string& id) {
    std::vector<Candidate> found = all_candidates(settings);
    const bool exact = std::ranges::find(found, id, &Candidate::id) != found.end();
    std::erase_if(found, [&](const Candidate& each) {
        return exact ? each.id != id : id.empty() || !each.id.starts_with(id);
    });
    if (found.empty()) {
        store_options(settings, "");  // Throws the more useful error if the grant is missing.
        throw Error(
            "container does not exist: '{}' (in {}; containerd and Docker need --root, and a "
            "stopped container needs the annotation io.stockade.snapshot)",
            id, settings.root);
    }
    if (exact || found.size() == 1) return found;
    std::vector<std::string> ids;
    ids.reserve(found.size());
    for (const Candidate& each : found) ids.push_back(each.id);
    throw Error("'{}' could be any of {}", id, text::join(ids, ", "));
}

Candidate find_candidate(const Settings& settings, const std::string& id) {
    const std::vector<Candidate> found = find_candidates(settings, id);
    if (found.size() == 1 || found[0].root == settings.root) return found[0];
    throw Error("container '{}' has writes on both {} and {}; create the one you mean first", id,
                found[0].where, found[1].where);
}

// Without a PID namespace, other processes may outlive the first.
bool has_processes(const Container& container) {
    return container.init() || !processes_of(container).empty();
}

snapshot::Work work_of(const Store& store, const SnapshotUse& use, const Container& container) {
    auto work = store.find_work(use.key);
    if (!work) throw Error("container '{}' has no writes in the store", container.id());
    return std::move(*work);
}

// Freezes the container while `copy` runs, and while its memory is dumped if that is wanted.
std::string save_by_copy(const Container& container, Draft& draft, const DumpMemory& dump_memory,
                         const std::function<snapshot::Layer()>& copy) {
    const bool with_memory = dump_memory != nullptr;
    snapshot::Layer layer;
    {
        const Freeze freeze(container);
        if (with_memory) {
            dump_memory(container, draft.path() + "/criu", [&] { layer = copy(); });
        } else {
            layer = copy();
        }
    }
    layer.has_memory = with_memory;
    if (with_memory) draft.charge_for("criu");
    return draft.publish(layer);
}

std::string save_from_store(const Container& container, const std::string& name,
                            const DumpMemory& dump_memory) {
    const SnapshotUse use = SnapshotUse::read(container);
    const Store store(use.store);
    Draft draft(store, name);
    const snapshot::Work work = work_of(store, use, container);
    if (!dump_memory && !has_processes(container)) return snapshot::save_idle(store, work, draft);
    // Never by rename: the mount would go on writing to the saved folder.
    return save_by_copy(container, draft, dump_memory,
                        [&] { return snapshot::copy_writes(store, work, draft); });
}

snapshot::Base engine_overlay(const Container& container) {
    snapshot::Base base = snapshot::Base::at(container.record().rootfs);
    if (base.upper.empty()) {
        throw Error(
            "container '{}' has no annotation io.stockade.snapshot and its root is not a kernel "
            "overlay that we can see, so its changes cannot be told from its image (for rootless "
            "Podman, run this under 'podman unshare')",
            container.id());
    }
    return base;
}

std::string save_from_engine(const Settings& settings, const Container& container,
                             const std::string& name, const DumpMemory& dump_memory) {
    const Store store = open_store(settings, saved_policies(container).pod.namespace_name);
    const snapshot::Base base = engine_overlay(container);
    const snapshot::Layer layer{.owners = owners_of(container.spec()),
                                .base = base.hint,
                                .image = image_of(container.record()),
                                .saved_from = container.id() + "@" + container.record().created,
                                .saved_ns = snapshot::now_ns()};
    Draft draft(store, name);
    return save_by_copy(container, draft, dump_memory, [&] {
        draft.fill([&](snapshot::Budget& budget) {
            snapshot::copy_tree(base.changes(), draft.folder(), budget);
        });
        return layer;
    });
}

}  // namespace

Store open_store(const Settings& settings, const std::string& pod_namespace) {
    return Store(store_options(settings, pod_namespace));
}

std::string save_snapshot(const Settings& settings, const std::string& id, const std::string& name,
                          const DumpMemory& dump_memory) {
    // A draft would take an empty name for none, and gc would then remove the snapshot.
    if (name.empty()) throw Error("snapshot '': {}", policy::name_rule);
    const Candidate found = find_candidate(settings, id);
    if (found.root.empty()) {
        if (dump_memory) throw Error("--memory: container '{}' is not running", found.id);
        const Store store = open_store(settings, found.pod_namespace);
        Draft draft(store, name);
        return snapshot::save_idle(store, snapshot::lock_idle(store, found.key).work, draft);
    }
    const Container container = Container::open(found.root, found.id, Access::change);
    return SnapshotUse::exists(container)
               ? save_from_store(container, name, dump_memory)
               : save_from_engine(settings, container, name, dump_memory);
}

void roll_back(const Settings& settings, const std::string& id, const std::string& name_or_id) {
    const Candidate found = find_candidate(settings, id);
    if (found.root.empty()) {
        const Store store = open_store(settings, found.pod_namespace);
        snapshot::roll_back(store, snapshot::lock_idle(store, found.key).work, name_or_id);
        return;
    }
    const Container container = Container::open(found.root, found.id, Access::change);
    if (!SnapshotUse::exists(container)) {
        throw Error(
            "container '{}' has no annotation io.stockade.snapshot, so its writes are the "
            "engine's to undo",
            found.id);
    }
    if (has_processes(container)) throw Error("container '{}' must be stopped first", found.id);
    const SnapshotUse use = SnapshotUse::read(container);
    const Store store(use.store);
    snapshot::roll_back(store, work_of(store, use, container), name_or_id);
}

Changes changes_of_container(const Settings& settings, const std::string& id) {
    const Candidate found = find_candidate(settings, id);
    std::shared_ptr<const Store> store;
    std::string key = found.key;
    if (found.root.empty()) {
        store = std::make_shared<Store>(store_options(settings, found.pod_namespace));
    } else {
        const Container container = Container::open(found.root, found.id, Access::look);
        if (!SnapshotUse::exists(container)) {
            return {.open = [base = engine_overlay(container)] {
                snapshot::Trees trees;
                trees.emplace("/", base.changes());
                return trees;
            }};
        }
        const SnapshotUse use = SnapshotUse::read(container);
        store = std::make_shared<Store>(use.store);
        key = use.key;
    }
    const Store::Lock lock(*store);
    const auto work = store->find_work(key);
    if (!work) throw Error("container '{}' has no writes in the store", found.id);
    Changes changes{snapshot::chain_below(*store, *work)};
    changes.open = [store, work, layers = changes.chain.layers] {
        return store->trees(layers, &*work);
    };
    return changes;
}

void drop_writes(const Settings& settings, const std::string& id) {
    for (const Candidate& found : find_candidates(settings, id)) {
        if (!found.root.empty()) throw Error("container '{}' exists; delete it first", found.id);
        const Store store = open_store(settings, found.pod_namespace);
        snapshot::discard_work(store, snapshot::lock_idle(store, found.key).work.key);
    }
}

}  // namespace stockade::oci
