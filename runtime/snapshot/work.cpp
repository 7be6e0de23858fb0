#include "runtime/snapshot/work.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/snapshot/upper.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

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

void require_same_owners(const Owners& saved, const Work& work, std::string_view what) {
    if (saved.describe() == work.owners.describe()) return;
    throw Error(
        "{} is for {}, but the container has {}; 'stockade snapshot export' and 'import' convert "
        "between id mappings",
        what, saved.describe(), work.owners.describe());
}

// Makes that snapshot the parent of the writes, and returns its snapshot layers.
std::vector<Layer> set_parent(const Store& store, Work& work, const std::string& name_or_id) {
    std::vector<Layer> layers = store.chain(name_or_id).layers;
    require_same_owners(layers[0].owners, work, fmt::format("snapshot '{}'", name_or_id));
    work.parent = layers[0].id;
    return layers;
}

[[noreturn]] void refuse_earlier_writes(const Work& known, std::string_view difference) {
    throw Error(
        "the store contains the writes of an earlier container '{0}' {1}; 'stockade snapshot rm "
        "--container {0}' drops them",
        known.container_id(), difference);
}

void require_same_request(const Work& known, const Work& wanted) {
    if (known.state_dir != wanted.state_dir || known.anchor.path != wanted.anchor.path) {
        throw Error("its key in the snapshot store is taken by container '{}'",
                    known.container_id());
    }
    const bool same_request = known.from == wanted.from && !wanted.ephemeral;
    if (!same_request) refuse_earlier_writes(known, "with another snapshot annotation");
    if (known.anchor.identity != wanted.anchor.identity) {
        refuse_earlier_writes(known, "on storage that is not mounted");
    }
    require_same_owners(known.owners, wanted, "what it wrote earlier");
}

// The volumes that the annotation names and those that the snapshot has, with their sources.
std::vector<Volume> find_volumes(const Work& wanted, const std::vector<std::string>& inherited,
                                 const FindSource& find_source) {
    std::vector<std::string> paths = inherited;
    for (const Volume& volume : wanted.volumes) add_volume_path(paths, volume.path);
    std::vector<Volume> volumes;
    for (const std::string& path : paths) {
        const std::string context =
            std::ranges::binary_search(inherited, path) && !wanted.from.empty()
                ? fmt::format("snapshot '{}' has the volume '{}'", wanted.from, path)
                : fmt::format("'volume={}'", path);
        const DirectoryId source =
            in_context(context, [&] { return DirectoryId::at(find_source(path)); });
        volumes.push_back({path, source.path, source.identity});
    }
    return volumes;
}

// `saved` is the tree's folder in each snapshot layer, and `base` what lies below them all.
std::vector<std::string> lowers_of(const Store& store, const std::vector<Layer>& layers,
                                   const std::string& saved, const std::string& base) {
    std::vector<std::string> lowers;
    for (const Layer& layer : layers) {
        const std::string path = "layers/" + layer.id + "/" + saved;
        if (saved == "fs" || sys::status_at(store.folder(), path))
            lowers.push_back(store.path_of(path));
    }
    lowers.push_back(base);
    return lowers;
}

Attached make_folders(const Store& store, const Work& work, const std::vector<Layer>& layers,
                      const Base& base) {
    const bool has_implied = std::ranges::any_of(layers, &Layer::has_implied);
    const auto prepare = [&](std::vector<std::string> lowers, const std::string& upper,
                             const std::string& scratch) {
        if (!sys::status_at(store.folder(), upper))
            make_upper(store, upper, lowers, work.owners, has_implied);
        sys::make_directory(store.folder(), scratch, 0700);
        return OverlayFolders{std::move(lowers), store.path_of(upper), store.path_of(scratch)};
    };
    const std::string folder = work.folder();
    Attached attached;
    if (!layers.empty() && layers[0].has_memory &&
        !sys::status_at(store.folder(), folder + "/upper")) {
        attached.memory = store.path_of("layers/" + layers[0].id + "/criu");
    }
    if (!work.volumes.empty()) sys::make_directory(store.folder(), folder + "/volumes", 0700);
    for (const auto& [path, source, source_id] : work.volumes) {
        const std::string key = volume_key(path);
        attached.volumes[path] = prepare(lowers_of(store, layers, "volumes/" + key, source),
                                         fmt::format("{}/volumes/{}", folder, key),
                                         fmt::format("{}/work-{}", folder, key));
    }
    if (base.rootfs.empty()) {
        sys::make_directory(store.folder(), folder + "/upper", 0755);
        mark_implied(sys::open_directory(store.folder(), folder + "/upper"));
        return attached;
    }
    // The root's comes last, since a save takes it as the sign that the container has run.
    static_cast<OverlayFolders&>(attached) =
        prepare(lowers_of(store, layers, "fs", base.rootfs), folder + "/upper", folder + "/work");
    return attached;
}

// The files beside the record. `folder` is relative to the store.
void write_markers(const Store& store, const Work& work, const std::string& folder) {
    Backup{work.parent, work.state_dir}.write(store, folder);
    const std::string marker = folder + "/" + provisional_file;
    if (work.provisional) sys::open_at(store.folder(), marker, O_WRONLY | O_CREAT, 0600);
}

}  // namespace

std::optional<Work> earlier_writes(const Store& store, const std::string& key) {
    try {
        auto known = store.find_work(key);
        if (known && !known->outlives_container()) known.reset();
        return known;
    } catch (const NewerFormat&) {
        throw;
    } catch (const Error& error) {
        throw Error("{}; {}", error.what(), damage_advice(store));
    }
}

IdleWork lock_idle(const Store& store, const std::string& key) {
    Fd lock = lock_work(store, key);
    const auto work = lock ? store.find_work(key) : std::nullopt;
    if (!work) throw Error("the container's writes were removed meanwhile");
    if (work->is_in_use())
        throw Error("container '{}' is starting; try again", work->container_id());
    return {*work, std::move(lock)};
}

Attached attach(const Store& store, Work wanted, const Base& base, const FindSource& find_source) {
    const std::string folder = wanted.folder();
    // Waits for a save or rollback that began while the container did not exist.
    const Fd work_lock = lock_work(store, wanted.key);
    const Store::Lock lock(store);
    if (auto known = earlier_writes(store, wanted.key)) {
        require_same_request(*known, wanted);
        if (find_volumes(wanted, known->next_layer().volumes, find_source) != known->volumes) {
            refuse_earlier_writes(*known, "with other volumes");
        }
        known->provisional = wanted.provisional;
        write_markers(store, *known, folder);
        return make_folders(store, *known, chain_below(store, *known).layers, base);
    }

    const std::string name_or_id = wanted.parent.empty() ? wanted.from : wanted.parent;
    const auto layers =
        name_or_id.empty() ? std::vector<Layer>() : set_parent(store, wanted, name_or_id);
    wanted.volumes = find_volumes(
        wanted, layers.empty() ? std::vector<std::string>() : layers[0].volumes, find_source);
    wanted.began_ns = now_ns();
    if (!sys::make_directory(store.folder(), folder, 0700)) {
        move(store, folder, "tmp/" + sys::random_hex(16));
        sys::make_directory(store.folder(), folder, 0700);
    }
    Undo remove_new([&] { remove_files(store, folder); });
    write_markers(store, wanted, folder);
    // Written in place, since a rename would need a second flush. Readers wait for the lock.
    sys::create_file(store.folder(), folder + "/meta.json", wanted.text());
    Attached attached = make_folders(store, wanted, layers, base);
    if (!layers.empty() && is_other_image(layers[0], wanted.image, base)) {
        attached.warnings.push_back(
            fmt::format("snapshot '{}' was made on another image ({})", wanted.from,
                        layers[0].image.empty() ? layers[0].base : layers[0].image));
    }
    remove_new.commit();
    return attached;
}

void flush_record(const std::string& upper) {
    const std::string path = sys::join_path(sys::parent_of(upper), "meta.json");
    sys::check(::fsync(sys::open_at(FdRef::cwd(), path, O_RDONLY).get()), "flush '{}'", path);
}

void roll_back(const Store& store, Work work, const std::string& name_or_id) {
    const Scratch scratch(store);
    const Store::Lock lock(store);
    const std::vector<Layer> layers = set_parent(store, work, name_or_id);
    for (const std::string& path : layers[0].volumes) {
        if (std::ranges::find(work.volumes, path, &Volume::path) != work.volumes.end()) continue;
        throw Error("snapshot '{}' has the volume '{}', which container '{}' lacks", name_or_id,
                    path, work.container_id());
    }
    work.began_ns = now_ns();
    for (Volume& volume : work.volumes) {
        if (::access(volume.source.c_str(), F_OK) == 0)
            volume.source_id = DirectoryId::at(volume.source).identity;
    }
    sys::make_directory(scratch.folder(), "writes", 0700);
    write_markers(store, work, scratch.path() + "/writes");
    sys::replace_file(scratch.folder(), "writes/meta.json", work.text(), 0600,
                      sys::Durability::flushed);
    move(store, scratch.path() + "/writes", work.folder(), RENAME_EXCHANGE);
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

void keep_work(const Store& store, const Work& work) {
    sys::remove_file(store.folder(), work.folder() + "/" + provisional_file);
    store.flush(work.folder());
}

Chain chain_below(const Store& store, const Work& work) {
    return work.parent.empty() ? Chain() : store.chain(work.parent);
}

}  // namespace stockade::snapshot
