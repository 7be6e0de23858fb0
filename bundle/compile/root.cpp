#include <sched.h>
#include <sys/mount.h>

#include <algorithm>

#include "bundle/compile/crun_annotations.hpp"
#include "bundle/compile/parts.hpp"
#include "bundle/spec/mount_options.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using Kind = jail::Mount::Kind;

// The path is not cleaned, since only the kernel can resolve ".." after a symbolic link.
std::string host_path(const std::string& path, const Options& options) {
    return path.starts_with('/') ? path : sys::join_path(options.bundle_dir, path);
}

bool has_option(const MountOptions& options, std::string_view prefix) {
    return std::ranges::any_of(options.data,
                               [&](std::string_view word) { return word.starts_with(prefix); });
}

// As with runc, a bind that lists any flag has only those that it lists, whatever its source has.
// Kubernetes relies on it to run programs from a volume on a noexec disk.
std::uint64_t unlisted_restrictions(const MountOptions& options) {
    constexpr std::uint64_t restrictions = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
                                           MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                                           MOUNT_ATTR_NOSYMFOLLOW;
    const std::uint64_t listed = options.attributes.set | options.attributes.clear;
    return options.kind == Kind::bind && listed != 0 ? restrictions & ~listed : 0;
}

// Many mounts share one instance of these filesystems, so a mount cannot set their SELinux context.
bool takes_label(const std::string& type) {
    return type != "proc" && type != "sysfs" && type != "mqueue" && type != "cgroup2";
}

void note(const jail::Mount& mount, std::string_view text, jail::Plan& plan) {
    plan.notes.push_back({.layer = "mounts", .text = fmt::format("{}: {}", mount.origin, text)});
}

void compile_data(const Spec& spec, const Mount& mount, const MountOptions& parsed,
                  const std::string& label_data, jail::Mount& out, jail::Plan& plan) {
    std::string data = text::join(parsed.data, ",");
    if (parsed.kind == Kind::bind) {
        if (!data.empty()) note(out, fmt::format("a bind mount ignores '{}'", data), plan);
        return;
    }
    const bool writable = (parsed.flags & MS_RDONLY) == 0;
    if (parsed.kind == Kind::filesystem && mount.type == "mqueue" && writable) {
        out.label = spec.linux.mount_label;
    }
    const bool labelled = parsed.kind == Kind::filesystem && takes_label(mount.type) &&
                          !has_option(parsed, "context=");
    if (labelled && !label_data.empty()) data += (data.empty() ? "" : ",") + label_data;
    out.data = std::move(data);
}

jail::Mount compile_mount(const Spec& spec, size_t index, const Options& options,
                          const std::string& label_data, jail::Plan& plan) {
    const Mount& mount = spec.mounts[index];
    const MountOptions parsed = parse_mount_options(mount);
    const bool is_new = parsed.kind == Kind::filesystem;
    const bool is_tmpfs = is_new && mount.type == "tmpfs";
    jail::Mount out{
        .kind = parsed.kind,
        .origin = fmt::format("{}: mounts[{}]", options.source, index),
        .source = parsed.kind == Kind::bind ? host_path(mount.source, options) : mount.source,
        .destination = sys::clean_path(mount.destination),
        .type = mount.type,
        .flags = parsed.flags,
        .attributes = is_new ? jail::MountAttributes{} : parsed.attributes,
        .lifted_attributes = unlisted_restrictions(parsed),
        .recursive_attributes = parsed.recursive_attributes,
        .propagation = parsed.propagation,
        .copy_up = is_tmpfs && parsed.copy_up,
        .inherit_mode = is_tmpfs && !has_option(parsed, "mode="),
        .copy_symlink = parsed.copy_symlink};
    compile_data(spec, mount, parsed, label_data, out, plan);

    if (parsed.id_map != MountOptions::IdMap::none) {
        out.id_mapping = {.maps = mount.mappings,
                          .recursive = parsed.id_map == MountOptions::IdMap::recursive};
    }
    if (parsed.copy_up && !is_tmpfs) note(out, "ignoring tmpcopyup, which is for a tmpfs", plan);
    if (!mount.destination.starts_with('/')) {
        note(out, fmt::format("a relative destination is deprecated; using '{}'", out.destination),
             plan);
    }
    return out;
}

// A bind-mounted /dev is the host's own directory, so no device nodes are made in it.
void compile_devices(const Linux& linux, jail::Root& root, jail::Plan& plan) {
    root.standard_devices = std::ranges::none_of(root.mounts, [](const jail::Mount& mount) {
        return mount.kind == Kind::bind && mount.destination == "/dev";
    });
    for (jail::Device device : linux.devices) {
        device.path = sys::clean_path(device.path);
        if (root.standard_devices || !sys::is_within(device.path, "/dev")) {
            root.devices.push_back(std::move(device));
        }
    }
    if (root.devices.size() != linux.devices.size()) {
        plan.notes.push_back({.layer = "devices",
                              .text = "no device is made in /dev, which is a bind mount",
                              .warn = false});
    }
}

jail::Root::Entry choose_entry(const Linux& linux, const Options& options) {
    if (!linux.has_namespace(CLONE_NEWNS)) return jail::Root::Entry::chroot;
    if (!options.no_pivot) return jail::Root::Entry::pivot;
    // With --no-pivot the host's mounts stay in the namespace, and private copies would keep them
    // busy after the host unmounts them.
    if ((linux.rootfs_propagation & MS_PRIVATE) != 0) {
        throw Error("{}: linux.rootfsPropagation: private is not safe with --no-pivot",
                    options.source);
    }
    return jail::Root::Entry::move;
}

}  // namespace

void compile_root(const Spec& spec, const Options& options, jail::Plan& plan) {
    const Linux& linux = spec.linux;
    const std::string label_data = label_option(spec, options);
    jail::Root root{.path = host_path(spec.root.path, options),
                    .entry = choose_entry(linux, options),
                    .read_only = spec.root.readonly,
                    .propagation = linux.rootfs_propagation,
                    .cgroups = options.cgroups,
                    .read_only_paths = linux.readonly_paths,
                    .masked_paths = linux.masked_paths,
                    .mask_data = label_data};
    root.mounts.reserve(spec.mounts.size());
    for (size_t i = 0; i < spec.mounts.size(); ++i) {
        root.mounts.push_back(compile_mount(spec, i, options, label_data, plan));
    }
    compile_devices(linux, root, plan);
    plan.root = std::move(root);
}

}  // namespace stockade::bundle
