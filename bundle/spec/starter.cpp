#include "bundle/spec/starter.hpp"

#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

using text::words;

void write_process(json::Writer& out) {
    out.field("terminal", true);
    out.key("user").object([&] { out.field("uid", 0).field("gid", 0); });
    out.key("args").list(words("sh"));
    out.key("env").list(
        words("PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin TERM=xterm"));
    out.field("cwd", "/");
    out.key("capabilities").object([&] {
        for (const char* set : {"bounding", "effective", "permitted"}) {
            out.key(set).list(words("CAP_AUDIT_WRITE CAP_KILL CAP_NET_BIND_SERVICE"));
        }
    });
    out.key("rlimits").array([&] {
        out.object(
            [&] { out.field("type", "RLIMIT_NOFILE").field("hard", 1024).field("soft", 1024); });
    });
    out.field("noNewPrivileges", true);
}

void write_mounts(json::Writer& out, bool rootless) {
    const auto mount = [&](const char* destination, const char* type, const char* source,
                           std::string_view options) {
        out.object([&] {
            out.field("destination", destination).field("type", type).field("source", source);
            if (!options.empty()) out.key("options").list(words(options));
        });
    };
    const std::string pts_options = "nosuid noexec newinstance ptmxmode=0666 mode=0620";
    mount("/proc", "proc", "proc", "");
    mount("/dev", "tmpfs", "tmpfs", "nosuid strictatime mode=755 size=65536k");
    // The tty group is not among a single user's ids.
    mount("/dev/pts", "devpts", "devpts", rootless ? pts_options : pts_options + " gid=5");
    mount("/dev/shm", "tmpfs", "shm", "nosuid noexec nodev mode=1777 size=65536k");
    mount("/dev/mqueue", "mqueue", "mqueue", "nosuid noexec nodev");
    if (rootless) {
        // Only the owner of the network namespace can mount a new sysfs. The bind brings the
        // host's mounts below /sys along, so they are made read-only too.
        mount("/sys", "none", "/sys", "rbind nosuid noexec nodev ro rro");
    } else {
        mount("/sys", "sysfs", "sysfs", "nosuid noexec nodev ro");
    }
    mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid noexec nodev relatime ro");
}

void write_linux(json::Writer& out, const Starter& starter) {
    const auto map_to_root = [&](const char* key, std::uint32_t id) {
        out.key(key).array([&] {
            out.object([&] { out.field("containerID", 0).field("hostID", id).field("size", 1); });
        });
    };
    if (starter.rootless) {
        map_to_root("uidMappings", starter.rootless->uid);
        map_to_root("gidMappings", starter.rootless->gid);
    } else {
        out.key("resources").object([&] {
            out.key("devices").array(
                [&] { out.object([&] { out.field("allow", false).field("access", "rwm"); }); });
        });
    }

    auto types = words(starter.rootless ? "pid ipc uts mount user" : "pid network ipc uts mount");
    if (starter.cgroup_namespace) types.emplace_back("cgroup");
    out.key("namespaces").array([&] {
        for (const std::string_view type : types) out.object([&] { out.field("type", type); });
    });
    out.key("maskedPaths")
        .list(words("/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats "
                    "/proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi "
                    "/sys/firmware /sys/devices/virtual/powercap"));
    out.key("readonlyPaths")
        .list(words("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"));
}

}  // namespace

std::string starter_config(const Starter& starter) {
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("ociVersion", starter.version);
        out.key("process").object([&] { write_process(out); });
        out.key("root").object([&] { out.field("path", "rootfs").field("readonly", true); });
        out.field("hostname", "stockade");
        out.key("mounts").array([&] { write_mounts(out, starter.rootless.has_value()); });
        out.key("linux").object([&] { write_linux(out, starter); });
    });
    return out.line();
}

}  // namespace stockade::bundle
