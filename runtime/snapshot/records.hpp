// The two kinds of meta.json: that of a snapshot layer and that of a container's writes.
#pragma once

#include <optional>
#include <string>

#include "runtime/snapshot/owners.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::snapshot {

inline constexpr int store_format = 1;

// FNV-1a in hexadecimal: the same in every release, and no defence against an attacker.
std::string short_digest(std::string_view bytes);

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

    static std::string key_for(const std::string& state_dir, const std::string& anchor_path);
    static Work read(std::string key, std::string_view text, const std::string& source);
    std::string text() const;

    std::string container_id() const;
    // Whether the container exists now, between `create` and `delete`.
    bool is_held() const;
};

// The file in a container's state folder that names its Work's key.
inline constexpr const char* holder_file = "snapshot.json";

}  // namespace stockade::snapshot
