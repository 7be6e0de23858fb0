// A tree of changes, read as one merged tree. A container wrote it, so each file is reached by
// descriptor, no link is followed, and only regular files and directories are ever opened.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/snapshot/attributes.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::snapshot {

// A walk needs a descriptor and a stack frame for each level.
inline constexpr int max_tree_depth = 2048;

class Node {
public:
    // The root of several snapshot layers, topmost first, merged as overlayfs would merge them.
    // `path` is where the container has that root.
    static Node of_layers(std::vector<Fd> layers, std::string path = "/");
    static Node of_directory(Fd directory, std::string path);
    // The root of what an engine's overlay has in `upper`, whose marks start with `prefix`.
    // Content comes from `merged`, since the upper file may be only a reference to a lower one.
    static Node of_engine(Fd merged, Fd upper, std::string_view prefix);

    const std::string& name() const { return name_; }
    // From the root, as in "/etc/hosts": for messages and archives, never for opening.
    std::string path() const;
    // An O_PATH descriptor, unless this is a root that was opened otherwise.
    FdRef descriptor() const { return files_[0]; }
    const struct stat& status() const { return status_; }
    bool is_directory() const { return S_ISDIR(status_.st_mode); }
    bool is_deletion() const { return is_whiteout(status_); }
    // A directory that takes the place of whatever the image has there.
    bool is_opaque() const { return opaque_; }
    // An opaque directory, or one inside it.
    bool hides_image() const { return hides_image_; }
    // See mark_implied().
    bool is_implied() const;
    // Whether overlayfs made this file of an upper directory as a copy of a lower one.
    bool was_copied_up() const;
    // Whether it is known to be a copy of another file than `lower`. overlayfs records the file
    // handle of the original only if root mounted it, outside a user namespace.
    bool is_copy_of_another(const Node& lower) const;

    // overlayfs's own attributes are left out. Those of the file that have the same prefix are
    // escaped.
    Attributes attributes() const;
    std::string link_target() const;
    Fd open_content() const;

    // Sorted. child() finds nothing for a whiteout inside an opaque directory, which has no effect.
    std::vector<std::string> names() const;
    // The child must not outlive this node.
    std::optional<Node> child(const std::string& name) const;

    template <class Visit>
    void for_each_child(const Visit& visit) const {
        for (const std::string& each : names()) {
            if (const auto node = child(each)) visit(*node);
        }
    }

    // Runs `action`; its failure is passed on with this node's path.
    template <class Action>
    auto with_path_in_errors(const Action& action) const {
        try {
            return action();
        } catch (const SysError& error) {
            throw Error("'{}': {}", path(), error.what());
        }
    }

private:
    Node() = default;
    bool find_in_layers(const Node& parent);
    bool find_in_engine(const Node& parent);

    const Node* parent_ = nullptr;
    std::string name_;
    std::string root_path_;  // Only in a root.
    int depth_ = 0;
    struct stat status_{};
    bool opaque_ = false;
    bool hides_image_ = false;
    // O_PATH descriptors: the file, then the directories that are merged below it.
    std::vector<Fd> files_;
    std::string_view engine_prefix_;  // Empty in snapshot layers.
    Fd engine_upper_;                 // Empty where the whole directory is taken.
};

// The changes to the root filesystem, under "/", and those to each volume, under its path.
using Trees = std::map<std::string, Node>;

// The sorted names that either directory has. `one` may be null.
std::vector<std::string> all_names(const Node* one, const Node& other);

// A deep walk, or many snapshot layers and volumes, need more than the usual soft limit of 1024.
void allow_many_descriptors();

// Opens the regular file that an overlay of `folders`, topmost first, would show at `path`, with
// links followed inside it. Empty if there is none.
Fd open_merged(const std::vector<std::string>& folders, const std::string& path);

// What a tree takes in the store: each file's data in whole blocks, and a block at least.
inline constexpr std::uint64_t block_size = 4096;
std::uint64_t measure(const Node& root);
std::uint64_t measure(const Trees& trees);

}  // namespace stockade::snapshot
