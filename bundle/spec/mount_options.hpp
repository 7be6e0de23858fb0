#pragma once

#include <string_view>
#include <vector>

#include "bundle/spec/spec.hpp"

namespace stockade::bundle {

// What a mount's type and options say. Of two options that contradict, the later one counts.
struct MountOptions {
    enum class IdMap { none, top, recursive };

    jail::Mount::Kind kind = jail::Mount::Kind::filesystem;
    unsigned long flags = 0;           // MS_*
    jail::MountAttributes attributes;  // The same, for a mount that exists already.
    jail::MountAttributes recursive_attributes;
    std::vector<unsigned long> propagation;
    IdMap id_map = IdMap::none;
    bool copy_up = false;
    bool copy_symlink = false;
    std::vector<std::string_view> data;  // The other options. They point into the Mount.
};

MountOptions parse_mount_options(const Mount& mount);

// The inverse of parsing: the options of a planned mount, without its kind and its data.
std::vector<std::string> name_mount_options(const jail::Mount& mount);

// Every option that is not passed on to the filesystem, sorted.
std::vector<std::string_view> known_mount_options();

}  // namespace stockade::bundle
