#include "oci/lifecycle/images.hpp"

#include <sched.h>

#include <algorithm>

#include "runtime/snapshot/records.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr const char* streams_file = "descriptors.json";  // In runc's format.
constexpr const char* protections_file = "stockade.json";
constexpr int protections_format = 1;
constexpr std::string_view egress_protection = "an egress policy";
constexpr std::string_view label_prefix = "the security label ";

// Equal for profiles with the same rules, in whatever order an engine lists them.
std::string digest_of(const seccomp::Profile& profile) {
    std::vector<std::string> lines{fmt::format("default {} {}",
                                               static_cast<unsigned>(profile.default_action),
                                               profile.default_errno_ret.value_or(EPERM))};
    for (const auto each : profile.architectures) lines.push_back(fmt::format("arch {}", each));
    for (const seccomp::Rule& rule : profile.syscalls) {
        std::string effect = fmt::format(" {} {}", static_cast<unsigned>(rule.action),
                                         rule.errno_ret.value_or(EPERM));
        for (const seccomp::Condition& each : rule.args) {
            effect += fmt::format(" {}/{}/{}/{}", each.index, static_cast<unsigned>(each.op),
                                  each.value, each.value_two);
        }
        for (const std::string& name : rule.names) lines.push_back(name + effect);
    }
    std::ranges::sort(lines);
    return snapshot::short_digest(text::join(lines, "\n"));
}

void add_process_protections(const bundle::Process& process, std::vector<std::string>& all) {
    all.push_back(fmt::format("user {}:{}", process.user.uid, process.user.gid));
    if (process.no_new_privileges) all.emplace_back("noNewPrivileges");
    for (const std::string& label : {process.apparmor_profile, process.selinux_label}) {
        if (!label.empty()) all.push_back(std::string(label_prefix) + label);
    }
    sys::CapabilityMask lacking = sys::kernel_capabilities();
    for (const std::string& name : process.capabilities.value_or(bundle::Capabilities{}).bounding) {
        if (const auto number = sys::capability_number(name)) {
            lacking &= ~sys::capability_bit(*number);
        }
    }
    for (const std::string& name : sys::capability_names(lacking)) all.push_back("no " + name);
}

// Each reads well after "the config asks for".
std::vector<std::string> protections_of(const Confinement& confinement) {
    const bundle::Spec& spec = confinement.spec;
    const bundle::Policies& policies = confinement.policies;
    std::vector<std::string> all;
    for (const std::string& profile : {policies.config.floor.jail, policies.jail}) {
        if (!profile.empty()) all.push_back("the jail profile " + profile);
    }
    if (confinement.has_egress) all.emplace_back(egress_protection);
    if (spec.process) add_process_protections(*spec.process, all);
    if (spec.linux.seccomp) all.push_back("the seccomp profile " + digest_of(*spec.linux.seccomp));
    if (spec.root.readonly) all.emplace_back("a read-only root");
    for (const std::string& path : spec.linux.masked_paths) all.push_back("a mask on " + path);
    for (const std::string& path : spec.linux.readonly_paths) all.push_back("read-only " + path);
    for (const bundle::Mount& mount : spec.mounts) {
        if (std::ranges::any_of(mount.options,
                                [](auto& word) { return word == "ro" || word == "rro"; })) {
            all.push_back("read-only " + mount.destination);
        }
    }
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if (!spec.linux.has_namespace(kind.flag)) continue;
        all.push_back(fmt::format("a {} {} namespace",
                                  spec.linux.creates_namespace(kind.flag) ? "new" : "joined",
                                  kind.file));
    }
    for (const auto& [inside, outside, count] : spec.linux.mappings.uids) {
        all.push_back(fmt::format("the uid mapping {}:{}:{}", inside, outside, count));
    }
    return all;
}

}  // namespace

std::vector<std::string> name_streams() {
    std::vector<std::string> names;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        struct statx status{};
        sys::check(::statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_MNT_ID, &status),
                   "examine descriptor {}", fd);
        if (S_ISFIFO(status.stx_mode)) {
            names.push_back(fmt::format("pipe:[{}]", status.stx_ino));
        } else if (S_ISREG(status.stx_mode)) {
            names.push_back(fmt::format("file[{:x}:{:x}]", status.stx_mnt_id, status.stx_ino));
        } else {
            names.emplace_back("/dev/null");
        }
    }
    return names;
}

const char* external_namespace_key(int type) {
    return type == CLONE_NEWNET ? "extRootNetNS" : "extRootPidNS";
}

std::vector<ExternalMount> external_mounts(const jail::Root& root) {
    std::vector<ExternalMount> found;
    const auto add = [&](const std::string& destination, const std::string& source) {
        found.push_back({destination, destination, source});
    };
    for (const jail::Mount& mount : root.mounts) {
        if (mount.kind == jail::Mount::Kind::bind) add(mount.destination, mount.source);
        if (mount.kind != jail::Mount::Kind::cgroup) continue;
        for (const jail::CgroupView& view : root.cgroups) {
            if (!view.name.empty()) add(sys::join_path(mount.destination, view.name), view.path);
        }
    }
    // In a user namespace these are binds of the host's. CRIU ignores the others.
    for (const jail::Device& device : root.devices) add(device.path, device.path);
    for (const char* name : {"null", "zero", "full", "random", "urandom", "tty"}) {
        add(std::string("/dev/") + name, std::string("/dev/") + name);
    }
    for (const std::string& path : root.masked_paths) {
        found.push_back({path, "/dev/null", "/dev/null"});
    }
    return found;
}

void write_image_records(const std::string& images, const std::vector<std::string>& streams,
                         const Confinement& confinement) {
    json::Writer out;
    out.object([&] {
        out.field("version", protections_format);
        out.key("protections").list(protections_of(confinement));
    });
    const Fd folder = sys::open_directory(FdRef::cwd(), images);
    sys::replace_file(folder, protections_file, out.line());
    sys::replace_file(folder, streams_file, json::Writer().list(streams).text());
}

void require_protections(const std::string& images, const Confinement& confinement,
                         bool replaces_label) {
    const bundle::Policies& policies = confinement.policies;
    require_no_landlock(policies);
    const std::string path = sys::join_path(images, protections_file);
    const auto content = sys::read_file_if_exists(FdRef::cwd(), path);
    if (!content) {
        if (confinement.has_egress || !policies.jail.empty() ||
            !policies.config.floor.jail.empty()) {
            throw Error(
                "'{}' is another runtime's checkpoint, which lacks the jail profile or "
                "egress policy that this container must have",
                images);
        }
        return;
    }
    const json::Document document(*content, path);
    json::read_version(document.root(), protections_format);
    const std::vector<std::string> saved = document.root()["protections"].strings();
    const auto was_saved = [&](std::string_view each) {
        return std::ranges::find(saved, each) != saved.end();
    };
    if (was_saved(egress_protection) && !confinement.has_egress) {
        throw Error("the processes were saved under an egress policy, and this config has none");
    }
    for (const std::string& each : protections_of(confinement)) {
        if (was_saved(each) || (replaces_label && each.starts_with(label_prefix))) continue;
        throw Error("the config asks for {}, which the processes did not have when they were saved",
                    each);
    }
}

std::vector<std::string> read_streams(const std::string& images) {
    const std::string path = sys::join_path(images, streams_file);
    const auto content = sys::read_file_if_exists(FdRef::cwd(), path);
    if (!content) throw Error("'{}' holds no checkpoint", images);
    return json::Document(*content, path).root().strings();
}

void require_no_landlock(const bundle::Policies& policies) {
    if (!policies.landlock && !policies.config.floor.landlock) return;
    throw Error(
        "the container has a Landlock policy, which CRIU can neither save nor restore, so its "
        "processes would come back unconfined; a snapshot of its files alone works");
}

}  // namespace stockade::oci
