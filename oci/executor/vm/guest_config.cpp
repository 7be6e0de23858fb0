#include "oci/executor/vm/guest_config.hpp"

#include <sched.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include <algorithm>

#include "bundle/spec/words.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/version.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_copy.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/guest/layout.hpp"
#include "runtime/vm/helper.hpp"

namespace stockade::oci::in_vm {
namespace {

void copy_members(const json::Node& from, std::initializer_list<const char*> keys,
                  json::Writer& out) {
    for (const char* key : keys) {
        if (const json::Node member = from[key]) json::copy(member, out.key(key));
    }
}

void write_scheduling(const bundle::Process& process, json::Writer& out) {
    if (const auto& scheduler = process.scheduler) {
        out.key("scheduler").object([&] {
            out.field("policy",
                      name_of(bundle::scheduler_policies, static_cast<int>(scheduler->policy)));
            out.field("nice", scheduler->nice).field("priority", scheduler->priority);
            out.field("runtime", scheduler->runtime).field("deadline", scheduler->deadline);
            out.field("period", scheduler->period).key("flags").array([&] {
                for (const auto& [name, flag] : bundle::scheduler_flags) {
                    if ((scheduler->flags & static_cast<unsigned>(flag)) != 0) out.value(name);
                }
            });
        });
    }
    if (const auto& io = process.io_priority) {
        out.key("ioPriority").object([&] {
            out.field("class", name_of(bundle::io_classes, io->io_class));
            out.field("priority", io->priority);
        });
    }
}

void write_process(const bundle::Process& process, const std::vector<std::string>& env,
                   json::Writer& out) {
    out.field("terminal", process.terminal).field("cwd", process.cwd);
    out.key("args").list(process.args).key("env").list(env);
    out.field("noNewPrivileges", process.no_new_privileges);
    if (const auto& size = process.console_size) {
        out.key("consoleSize").object([&] {
            out.field("height", size->height).field("width", size->width);
        });
    }
    out.key("user").object([&] {
        out.field("uid", process.user.uid).field("gid", process.user.gid);
        out.field("umask", process.user.umask)
            .key("additionalGids")
            .list(process.user.additional_gids);
    });
    if (const auto& sets = process.capabilities) {
        out.key("capabilities").object([&] {
            out.key("bounding").list(sets->bounding).key("effective").list(sets->effective);
            out.key("permitted").list(sets->permitted).key("inheritable").list(sets->inheritable);
            out.key("ambient").list(sets->ambient);
        });
    }
    out.key("rlimits").array([&] {
        for (const jail::ResourceLimit& limit : process.rlimits) {
            out.object([&] {
                out.field("type", limit.name).field("soft", limit.soft).field("hard", limit.hard);
            });
        }
    });
    write_scheduling(process, out);
}

// `limits` are those of vm::guest_limits().
void write_limits(const cgroup::Resources& limits, json::Writer& out) {
    if (limits.memory.limit) {
        out.key("memory").object([&] { out.field("limit", limits.memory.limit); });
    }
    if (limits.pids_limit) out.key("pids").object([&] { out.field("limit", limits.pids_limit); });
    out.key("unified").object([&] {
        for (const auto& [file, value] : limits.unified) out.field(file, value);
    });
}

void write_device_rule(const cgroup::DeviceRule& rule, json::Writer& out) {
    out.object([&] {
        out.field("allow", rule.allow).field("type", std::string_view(&rule.type, 1));
        out.field("major", rule.major).field("minor", rule.minor).field("access", rule.access);
    });
}

void write_devices(const Prepared& prepared, const Split& split, json::Writer& out) {
    out.key("devices").array([&] {
        for (const jail::Device& device : split.devices) {
            out.object([&] {
                out.field("path", device.path).field("type", S_ISFIFO(device.mode) ? "p" : "c");
                out.field("major", major(device.number)).field("minor", minor(device.number));
                out.field("fileMode", device.mode & ALLPERMS);
                out.field("uid", device.uid).field("gid", device.gid);
            });
        }
    });
    const cgroup::Resources& resources = prepared.spec.linux.resources;
    out.key("resources").object([&] {
        write_limits(vm::guest_limits(resources), out);
        out.key("devices").array([&] {
            for (const cgroup::DeviceRule& rule : resources.devices) write_device_rule(rule, out);
            // The devices that replace binds need rules too, which a rootless engine leaves out.
            for (size_t i = prepared.spec.linux.devices.size(); i < split.devices.size(); ++i) {
                const dev_t number = split.devices[i].number;
                write_device_rule({true, 'c', major(number), minor(number), "rwm"}, out);
            }
        });
    });
}

// The file server only reads and writes files, so the guest has to apply most of these.
void add_restrictions(FdRef mount, std::vector<std::string>& options) {
    constexpr unsigned long no_symlinks = 0x2000;  // ST_NOSYMFOLLOW, since Linux 5.10
    constexpr std::pair<unsigned long, const char*> restrictions[] = {{ST_RDONLY, "ro"},
                                                                      {ST_NOSUID, "nosuid"},
                                                                      {ST_NODEV, "nodev"},
                                                                      {ST_NOEXEC, "noexec"},
                                                                      {no_symlinks, "nosymfollow"}};
    struct statvfs status{};
    sys::check(::fstatvfs(mount.get(), &status), "examine a mount");
    for (const auto& [flag, option] : restrictions) {
        if ((status.f_flag & flag) != 0) options.emplace_back(option);
    }
}

void write_mounts(const Split& split, const sys::Process& stand_in, json::Writer& out) {
    const Fd tree =
        sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/root", stand_in.pid()), O_PATH);
    for (auto [mount, is_from_host] : split.mounts) {
        if (is_from_host) {
            // Resolved here, since the guest would follow the image's absolute links in its own
            // root.
            const Fd place = sys::find_in_root(tree, mount.destination, O_PATH);
            const bool is_covered = !place || !sys::is_mount_root(place);
            if (is_covered) continue;
            mount.source =
                vm::guest::share + sys::read_link(FdRef::cwd(), sys::descriptor_path(place));
            add_restrictions(place, mount.options);
        }
        out.object([&, &each = mount] {
            out.field("destination", each.destination).field("source", each.source);
            out.field("type", each.type.empty() ? "bind" : each.type)
                .key("options")
                .list(each.options);
        });
    }
}

std::string text_of(const policy::Written& written) {
    return written.is_json() ? written.json : text::join(written.words, " ");
}

// Visits each extension that the guest applies, with its key.
template <class Visit>
void for_each_of_guest(const Visit& visit) {
    for (const Extension* extension : all_extensions()) {
        if (extension->applies_in_guest) visit(*extension, extension->annotation.key);
    }
}

void write_annotations(const Prepared& prepared, json::Writer& out) {
    for (const auto& [key, value] : prepared.spec.annotations) {
        // The host has applied crun's annotations, and the guest must not apply them again.
        if (key.starts_with(annotation_prefix) || key.starts_with("run.oci.")) continue;
        out.field(key, value);
    }
    for_each_of_guest([&](const Extension&, std::string_view key) {
        if (const auto written = prepared.policies.annotation(key)) {
            out.field(fmt::format("{}{}", annotation_prefix, key), text_of(*written));
        }
    });
}

// The guest learns nothing else of the operator config.
std::string encode_operator_config(const policy::OperatorConfig& config) {
    json::Writer out;
    out.object([&] {
        out.key("floor").object([&] {
            for_each_of_guest([&](const Extension&, std::string_view key) {
                if (const auto floor = config.floor(key)) out.field(key, text_of(*floor));
            });
        });
        for_each_of_guest([&](const Extension& extension, std::string_view) {
            for (const std::string_view name : extension.sections) {
                if (const json::Node section = config.section(name))
                    json::copy(section, out.key(name));
            }
        });
    });
    return out.text();
}

// A pod's containers have the name of the UTS namespace that they join.
std::string host_name(const bundle::Spec& spec, const sys::Process& stand_in) {
    if (!spec.hostname.empty()) return spec.hostname;
    return sys::run_in_child([&] {
        vm::enter_namespaces(stand_in, CLONE_NEWUTS);
        utsname names{};
        sys::check(::uname(&names), "read the host name");
        return std::string(names.nodename);
    });
}

void write_linux(const Prepared& prepared, const Split& split, const json::Node& original,
                 json::Writer& out) {
    copy_members(original,
                 {"maskedPaths", "personality", "readonlyPaths", "rootfsPropagation", "seccomp",
                  "sysctl", "timeOffsets"},
                 out);
    out.field("cgroupsPath", "/container").key("namespaces").array([&] {
        for (const bundle::Word& type : bundle::namespace_types) {
            const bool is_user = type.value == CLONE_NEWUSER;
            const bool is_optional = is_user || type.value == CLONE_NEWTIME;
            if (is_optional && !prepared.spec.linux.has_namespace(type.value)) continue;
            out.object([&] {
                out.field("type", type.name);
                if (is_user) out.field("path", vm::guest::user_namespace);
            });
        }
    });
    write_devices(prepared, split, out);
}

std::string encode_config(const Prepared& prepared, const Split& split,
                          const std::vector<std::string>& env, const sys::Process& stand_in) {
    const bundle::Spec& spec = prepared.spec;
    const json::Document document(prepared.config_text, prepared.source);
    const json::Node original = document.root();
    json::Writer out;
    out.object([&] {
        out.field("ociVersion", spec_version).field("hostname", host_name(spec, stand_in));
        out.field("domainname", spec.domainname).key("root").object([&] {
            out.field("path", vm::guest::root).field("readonly", spec.root.readonly);
        });
        if (spec.process)
            out.key("process").object([&] { write_process(*spec.process, env, out); });
        out.key("mounts").array([&] { write_mounts(split, stand_in, out); });
        out.key("hooks").object([&] { copy_members(original["hooks"], {"startContainer"}, out); });
        out.key("annotations").object([&] { write_annotations(prepared, out); });
        out.key("linux").object([&] { write_linux(prepared, split, original["linux"], out); });
    });
    return out.text();
}

}  // namespace

std::string encode_creation(const Prepared& prepared, const Split& split,
                            const std::vector<std::string>& env, const sys::Process& stand_in) {
    json::Writer out;
    out.object([&] {
        out.field("id", prepared.record.id).field("keyring", prepared.record.has_keyring);
        out.field("config", encode_config(prepared, split, env, stand_in));
        out.field("operatorConfig", encode_operator_config(prepared.policies.config));
        out.key("addedFiles").list(split.added_files);
        if (!prepared.spec.linux.has_namespace(CLONE_NEWUSER)) return;
        // From the kernel, since a config that joins a namespace need not have them.
        out.key("idMaps").object([&] {
            for (const char* file : {"uid_map", "gid_map"}) {
                out.field(file, sys::read_file(FdRef::cwd(),
                                               fmt::format("/proc/{}/{}", stand_in.pid(), file)));
            }
        });
    });
    return out.text();
}

std::string encode_process(const bundle::Process& process, const std::vector<std::string>& env) {
    json::Writer out;
    return out.object([&] { write_process(process, env, out); }).text();
}

std::string encode_limits(const cgroup::Resources& limits) {
    json::Writer out;
    return out.object([&] { write_limits(limits, out); }).text();
}

}  // namespace stockade::oci::in_vm
