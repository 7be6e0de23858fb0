#include "runtime/snapshot/save.hpp"

#include <algorithm>

#include "runtime/snapshot/copy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

const Node* find_tree(const Trees& trees, const std::string& path) {
    const auto found = trees.find(path);
    return found != trees.end() ? &found->second : nullptr;
}

// The path had no link when the container started. One that is there now may be the container's.
Fd open_source(const Volume& volume) {
    return sys::open_in_root(sys::open_at(FdRef::cwd(), "/", O_PATH), volume.source,
                             O_PATH | O_DIRECTORY, sys::Follow::mounts);
}

void add_baselines(const Store& store, const Work& work, const std::vector<Layer>& layers,
                   Draft& draft) {
    if (work.volumes.empty()) return;
    draft.fill([&](Budget& budget) {
        const Trees writes = store.trees({}, &work);
        const Trees earlier = store.trees(layers);
        sys::make_directory(draft.folder(), "baselines", 0700);
        for (const Volume& volume : work.volumes) {
            Baseline baseline = store.baseline(layers, volume.path);
            // Without the host's folder the save goes on, and `apply` overwrites nothing.
            log::attempt([&] {
                const Node* changes = find_tree(writes, volume.path);
                if (changes == nullptr) return;
                const Node host = Node::of_directory(open_source(volume), volume.source);
                baseline.extend(*changes, find_tree(earlier, volume.path), host, work.began_ns,
                                !DirectoryId{volume.source, volume.source_id}.is_present());
            });
            const std::string content = baseline.text();
            budget.charge(content.size());
            sys::create_file(draft.folder(), "baselines/" + volume_key(volume.path), content);
        }
    });
}

// For a container that has written nothing since its last save or rollback.
void make_empty_root(const Node& below, FdRef folder, Budget& budget) {
    budget.charge(block_size);
    sys::make_directory(folder, "fs", 0700);
    const Fd root = sys::open_directory(folder, "fs");
    if (below.is_implied()) mark_implied(root);
    write_attributes(below.attributes(), root);
}

bool has_upper(const Store& store, const Work& work) {
    return sys::status_at(store.folder(), work.folder() + "/upper").has_value();
}

}  // namespace

Layer copy_writes(const Store& store, const Work& work, Draft& draft) {
    const std::vector<Layer> layers = chain_below(store, work).layers;
    if (layers.empty() && !has_upper(store, work)) {
        throw Error("container '{}' has not run, so there is nothing to save", work.container_id());
    }
    Layer layer = work.next_layer();
    const bool flattens = layers.size() == max_chain;
    if (flattens) {
        layer.parent.clear();
        layer.has_implied = std::ranges::any_of(layers, &Layer::has_implied);
    }
    draft.fill([&](Budget& budget) {
        const Trees trees = store.trees(flattens ? layers : std::vector<Layer>(), &work);
        if (!trees.contains("/")) make_empty_root(store.tree(layers), draft.folder(), budget);
        if (!work.volumes.empty()) sys::make_directory(draft.folder(), "volumes", 0700);
        for (const auto& [path, root] : trees) {
            if (path == "/") {
                copy_tree(root, draft.folder(), budget);
            } else {
                copy_tree(root, sys::open_directory(draft.folder(), "volumes"), budget,
                          volume_key(path));
            }
        }
    });
    add_baselines(store, work, layers, draft);
    return layer;
}

std::string save_idle(const Store& store, const Work& work, Draft& draft) {
    const std::vector<Layer> layers = chain_below(store, work).layers;
    if (!has_upper(store, work) || layers.size() == max_chain) {
        return draft.publish(copy_writes(store, work, draft));
    }
    add_baselines(store, work, layers, draft);
    return draft.publish_writes_of(work);
}

}  // namespace stockade::snapshot
