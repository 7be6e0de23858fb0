#pragma once

#include <deque>
#include <functional>

#include "runtime/snapshot/archiver/entries.hpp"
#include "runtime/snapshot/progress.hpp"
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
    struct Directory {
        Fd fd;
        Path path;  // Without symbolic links.
    };

    Directory open(const Path& path, bool make);
    // Makes `dir_` the directory that is to contain `path`.
    void enter_parent(const Path& path);
    void make_directory(FdRef dir, const Path& dir_path, const std::string& name);
    void record(Path path, std::optional<Attributes> attributes);
    void remove(const std::string& name);

    const IdTranslator& ids_;
    Budget& budget_;
    Fd root_;
    Directory dir_;
    // Every directory, with its attributes if it was listed.
    std::map<Path, std::optional<Attributes>> directories_;
    size_t recorded_bytes_ = 0;
};

}  // namespace stockade::snapshot
