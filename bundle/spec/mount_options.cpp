#include "bundle/spec/mount_options.hpp"

#include <sys/mount.h>

#include <algorithm>

#include "bundle/spec/words.hpp"

namespace stockade::bundle {
namespace {

// A pair of opposite options. One with an attribute also has recursive forms, as "rro" for "ro".
struct Switch {
    std::string_view on;
    std::string_view off;
    unsigned long flag = 0;
    std::uint64_t attribute = 0;
};

constexpr Switch switches[] = {
    {"ro", "rw", MS_RDONLY, MOUNT_ATTR_RDONLY},
    {"nosuid", "suid", MS_NOSUID, MOUNT_ATTR_NOSUID},
    {"nodev", "dev", MS_NODEV, MOUNT_ATTR_NODEV},
    {"noexec", "exec", MS_NOEXEC, MOUNT_ATTR_NOEXEC},
    {"nodiratime", "diratime", MS_NODIRATIME, MOUNT_ATTR_NODIRATIME},
    {"nosymfollow", "symfollow", MS_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW},
    {"sync", "async", MS_SYNCHRONOUS},
    {"iversion", "noiversion", MS_I_VERSION},
    {"lazytime", "nolazytime", MS_LAZYTIME},
    {"mand", "nomand", MS_MANDLOCK},
    {"silent", "loud", MS_SILENT},
};

// These three are one setting. Turning off the one in force gives the kernel's default, relatime.
constexpr Switch access_times[] = {
    {"relatime", "norelatime", MS_RELATIME, MOUNT_ATTR_RELATIME},
    {"noatime", "atime", MS_NOATIME, MOUNT_ATTR_NOATIME},
    {"strictatime", "nostrictatime", MS_STRICTATIME, MOUNT_ATTR_STRICTATIME},
};
constexpr unsigned long access_time_flags = MS_RELATIME | MS_NOATIME | MS_STRICTATIME;

constexpr Word plain_flags[] = {
    {"bind", MS_BIND},       {"rbind", MS_BIND | MS_REC},
    {"remount", MS_REMOUNT}, {"dirsync", MS_DIRSYNC},
    {"defaults", 0},
};

constexpr std::string_view recursive_options[] = {
    "ratime",       "rdev",    "rdiratime",   "rexec",          "rnoatime", "rnodev",
    "rnodiratime",  "rnoexec", "rnorelatime", "rnostrictatime", "rnosuid",  "rrelatime",
    "rnosymfollow", "rro",     "rrw",         "rstrictatime",   "rsuid",    "rsymfollow",
};

// Volume options that Podman and Buildah act on themselves, and that some versions then leave among
// a bind's options. "O" is not here: ignoring it would let the container write to the source.
constexpr std::string_view engine_options[] = {
    "z", "Z", "U", "copy", "nocopy", "nocreate", "cached", "delegated", "consistent"};

// Applies `word` to both forms of the mount's flags. False if it is not a switch.
bool apply_switch(std::string_view word, unsigned long& flags, jail::MountAttributes& attributes) {
    for (const Switch& each : switches) {
        if (word == each.on) {
            flags |= each.flag;
            attributes.set |= each.attribute;
            attributes.clear &= ~each.attribute;
            return true;
        }
        if (word == each.off) {
            flags &= ~each.flag;
            attributes.set &= ~each.attribute;
            attributes.clear |= each.attribute;
            return true;
        }
    }
    for (const Switch& each : access_times) {
        if (word != each.on && word != each.off) continue;
        attributes.clear |= MOUNT_ATTR__ATIME;
        const bool in_force = (attributes.set & MOUNT_ATTR__ATIME) == each.attribute;
        if (word == each.on || in_force) {
            flags &= ~access_time_flags;
            attributes.set &= ~std::uint64_t{MOUNT_ATTR__ATIME};
        }
        if (word == each.on) {
            flags |= each.flag;
            attributes.set |= each.attribute;
        }
        return true;
    }
    return false;
}

const Word* find_word(std::span<const Word> words, std::string_view name) {
    const auto found = std::ranges::find(words, name, &Word::name);
    return found == words.end() ? nullptr : &*found;
}

void apply_option(std::string_view word, MountOptions& options) {
    if (apply_switch(word, options.flags, options.attributes)) return;
    if (const Word* plain = find_word(plain_flags, word)) {
        options.flags |= plain->value;
    } else if (const Word* propagation = find_word(propagation_types, word)) {
        options.propagation.push_back(propagation->value);
    } else if (std::ranges::find(recursive_options, word) != std::end(recursive_options)) {
        unsigned long unused = 0;
        apply_switch(word.substr(1), unused, options.recursive_attributes);
    } else if (word == "idmap") {
        options.id_map = MountOptions::IdMap::top;
    } else if (word == "ridmap") {
        options.id_map = MountOptions::IdMap::recursive;
    } else if (word == "tmpcopyup") {
        options.copy_up = true;
    } else if (!word.empty()) {
        options.data.push_back(word);
    }
}

// Takes the words that mean something only for a bind out of its data.
void apply_bind_options(MountOptions& options) {
    // Podman uses crun's name for it, and Buildah passes on the user's.
    options.copy_symlink = std::erase_if(options.data, [](std::string_view word) {
                               return word == "copy-symlink" || word == "no-dereference";
                           }) != 0;
    std::erase_if(options.data, [](std::string_view word) {
        return std::ranges::count(engine_options, word) != 0;
    });
}

}  // namespace

MountOptions parse_mount_options(const Mount& mount) {
    using enum jail::Mount::Kind;
    MountOptions options;
    for (const std::string& word : mount.options) apply_option(word, options);
    if (mount.type == "bind") options.flags |= MS_BIND;

    const bool has_mappings = !mount.mappings.uids.empty() || !mount.mappings.gids.empty();
    if (has_mappings && options.id_map == MountOptions::IdMap::none) {
        options.id_map = MountOptions::IdMap::top;
    }
    if ((options.flags & MS_REMOUNT) != 0) {
        options.kind = remount;
    } else if ((options.flags & MS_BIND) != 0) {
        options.kind = bind;
        apply_bind_options(options);
    } else if (mount.type == "cgroup") {
        options.kind = cgroup;
    }
    return options;
}

std::vector<std::string> name_mount_options(const jail::Mount& mount) {
    std::vector<std::string> names;
    const auto add_attributes = [&](const std::string& prefix, const jail::MountAttributes& asked) {
        for (const Switch& each : switches) {
            if ((asked.set & each.attribute) != 0) names.push_back(prefix + std::string(each.on));
            if ((asked.clear & each.attribute) != 0)
                names.push_back(prefix + std::string(each.off));
        }
        if ((asked.clear & MOUNT_ATTR__ATIME) == 0) return;
        for (const Switch& each : access_times) {
            if ((asked.set & MOUNT_ATTR__ATIME) != each.attribute) continue;
            names.push_back(prefix + std::string(each.on));
        }
    };
    const auto add_flags = [&](std::span<const Switch> candidates) {
        for (const Switch& each : candidates) {
            if ((mount.flags & each.flag) != 0) names.emplace_back(each.on);
        }
    };
    if (mount.kind == jail::Mount::Kind::bind) {
        add_attributes("", mount.attributes);
    } else {
        add_flags(switches);
        add_flags(access_times);
        if ((mount.flags & MS_DIRSYNC) != 0) names.emplace_back("dirsync");
    }
    add_attributes("r", mount.recursive_attributes);
    for (const unsigned long type : mount.propagation) {
        names.emplace_back(name_of(propagation_types, static_cast<int>(type)));
    }
    if (mount.id_mapping) names.emplace_back(mount.id_mapping->recursive ? "ridmap" : "idmap");
    if (mount.copy_up) names.emplace_back("tmpcopyup");
    if (mount.copy_symlink) names.emplace_back("copy-symlink");
    return names;
}

std::vector<std::string_view> known_mount_options() {
    std::vector<std::string_view> names{"idmap", "ridmap", "tmpcopyup"};
    names.insert(names.end(), std::begin(recursive_options), std::end(recursive_options));
    for (const Switch& each : switches) names.insert(names.end(), {each.on, each.off});
    for (const Switch& each : access_times) names.insert(names.end(), {each.on, each.off});
    for (const Word& word : plain_flags) names.push_back(word.name);
    for (const Word& word : propagation_types) names.push_back(word.name);
    std::ranges::sort(names);
    return names;
}

}  // namespace stockade::bundle
