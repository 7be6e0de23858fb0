#include "oci/reports/features.hpp"

#include "bundle/compile/crun_annotations.hpp"
#include "bundle/spec/mount_options.hpp"
#include "bundle/spec/words.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/version.hpp"
#include "runtime/seccomp/compile.hpp"
#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

template <class Table>
void write_names(json::Writer& out, std::string_view key, const Table& table) {
    out.key(key).array([&] {
        for (const auto& entry : table) out.value(entry.name);
    });
}

// An object in which each of the space-separated `switches` is true.
void write_switches(json::Writer& out, std::string_view key, std::string_view switches) {
    out.key(key).object([&] {
        for (const std::string_view name : text::words(switches)) out.field(name, true);
    });
}

void write_seccomp(json::Writer& out) {
    out.field("enabled", true);
    write_names(out, "actions", seccomp::action_names);
    write_names(out, "operators", seccomp::operator_names);
    write_names(out, "archs", seccomp::architecture_names);
    write_names(out, "knownFlags", seccomp::flag_names);
    write_names(out, "supportedFlags", seccomp::flag_names);
}

void write_linux(json::Writer& out) {
    write_names(out, "namespaces", bundle::namespace_types);
    out.key("capabilities").list(sys::capability_names(~sys::CapabilityMask{0}));
    write_switches(out, "cgroup", "v1 v2 systemd systemdUser rdma");
    out.key("seccomp").object([&] { write_seccomp(out); });
    write_switches(out, "apparmor", "enabled");
    write_switches(out, "selinux", "enabled");
    write_switches(out, "intelRdt", "enabled schemata monitoring");
    out.key("memoryPolicy").object([&] {
        write_names(out, "modes", bundle::memory_policy_modes);
        write_names(out, "flags", bundle::memory_policy_flags);
    });
    out.key("mountExtensions").object([&] { write_switches(out, "idmap", "enabled"); });
    write_switches(out, "netDevices", "enabled");
}

}  // namespace

std::string features_document() {
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("ociVersionMin", "1.0.0").field("ociVersionMax", spec_version);
        out.key("hooks").list(text::words(
            "prestart createRuntime createContainer startContainer poststart poststop"));
        out.key("mountOptions").list(bundle::known_mount_options());
        out.key("linux").object([&] { write_linux(out); });
        out.key("annotations").object([&] {
            out.field("io.github.seccomp.libseccomp.version", seccomp::library_version());
            out.field("io.stockade.version", version()).field("io.stockade.commit", commit());
            out.field("org.opencontainers.runc.checkpoint.enabled", "true");
            for (const Extension* extension : all_extensions()) {
                if (extension->write_features != nullptr) extension->write_features(out);
            }
        });
        out.key("potentiallyUnsafeConfigAnnotations").array([&] {
            out.value(annotation_prefix)
                .value("org.systemd.property.")
                .value(bundle::keep_groups_annotation);
        });
    });
    return out.line();
}

}  // namespace stockade::oci
