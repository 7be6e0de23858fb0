// What the store knows of a layer and of a container's writes: the two kinds of meta.json.
#pragma once

#include <optional>
#include <string>

#include "runtime/snapshot/owners.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::snapshot {

inline constexpr int store_format = 1;

// FNV-1a in hexadecimal: the same in every release, and no defence against an attacker.
std::string short_digest(std::string_view bytes);

// Whether `word` has the form of a layer's id: 128 random bits in hexadecimal.
bool is_layer_id(std::string_view word);

// Saved changes, which never change again.
struct Layer {
    std::string id;
    std::string parent;  // Empty: it lies on the image.
    std::string created;
    std::optional<std::uint64_t> size;  // Absent until somebody asks, if it was saved by rename.
    Owners owners;
    std::string base;  // A hint at the image that it was made on; empty if it was imported.
    bool has_memory = false;

    static Layer read(std::string id, std::string_view text, const std::string& source);
    std::string text() const;
};

// A directory, told apart from any other that has its path later.
struct Landmark {
    std::string path;
    std::string identity;  // Its inode and birth time, since inode numbers are soon reused.

    static Landmark at(const std::string& path);
    bool is_present() const;
    // Neither this nor is_present() holds for one that cannot be examined.
    bool is_missing() const;
};

// The directory whose removal tells that the engine has removed a container.
struct Anchor : Landmark {
    // The root of the mount that holds it. While that is away, the anchor is only out of sight.
    // Empty for a tmpfs, whose files go with it.
    Landmark volume;

    static Anchor at(const std::string& path);
    bool is_gone() const;
};

// A container's writes. They outlive `delete`, which is also how engines stop a container.
struct Work {
    std::string key;
    std::string state_dir;  // The container's, which ends in its id.
    Anchor anchor;
    std::string from;    // As the annotation has it.
    std::string parent;  // The layer that the writes lie on now.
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
