// The snapshot store; docs/snapshots.md describes its files. Whenever a command is killed, the
// store is in the old state or the new one, with at most some garbage for collect().
#pragma once

#include <string>
#include <vector>

#include "runtime/snapshot/baseline.hpp"
#include "runtime/snapshot/records.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

// The most snapshot layers in one chain. The next save copies them into one.
inline constexpr size_t max_chain = 32;

struct StoreOptions {
    std::string path;
    std::string pod_namespace;  // Empty: the snapshots of containers outside Kubernetes.
    std::optional<std::uint64_t> max_bytes;
};

// A snapshot's layers, topmost first. They stay in the store while this lives.
struct Chain {
    std::vector<Layer> layers;
    Fd lock;  // A shared lock on the topmost, which collect() respects.
};

class NameTaken : public Error {
public:
    using Error::Error;
};

struct CacheEntry {
    std::string key;
    std::string id;
    timespec used{};
};

// One namespace's part of the store.
class Store {
public:
    // An exclusive lock on the whole store. It may be nested.
    class Lock {
    public:
        explicit Lock(const Store& store);
        Lock(const Lock&) = delete;
        Lock& operator=(const Lock&) = delete;
        ~Lock();

    private:
        const Store& store_;
    };

    // Makes it if it does not exist.
    explicit Store(StoreOptions options);

    const StoreOptions& options() const { return options_; }
    // The namespace's folder, which contains layers/, names/, work/ and tmp/.
    FdRef folder() const { return folder_; }
    std::string path_of(std::string_view relative) const;
    std::vector<std::string> list(const std::string& relative) const;
    // The parts of all namespaces. They share one lock file, so lock only one at a time.
    std::vector<Store> all_namespaces() const;

    // The id that a name stands for.
    std::optional<std::string> find_name(const std::string& name) const;
    // Throws unless `name` is valid, and NameTaken if it is taken.
    void require_free(const std::string& name) const;
    void add_name(const std::string& name, const std::string& id) const;
    void remove_name(const std::string& name) const;

    // The cache keeps snapshots that can be fetched again, until their room is needed.
    void cache(const std::string& key, const std::string& id) const;
    void uncache(const std::string& key) const;
    // Also marks the entry as used now.
    std::optional<Chain> find_cached(const std::string& key) const;
    std::vector<CacheEntry> cache_entries() const;

    Layer layer(const std::string& id) const;
    // Throws if there is no such snapshot.
    Chain chain(const std::string& name_or_id) const;
    // The merged files of `layers`, below those of the folder `upper` if that is given.
    Node tree(const std::vector<Layer>& layers, const std::string& upper = {}) const;
    // The same for the root filesystem and each volume, below the writes of `work` if that is
    // given. A tree that none of them has is left out.
    Trees trees(const std::vector<Layer>& layers, const Work* work = nullptr) const;
    Baseline baseline(const std::vector<Layer>& layers, const std::string& volume) const;
    // Measures a snapshot layer that has no size yet.
    std::uint64_t size_of(const Layer& layer) const;

    std::optional<Work> find_work(const std::string& key) const;
    // Skips, with a warning, those whose record cannot be read.
    std::vector<Work> works() const;

    // Makes a rename or removal in that folder survive a power cut.
    void flush(const std::string& relative) const;

private:
    void prepare_root() const;

    StoreOptions options_;
    std::string scope_;
    Fd root_;
    Fd folder_;
    mutable int lock_depth_ = 0;
};

// A folder in tmp/, which is safe from collect() while this lives and is then removed.
class Scratch {
public:
    explicit Scratch(const Store& store);
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch();

    const std::string& id() const { return id_; }
    std::string path() const { return "tmp/" + id_; }
    FdRef folder() const { return folder_; }

private:
    const Store& store_;
    std::string id_;
    Fd folder_;
};

// renameat2 between two paths of the store.
void move(const Store& store, const std::string& from, const std::string& to, unsigned flags = 0);

// Removes a tree of the store that may contain a container's files.
void remove_files(const Store& store, const std::string& relative);

}  // namespace stockade::snapshot
