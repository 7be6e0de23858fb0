#include "runtime/snapshot/work.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <cstdio>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/copy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

std::string folder_of(const Work& work) {
    return "work/" + work.key;
}

// Empty if there is no such folder. It tries again if a rollback replaced the folder meanwhile.
Fd lock_work(const Store& store, const std::string& key) {
    for (;;) {
        Fd folder = sys::open_if_exists(store.folder(), "work/" + key, O_RDONLY);
        if (!folder) return folder;
        sys::lock(folder);
        const auto now = sys::status_at(store.folder(), "work/" + key);
        if (now && sys::same_file(*now, sys::status_of(folder))) return folder;
    }
}

std::vector<Layer> layers_below(const Store& store, const Work& work) {
    return work.parent.empty() ? std::vector<Layer>() : store.chain(work.parent).layers;
}

void require_same_owners(const Owners& saved, const Work& work, std::string_view what) {
    if (saved.describe() == work.owners.describe()) return;
    throw Error(
        "{} is for {}, but the container has {}; 'stockade snapshot export' and 'import' convert "
        "between id mappings",
        what, saved.describe(), work.owners.describe());
}

// Makes `reference` the parent of the writes, and returns its snapshot layers.
std::vector<Layer> set_parent(const Store& store, Work& work, const std::string& reference) {
    std::vector<Layer> layers = store.chain(reference).layers;
    require_same_owners(layers[0].owners, work, fmt::format("snapshot '{}'", reference));
    work.parent = layers[0].id;
    return layers;
}

void require_same_request(const Work& known, const Work& wanted) {
    if (known.state_dir != wanted.state_dir || known.anchor.path != wanted.anchor.path) {
        throw Error("its key in the snapshot store is taken by container '{}'",
                    known.container_id());
    }
    const bool same_request = known.from == wanted.from && !wanted.ephemeral;
    if (!same_request || known.anchor.identity != wanted.anchor.identity) {
        throw Error(
            "the store contains the writes of an earlier container '{0}' {1}; 'stockade snapshot "
            "rm "
            "--container {0}' drops them",
            known.container_id(),
            same_request ? "on storage that is not mounted" : "with another snapshot annotation");
    }
    require_same_owners(known.owners, wanted, "what it wrote earlier");
}

// An overlay's root shows the attributes of the upper directory, so it takes those of `model`.
void make_upper(const Store& store, const Work& work, const std::string& model) {
    const std::string draft = folder_of(work) + "/upper.new";
    sys::make_directory(store.folder(), draft, 0700);
    const Fd source = sys::open_at(FdRef::cwd(), model, O_PATH | O_DIRECTORY);
    const struct stat status = sys::status_of(source);
    Attributes attributes{status.st_mode, status.st_uid, status.st_gid, status.st_atim,
                          status.st_mtim};
    const auto set_attributes = [&] {
        attributes.xattrs = read_xattrs(source);
        std::erase_if(attributes.xattrs, [](const Xattr& xattr) {
            const bool is_mark =
                xattr.name.starts_with(overlay_prefix) && !xattr.name.starts_with(escaped_prefix);
            return is_mark || xattr.name.starts_with("trusted.overlay.");
        });
        apply(attributes, sys::open_at(store.folder(), draft, O_PATH));
    };
    if (::geteuid() != 0) {
        // An ordinary user can give away files only to the container's own users.
        if (!work.owners.to_container(IdKind::user, status.st_uid)) attributes.uid = ::geteuid();
        if (!work.owners.to_container(IdKind::group, status.st_gid)) attributes.gid = ::getegid();
    }
    if (attributes.uid == ::geteuid() && attributes.gid == ::getegid()) {
        set_attributes();
    } else {
        with_file_access(set_attributes);
    }
    move(store, draft, folder_of(work) + "/upper");
}

void copy_tree_into(Draft& draft, const Store& store, const std::vector<Layer>& layers,
                    const std::string& upper) {
    draft.fill(
        [&](Budget& budget) { copy_tree(store.tree(layers, upper), draft.folder(), budget); });
}

}  // namespace

std::optional<Work> earlier_writes(const Store& store, const std::string& key) {
    auto known = store.find_work(key);
    if (known && (known->ephemeral || known->anchor.is_gone())) known.reset();
    return known;
}

IdleWork hold_idle(const Store& store, const std::string& key) {
    Fd lock = lock_work(store, key);
    const auto work = lock ? store.find_work(key) : std::nullopt;
    if (!work) throw Error("the container's writes were removed meanwhile");
    if (work->is_held()) throw Error("container '{}' is starting; try again", work->container_id());
    return {*work, std::move(lock)};
}

Attached attach(const Store& store, Work wanted, const Base& base) {
    const std::string folder = folder_of(wanted);
    // Waits for a save or rollback that began while the container did not exist.
    const Fd work_lock = lock_work(store, wanted.key);
    const Store::Lock lock(store);
    const auto known = earlier_writes(store, wanted.key);
    std::vector<Layer> layers;
    if (known) {
        require_same_request(*known, wanted);
        layers = layers_below(store, *known);
    } else {
        if (!wanted.from.empty()) layers = set_parent(store, wanted, wanted.from);
        if (!sys::make_directory(store.folder(), folder, 0700)) {
            move(store, folder, "tmp/" + sys::random_hex(16));
            sys::make_directory(store.folder(), folder, 0700);
        }
    }
    Undo remove_new([&] {
        if (!known) remove_files(store, folder);
    });
    // Written in place, since a rename would need a second flush. Readers wait for the lock.
    if (!known) sys::create_file(store.folder(), folder + "/meta.json", wanted.text());
    const Work& work = known ? *known : wanted;
    Attached attached{.upper = store.path_of(folder + "/upper"),
                      .work = store.path_of(folder + "/work")};
    for (const Layer& layer : layers) {
        attached.lowers.push_back(store.path_of("layers/" + layer.id + "/fs"));
    }
    attached.lowers.push_back(base.rootfs);
    if (!known || !sys::status_at(store.folder(), folder + "/upper")) {
        make_upper(store, work, attached.lowers.front());
        if (!layers.empty() && layers[0].has_memory) {
            attached.memory = store.path_of("layers/" + layers[0].id + "/criu");
        }
    }
    sys::make_directory(store.folder(), folder + "/work", 0700);
    if (!known && !layers.empty() && !layers[0].base.empty() && !base.hint.empty() &&
        layers[0].base != base.hint) {
        attached.warnings.push_back(
            fmt::format("snapshot '{}' was made on another image ({})", work.from, layers[0].base));
    }
    remove_new.commit();
    return attached;
}

void flush_record(const std::string& upper) {
    const std::string path = sys::join_path(sys::parent_of(upper), "meta.json");
    sys::check(::fsync(sys::open_at(FdRef::cwd(), path, O_RDONLY).get()), "flush '{}'", path);
}

void roll_back(const Store& store, Work work, const std::string& reference) {
    const Scratch scratch(store);
    const Store::Lock lock(store);
    set_parent(store, work, reference);
    sys::make_directory(scratch.folder(), "writes", 0700);
    sys::replace_file(scratch.folder(), "writes/meta.json", work.text(), 0600,
                      sys::Durability::flushed);
    move(store, scratch.path() + "/writes", folder_of(work), RENAME_EXCHANGE);
    store.flush("work");
}

void discard_work(const Store& store, const std::string& key) {
    const std::string trash = "tmp/" + sys::random_hex(16);
    Fd folder;
    {
        const Store::Lock lock(store);
        folder = sys::open_if_exists(store.folder(), "work/" + key, O_RDONLY);
        if (!folder) return;
        // The lock stops collect() from removing the trash folder at the same time. If it fails,
        // our caller holds it already.
        ::flock(folder.get(), LOCK_EX | LOCK_NB);
        move_to_trash(store, "work/" + key, trash);
    }
    remove_files(store, trash);
}

Layer copy_writes(const Store& store, const Work& work, Draft& draft) {
    std::vector<Layer> layers = layers_below(store, work);
    std::string upper = folder_of(work) + "/upper";
    Layer layer{.parent = work.parent, .owners = work.owners, .base = work.base};
    const bool has_upper = sys::status_at(store.folder(), upper).has_value();
    if (!has_upper && layers.empty()) {
        throw Error("container '{}' has not run, so there is nothing to save", work.container_id());
    }
    if (layers.size() == max_chain) {
        layer.parent.clear();
        copy_tree_into(draft, store, layers, has_upper ? upper : "");
    } else if (has_upper) {
        copy_tree_into(draft, store, {}, upper);
    } else {
        // Nothing was written since the last save or rollback.
        draft.fill([&](Budget& budget) {
            budget.charge(block_size);
            sys::make_directory(draft.folder(), "fs", 0700);
            apply(store.tree(layers).attributes(), sys::open_directory(draft.folder(), "fs"));
        });
    }
    return layer;
}

std::string save_idle(const Store& store, const Work& work, Draft& draft) {
    if (sys::status_at(store.folder(), folder_of(work) + "/upper") &&
        layers_below(store, work).size() < max_chain) {
        return draft.publish_writes_of(work);
    }
    return draft.publish(copy_writes(store, work, draft));
}

}  // namespace stockade::snapshot
