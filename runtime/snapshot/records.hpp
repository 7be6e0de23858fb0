// The two kinds of meta.json: that of a snapshot layer and that of a container's writes.
#pragma once

#include <optional>
#include <string>

#include "runtime/snapshot/owners.hpp"
#include "runtime/snapshot/volumes.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::snapshot {

inline constexpr int store_format = 1;
// The version of a record that has volumes. The first release would ignore them, so it must refuse
// the record. All other records keep the version `store_format`.
inline constexpr int format_with_volumes = 2;

// Whether `word` has the form of a snapshot's id: 128 random bits in hexadecimal.
bool is_layer_id(std::string_view word);

// A snapshot layer: the changes that one save or import stored. Its files never change.
struct Layer {
    std::string id;
    std::string parent;  // Empty: it lies on the image.
    std::string created;
    std::optional<std::uint64_t> size;  // A save by rename leaves it to be measured later.
    Owners owners;
    std::string base;  // A hint at the image that it was made on; empty if it was imported.
    bool has_memory = false;
    std::string image;                 // The image's name, if the engine gave one.
    std::vector<std::string> volumes;  // Their sorted paths, with those of its ancestors.
    bool has_implied = false;          // Has implied directories below a root; see mark_implied().
    std::string saved_from;            // Work::identity() of the writes, if it was saved from any.
    std::int64_t saved_ns = 0;

    static Layer read(std::string id, std::string_view text, const std::string& source);
    std::string text() const;
};

// Identifies a directory, so that a later one at the same path is not mistaken for it.
struct DirectoryId {
    std::string path;
    std::string identity;  // Its inode and birth time, since inode numbers are soon reused.

    static DirectoryId at(const std::string& path);
    bool is_present() const;
    // This and is_present() are both false for a directory that cannot be examined.
    bool is_missing() const;
};

// The directory whose removal shows that the engine has removed a container.
struct Anchor : DirectoryId {
    // The root of the mount that contains it. While that is unmounted, the directory is missing but
    // has not been removed. Empty for a tmpfs, whose files are lost when it is unmounted.
    DirectoryId mount_root;

    static Anchor at(const std::string& path);
    bool is_gone() const;
};

// A container's writes. They outlive `delete`, which is also how engines stop a container.
struct Work {
    std::string key;
    std::string state_dir;  // The container's state folder, whose name is its id.
    Anchor anchor;
    std::string from;    // As the annotation has it.
    std::string parent;  // The snapshot that the writes lie on now.
    Owners owners;
    std::string base;
    bool ephemeral = false;
    std::string image;
    std::vector<Volume> volumes;  // Sorted by path.
    std::int64_t began_ns = 0;    // When the writes began, or were last rolled back.
    // They are ephemeral, but are to be saved first and kept if that fails. This is a file beside
    // the record, since removing one works on a full disk.
    bool provisional = false;

    static std::string key_for(const std::string& state_dir, const std::string& anchor_path);
    static Work read(std::string key, std::string_view text, const std::string& source);
    std::string text() const;

    std::string folder() const { return "work/" + key; }
    // Equal for two moments of one container, unless it was rolled back between them.
    std::string identity() const;
    // The record for a snapshot layer that is saved from these writes.
    Layer next_layer() const;
    // Whether they are to be kept once their container has been deleted, or lost in a reboot.
    bool outlives_container() const { return !ephemeral && !provisional && !anchor.is_gone(); }

    std::string container_id() const;
    // Whether the container exists now, between `create` and `delete`.
    bool is_in_use() const;
};

inline constexpr const char* provisional_file = "provisional";

// The wall clock in nanoseconds, to compare with the times of files.
std::int64_t now_ns();

// The file in a container's state folder that names its Work's key.
inline constexpr const char* use_file = "snapshot.json";

}  // namespace stockade::snapshot
