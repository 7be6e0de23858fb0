#pragma once

#include <functional>
#include <memory>

#include "runtime/snapshot/archiver/entries.hpp"
#include "runtime/snapshot/budget.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

// Builds one tree of a snapshot layer from an archive's entries, in their order: a later one
// replaces an earlier. Symbolic links in a path are resolved as if the tree were the root.
class TreeBuilder {
public:
    // Makes the directory `name` in `folder`.
    TreeBuilder(FdRef folder, const std::string& name, const IdTranslator& ids, Budget& budget);

    void add_directory(const Path& path, Attributes attributes);
    // `make` creates `name` in `dir`, and returns it.
    void add_file(const Path& path, const Attributes& attributes,
                  const std::function<Fd(FdRef dir, const std::string& name)>& make);
    void add_hard_link(const Path& path, Path target);
    // These concern the snapshot layers below and the image, never what this tree contains.
    void add_deletion(const Path& path);
    void add_opaque_mark(const Path& directory);

    // Sets the attributes of the directories. One that was not listed takes those that it has in
    // `below`, which may be null. Returns whether any but the root is left implied.
    bool finish(const Node* below);

    FdRef root() const { return root_; }

private:
    // A directory that was made. Its attributes are set at the end.
    struct Record {
        std::optional<Attributes> attributes;  // Absent if the archive did not list it.
        std::map<std::string, std::unique_ptr<Record>> children;
    };
    struct Directory {
        Fd fd;
        Path path;                     // Without symbolic links.
        std::vector<Record*> records;  // From the root's to its own.
    };

    Directory open_root();
    Directory open(const Path& path, bool make);
    // Makes `dir_` the directory that is to contain `path`.
    void enter_parent(const Path& path);
    void make_directory(const Directory& dir, const std::string& name);
    void set_attributes(Record& record, Attributes attributes);
    void charge_memory(size_t bytes);
    bool finish(const Record& record, FdRef dir, const Node* below, Path& path);
    void remove(const std::string& name);

    const IdTranslator& ids_;
    Budget& budget_;
    Fd root_;
    Directory dir_;
    Record root_record_;
    size_t recorded_bytes_ = 0;
};

}  // namespace stockade::snapshot
