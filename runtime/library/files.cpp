#include "runtime/library/files.hpp"

#include <linux/major.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "runtime/library/mount_tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::library {
namespace {

using Kind = JailConfig::Mount::Kind;

// null, zero, full, random and urandom: writing to them changes nothing that matters.
bool is_harmless_device(const struct stat& status) {
    constexpr unsigned minors[] = {3, 5, 7, 8, 9};
    return S_ISCHR(status.st_mode) && major(status.st_rdev) == MEM_MAJOR &&
           std::ranges::find(minors, minor(status.st_rdev)) != std::end(minors);
}

void resolve_source(ResolvedMount& mount) {
    if (mount.source.empty()) throw Error("the source is empty");
    mount.source = sys::real_path(mount.source);
    struct stat status{};
    sys::check(::stat(mount.source.c_str(), &status), "examine '{}'", mount.source);
    mount.is_device = S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode);
    if (mount.is_device && mount.kind == Kind::readonly_bind && !is_harmless_device(status)) {
        throw Error("'{}' is a device, which no mount can make read-only", mount.source);
    }
}

ResolvedMount resolve(const JailConfig::Mount& written) {
    ResolvedMount mount{written};
    if ((mount.source + mount.destination).find('\0') != std::string::npos) {
        throw Error("a path holds a NUL");
    }
    if (!mount.destination.starts_with('/')) throw Error("the destination must be absolute");
    mount.destination = sys::clean_path(mount.destination);
    if (mount.destination == "/") {
        throw Error("the root is always a new tmpfs; bind the folders in it one by one");
    }
    if (mount.is_bind()) {
        resolve_source(mount);
    } else if (!mount.source.empty()) {
        throw Error("only a bind has a source");
    }
    return mount;
}

// Whether the config decides what is at `path`, which is an entry of /dev.
bool is_provided(const std::vector<ResolvedMount>& mounts, const std::string& path) {
    return std::ranges::any_of(mounts, [&](const ResolvedMount& mount) {
        return mount.destination == path || (mount.is_bind() && mount.destination == "/dev");
    });
}

void add_devices(std::vector<ResolvedMount>& mounts, std::initializer_list<const char*> paths) {
    for (const char* path : paths) {
        if (is_provided(mounts, path) || ::access(path, F_OK) < 0) continue;
        mounts.push_back({{Kind::bind, path, path}, true});
    }
}

bool may_contain_devices(const ResolvedMount& mount) {
    return mount.is_device || (mount.kind == Kind::bind && sys::is_within(mount.source, "/dev"));
}

jail::Mount plan_mount(const ResolvedMount& mount) {
    jail::Mount planned{.origin = "mount", .source = mount.source, .destination = mount.place};
    if (mount.is_bind()) {
        planned.kind = jail::Mount::Kind::bind;
        planned.flags = MS_REC;
        std::uint64_t& set = planned.recursive_attributes.set;
        set = MOUNT_ATTR_NOSUID | (may_contain_devices(mount) ? 0 : MOUNT_ATTR_NODEV);
        // A device stays writable on a read-only mount, but its owner cannot change its mode.
        if (mount.kind == Kind::readonly_bind || mount.is_device) set |= MOUNT_ATTR_RDONLY;
    } else if (mount.kind == Kind::tmpfs) {
        planned.source = planned.type = "tmpfs";
        planned.data = "mode=1777";
        planned.flags = MS_NOSUID | MS_NODEV;
    } else {
        // Read-only, since uid 0 needs no capability to write the host's sysctls.
        planned.source = planned.type = "proc";
        planned.flags = MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_RDONLY;
    }
    return planned;
}

}  // namespace

std::vector<ResolvedMount> resolve_mounts(const JailConfig& config, bool usual_devices,
                                          const std::vector<jail::Link>& links) {
    std::vector<ResolvedMount> mounts;
    mounts.reserve(config.mounts.size());
    for (const JailConfig::Mount& written : config.mounts) {
        mounts.push_back(in_context(fmt::format("mount on '{}'", written.destination),
                                    [&] { return resolve(written); }));
    }
    add_devices(mounts, {"/dev/null", "/dev/zero", "/dev/urandom"});
    if (config.profile == Profile::vmm) add_devices(mounts, {"/dev/kvm"});
    if (usual_devices) {
        add_devices(mounts, {"/dev/full", "/dev/random", "/dev/tty"});
        if (!is_provided(mounts, "/dev/shm")) mounts.push_back({{Kind::tmpfs, {}, "/dev/shm"}});
    }
    order_mounts(mounts, links);
    return mounts;
}

bool add_terminals_and_links(jail::Root& root, const std::vector<ResolvedMount>& mounts) {
    const auto is_free = [&](const std::string& path) {
        return !is_provided(mounts, path) && std::ranges::none_of(mounts, [&](const auto& mount) {
            return sys::is_within(mount.place, path);
        });
    };
    const jail::Link links[] = {{"/dev/fd", "/proc/self/fd"},
                                {"/dev/stdin", "/proc/self/fd/0"},
                                {"/dev/stdout", "/proc/self/fd/1"},
                                {"/dev/stderr", "/proc/self/fd/2"},
                                {"/dev/ptmx", "pts/ptmx"}};
    for (const jail::Link& link : links) {
        if (is_free(link.path)) root.links.push_back(link);
    }
    if (!is_free("/dev/pts")) return false;
    root.mounts.push_back({.origin = "mount",
                           .source = "devpts",
                           .destination = "/dev/pts",
                           .type = "devpts",
                           .data = "newinstance,ptmxmode=0666,mode=0600",
                           .flags = MS_NOSUID | MS_NOEXEC});
    return true;
}

jail::Root minimal_root(const std::vector<ResolvedMount>& mounts, bool as_root) {
    jail::Root root{.read_only = true, .propagation = MS_PRIVATE};
    for (const ResolvedMount& mount : mounts) {
        root.mounts.push_back(plan_mount(mount));
        if (mount.kind != Kind::proc) continue;
        root.masked_paths.push_back(mount.place + "/keys");
        if (!as_root) continue;
        // They reveal the layout of the host's memory, and only their mode protects them.
        for (const char* name : {"/kpagecgroup", "/kpagecount", "/kpageflags", "/slabinfo",
                                 "/timer_list", "/vmallocinfo"}) {
            root.masked_paths.push_back(mount.place + name);
        }
    }
    return root;
}

void confine_to_sources(landlock::Ruleset& ruleset, const std::vector<ResolvedMount>& mounts) {
    namespace ll = sys::landlock;
    ruleset.handled.files = ll::rights_of(ruleset.kernel_abi).files;
    for (const ResolvedMount& mount : mounts) {
        if (!mount.is_bind()) continue;
        ll::Access access = ll::execute | ll::read_file | ll::read_dir | ll::resolve_unix;
        if (mount.kind == Kind::bind || mount.is_device) access = ~(ll::make_char | ll::make_block);
        ruleset.paths.push_back(
            {.path = mount.source, .access = access & ruleset.handled.files, .word = mount.source});
    }
}

}  // namespace stockade::library
