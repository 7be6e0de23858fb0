#include "runtime/snapshot/store.hpp"

#include <linux/magic.h>
#include <sys/file.h>

#include <cstdio>

#include "runtime/policy/written.hpp"
#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/snapshot/draft.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

constexpr std::string_view local_scope = "local";
constexpr std::string_view namespace_prefix = "ns.";

std::string scope_of(const std::string& pod_namespace) {
    if (pod_namespace.empty()) return std::string(local_scope);
    if (!policy::is_name(pod_namespace)) {
        throw Error("namespace '{}': {}", pod_namespace, policy::name_rule);
    }
    return std::string(namespace_prefix) + pod_namespace;
}

Fd open_root(const std::string& path) {
    if (Fd root = sys::open_if_exists(FdRef::cwd(), path, O_RDONLY | O_DIRECTORY)) return root;
    sys::make_directories(path, 0700);
    return sys::open_directory(FdRef::cwd(), path);
}

}  // namespace

Store::Lock::Lock(const Store& store) : store_(store) {
    if (store.lock_depth_ == 0) {
        sys::lock(store.root_);
        Undo unlock([&] { ::flock(store.root_.get(), LOCK_UN); });
        recover_interrupted_save(store);
        unlock.commit();
    }
    ++store.lock_depth_;
}

Store::Lock::~Lock() {
    if (--store_.lock_depth_ == 0) ::flock(store_.root_.get(), LOCK_UN);
}

Store::Store(StoreOptions options)
    : options_(std::move(options)),
      scope_(scope_of(options_.pod_namespace)),
      root_(open_root(options_.path)) {
    auto format = sys::read_file_if_exists(root_, "format");
    if (!format) {
        prepare_root();
        format = sys::read_file(root_, "format");
    }
    if (text::to_integer<int>(text::trim(*format)) != store_format) {
        throw Error("the snapshot store '{}' has format '{:.20}'; this Stockade knows format {}",
                    options_.path, text::trim(*format), store_format);
    }
    const struct stat status = sys::status_of(root_);
    if (status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw Error("the snapshot store '{}' must be ours, and writable by no other user",
                    options_.path);
    }
    if (!sys::status_at(root_, scope_ + "/tmp")) {
        for (const char* part : {"", "/layers", "/names", "/work", "/tmp"}) {
            sys::make_directory(root_, scope_ + part, 0700);
        }
    }
    folder_ = sys::open_directory(root_, scope_);
}

void Store::prepare_root() const {
    const Fd root = sys::open_directory(root_, ".");
    sys::lock(root);
    if (sys::status_at(root, "format")) return;
    if (sys::filesystem_type(root) == OVERLAYFS_SUPER_MAGIC) {
        throw Error(
            "the snapshot store '{}' is on overlayfs, which cannot store an overlay's writes; "
            "set snapshots.store to a folder on ext4, XFS or btrfs",
            options_.path);
    }
    for (const std::string& name : sys::list_directory(root)) {
        if (name == "lost+found" || name.starts_with(".draft-")) continue;
        throw Error("'{}' is not a snapshot store, and not empty", options_.path);
    }
    // Snapshots contain set-uid programs, which no other user may reach.
    sys::check(::fchmod(root.get(), 0700), "set the mode of '{}'", options_.path);
    sys::replace_file(root, "format", fmt::format("{}\n", store_format), 0600,
                      sys::Durability::flushed);
}

std::string Store::path_of(std::string_view relative) const {
    return sys::join_path(sys::join_path(options_.path, scope_), relative);
}

std::vector<std::string> Store::list(const std::string& relative) const {
    return sys::list_directory(sys::open_directory(folder_, relative));
}

std::vector<Store> Store::all_namespaces() const {
    std::vector<Store> stores;
    for (const std::string& name : sys::list_directory(root_)) {
        const auto pod_namespace = policy::after(name, namespace_prefix);
        if (!pod_namespace && name != local_scope) continue;
        stores.emplace_back(StoreOptions{options_.path, std::string(pod_namespace.value_or(""))});
    }
    return stores;
}

std::optional<std::string> Store::find_name(const std::string& name) const {
    if (!policy::is_name(name)) throw Error("snapshot '{}': {}", name, policy::name_rule);
    const auto content = sys::read_file_if_exists(folder_, "names/" + name);
    if (!content) return std::nullopt;
    const std::string_view id = text::trim(*content);
    if (!is_layer_id(id)) throw Error("{}: contains no snapshot's id", path_of("names/" + name));
    return std::string(id);
}

void Store::require_free(const std::string& name) const {
    if (is_layer_id(name)) throw Error("snapshot '{}': a name must not look like an id", name);
    const Lock lock(*this);
    if (find_name(name)) throw NameTaken("snapshot '{}' exists already", name);
}

void Store::add_name(const std::string& name, const std::string& id) const {
    const Lock lock(*this);
    require_free(name);
    const Chain named = chain(id);
    // The draft is made outside names/, where every file counts as a name.
    const Scratch scratch(*this);
    sys::replace_file(scratch.folder(), "name", named.layers[0].id + "\n", 0600,
                      sys::Durability::flushed);
    move(*this, scratch.path() + "/name", "names/" + name, RENAME_NOREPLACE);
    flush("names");
}

void Store::remove_name(const std::string& name) const {
    const Lock lock(*this);
    if (!policy::is_name(name) || !sys::remove_file(folder_, "names/" + name)) {
        throw Error("no snapshot is named '{}'", name);
    }
    flush("names");
}

Layer Store::layer(const std::string& id) const {
    const std::string path = "layers/" + id + "/meta.json";
    return Layer::read(id, sys::read_file(folder_, path), path_of(path));
}

Chain Store::chain(const std::string& name_or_id) const {
    const Lock lock(*this);
    std::string id = is_layer_id(name_or_id) ? name_or_id : find_name(name_or_id).value_or("");
    Chain chain;
    if (!id.empty()) chain.lock = sys::open_if_exists(folder_, "layers/" + id, O_RDONLY);
    if (!chain.lock) {
        throw Error("there is no snapshot '{}'{}", name_or_id,
                    options_.pod_namespace.empty()
                        ? "; 'stockade snapshot list' shows them"
                        : fmt::format(" in namespace '{}'", options_.pod_namespace));
    }
    sys::check(::flock(chain.lock.get(), LOCK_SH), "lock snapshot '{}'", name_or_id);
    for (; !id.empty(); id = chain.layers.back().parent) {
        if (chain.layers.size() == max_chain) {
            throw Error("snapshot '{}' is damaged: it has over {} layers", name_or_id, max_chain);
        }
        chain.layers.push_back(layer(id));
    }
    return chain;
}

Node Store::tree(const std::vector<Layer>& layers, const std::string& upper) const {
    constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
    std::vector<Fd> roots;
    if (!upper.empty()) roots.push_back(sys::open_at(folder_, upper, flags));
    for (const Layer& each : layers) {
        roots.push_back(sys::open_at(folder_, "layers/" + each.id + "/fs", flags));
    }
    return Node::of_layers(std::move(roots));
}

Trees Store::trees(const std::vector<Layer>& layers, const Work* work) const {
    allow_many_descriptors();
    std::map<std::string, std::vector<Fd>> roots;
    const auto add = [&](const std::string& path, const std::string& folder, bool must_exist) {
        constexpr int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
        Fd root = must_exist ? sys::open_at(folder_, folder, flags)
                             : sys::open_if_exists(folder_, folder, flags);
        if (root) roots[path].push_back(std::move(root));
    };
    if (work != nullptr) {
        add("/", work->folder() + "/upper", false);
        for (const Volume& volume : work->volumes) {
            add(volume.path, work->folder() + "/volumes/" + volume_key(volume.path), false);
        }
    }
    for (const Layer& each : layers) {
        add("/", "layers/" + each.id + "/fs", true);
        for (const std::string& path : each.volumes) {
            add(path, "layers/" + each.id + "/volumes/" + volume_key(path), false);
        }
    }
    Trees found;
    for (auto& [path, each] : roots) found.emplace(path, Node::of_layers(std::move(each), path));
    return found;
}

Baseline Store::baseline(const std::vector<Layer>& layers, const std::string& volume) const {
    // Each includes those below it, so the topmost is enough.
    for (const Layer& each : layers) {
        const std::string path = "layers/" + each.id + "/baselines/" + volume_key(volume);
        if (const auto content = sys::read_file_if_exists(folder_, path, max_baseline_size)) {
            return Baseline::read(*content, path_of(path));
        }
    }
    return {};
}

std::uint64_t Store::size_of(const Layer& layer) const {
    if (layer.size) return *layer.size;
    Layer measured = layer;
    measured.size = text::to_integer<std::uint64_t>(
        ask_with_file_access([&] { return std::to_string(measure(trees({layer}))); }));
    try {
        sys::replace_file(folder_, "layers/" + layer.id + "/meta.json", measured.text(), 0600,
                          sys::Durability::flushed);
    } catch (const SysError& error) {
        // On a full disk it is measured again next time.
        log::debug("{}", error.what());
    }
    return measured.size.value();
}

std::optional<Work> Store::find_work(const std::string& key) const {
    const Lock lock(*this);
    const std::string path = "work/" + key + "/meta.json";
    const auto content = sys::read_file_if_exists(folder_, path);
    // A power cut leaves an empty record if the container had not started yet or was ephemeral.
    if (!content || content->empty()) return std::nullopt;
    Work work = Work::read(key, *content, path_of(path));
    work.provisional = sys::status_at(folder_, work.folder() + "/" + provisional_file).has_value();
    return work;
}

std::vector<Work> Store::works() const {
    const Lock lock(*this);
    std::vector<Work> all;
    for (const std::string& key : list("work")) {
        skip_if_damaged(*this, [&] {
            if (auto work = find_work(key)) all.push_back(std::move(*work));
        });
    }
    return all;
}

void Store::flush(const std::string& relative) const {
    sys::check(::fsync(sys::open_directory(folder_, relative).get()), "flush '{}'",
               path_of(relative));
}

Scratch::Scratch(const Store& store) : store_(store), id_(sys::random_hex(16)) {
    const Store::Lock lock(store);
    sys::check(::mkdirat(store.folder().get(), path().c_str(), 0700), "write to '{}'",
               store.options().path);
    folder_ = sys::open_directory(store.folder(), path());
    sys::check(::flock(folder_.get(), LOCK_SH), "lock '{}'", path());
}

Scratch::~Scratch() {
    log::attempt([&] { remove_files(store_, path()); });
}

void move(const Store& store, const std::string& from, const std::string& to, unsigned flags) {
    const int folder = store.folder().get();
    sys::check(::renameat2(folder, from.c_str(), folder, to.c_str(), flags), "rename '{}'",
               store.path_of(from));
}

void remove_files(const Store& store, const std::string& relative) {
    const auto remove = [&] { sys::remove_tree(store.folder(), relative); };
    try {
        remove();
    } catch (const SysError& error) {
        if (error.number() != EACCES && error.number() != EPERM) throw;
        with_file_access(remove);
    }
}

}  // namespace stockade::snapshot
