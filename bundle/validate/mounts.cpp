#include <sched.h>

#include <algorithm>

#include "bundle/spec/mount_options.hpp"
#include "bundle/validate/problems.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using Kind = jail::Mount::Kind;

// The files that tools such as LXCFS replace. Any other mount inside /proc could redirect what
// the runtime, or a program in the container, writes there.
constexpr std::string_view replaceable_in_proc[] = {"/proc/cpuinfo",
                                                    "/proc/diskstats",
                                                    "/proc/loadavg",
                                                    "/proc/meminfo",
                                                    "/proc/slabinfo",
                                                    "/proc/stat",
                                                    "/proc/swaps",
                                                    "/proc/uptime",
                                                    "/proc/sys/crypto/fips_enabled",
                                                    "/proc/sys/kernel/ns_last_pid"};

std::string field(size_t index, std::string_view key) {
    return fmt::format("mounts[{}]{}", index, key);
}

void check_destination(const Mount& mount, Kind kind, size_t index, Problems& problems) {
    if (mount.destination.empty()) problems.add(field(index, ".destination"), "must not be empty");
    const std::string path = sys::clean_path(mount.destination);
    if (path == "/proc") {
        if (kind != Kind::bind && kind != Kind::remount && mount.type != "proc") {
            problems.add(field(index, ".destination"), "only a proc filesystem may be on /proc");
        }
    } else if (sys::is_within(path, "/proc") &&
               std::ranges::find(replaceable_in_proc, path) == std::end(replaceable_in_proc)) {
        problems.add(field(index, ".destination"), "'{}' is inside /proc", mount.destination);
    }
}

// The kernel ignores a bind's data, so a misspelt "ro" would silently leave it writable.
void check_bind_options(const MountOptions& options, size_t index, Problems& problems) {
    for (const std::string_view word : options.data) {
        if (word.find('=') != std::string_view::npos) continue;
        problems.add(field(index, ".options"), "'{}' is not an option of a bind mount{}", word,
                     text::suggestion(word, known_mount_options()));
    }
}

void check_id_mapping(const Spec& spec, size_t index, Kind kind, Problems& problems) {
    const jail::IdMaps& maps = spec.mounts[index].mappings;
    if (kind != Kind::bind) problems.add(field(index, ""), "only a bind mount can be id-mapped");
    if (maps.uids.empty() != maps.gids.empty()) {
        problems.add(field(index, ""), "uidMappings and gidMappings must be given together");
    } else if (maps.uids.empty() && !spec.linux.has_namespace(CLONE_NEWUSER)) {
        problems.add(field(index, ""),
                     "an id-mapped mount needs uidMappings and gidMappings, or a user namespace");
    }
    check_mappings(maps, field(index, ""), problems);
}

}  // namespace

void check_mounts(const Spec& spec, Problems& problems) {
    for (size_t i = 0; i < spec.mounts.size(); ++i) {
        const Mount& mount = spec.mounts[i];
        const MountOptions options = parse_mount_options(mount);
        check_destination(mount, options.kind, i, problems);
        if (options.kind == Kind::bind) {
            if (mount.source.empty()) problems.add(field(i, ".source"), "a bind mount needs one");
            check_bind_options(options, i, problems);
        }
        if (options.kind == Kind::filesystem && mount.type.empty()) {
            problems.add(field(i, ".type"), "is required unless the options have bind or rbind");
        }
        if (options.id_map != MountOptions::IdMap::none) {
            check_id_mapping(spec, i, options.kind, problems);
        }
    }
}

}  // namespace stockade::bundle
