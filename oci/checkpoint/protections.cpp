#include "oci/checkpoint/protections.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "bundle/compile/crun_annotations.hpp"
#include "bundle/spec/words.hpp"
#include "runtime/sys/digest.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using Phrases = std::vector<std::string>;

constexpr const char* protections_file = "stockade.json";
constexpr int protections_format = 1;
constexpr std::string_view label_prefix = "the security label ";

// Stands for the unknown groups that run.oci.keep_original_groups keeps. No group has this id.
constexpr auto callers_groups = static_cast<gid_t>(-1);

template <class Range, class Value>
bool contains(const Range& range, const Value& value) {
    return std::ranges::find(range, value) != std::ranges::end(range);
}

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
    return text::short_digest(text::join(lines, "\n"));
}

// "no CAP_CHOWN" and `suffix`, for each capability that is not among `names`.
void add_lacking(const std::vector<std::string>& names, std::string_view suffix, Phrases& all) {
    sys::CapabilityMask lacking = sys::kernel_capabilities();
    for (const std::string& name : names) {
        if (const auto number = sys::capability_number(name)) {
            lacking &= ~sys::capability_bit(*number);
        }
    }
    for (const std::string& name : sys::capability_names(lacking)) {
        all.push_back(fmt::format("no {}{}", name, suffix));
    }
}

void add_process(const bundle::Process& process, Phrases& all, Protections::Details& details) {
    all.push_back(fmt::format("user {}:{}", process.user.uid, process.user.gid));
    if (process.no_new_privileges) all.emplace_back("noNewPrivileges");
    for (const std::string& label : {process.apparmor_profile, process.selinux_label}) {
        if (!label.empty()) all.push_back(std::string(label_prefix) + label);
    }
    const bundle::Capabilities sets = process.capabilities.value_or(bundle::Capabilities{});
    add_lacking(sets.bounding, "", all);
    add_lacking(sets.effective, " in the effective set", details.phrases);
    add_lacking(sets.permitted, " in the permitted set", details.phrases);
    add_lacking(sets.inheritable, " in the inheritable set", details.phrases);
    add_lacking(sets.ambient, " in the ambient set", details.phrases);
    details.groups = process.user.additional_gids;
    details.limits = process.rlimits;
}

void add_mounts(const bundle::Spec& spec, Phrases& all, Phrases& details) {
    if (spec.root.readonly) all.emplace_back("a read-only root");
    for (const std::string& path : spec.linux.masked_paths) all.push_back("a mask on " + path);
    for (const std::string& path : spec.linux.readonly_paths) all.push_back("read-only " + path);
    for (const bundle::Mount& mount : spec.mounts) {
        const bool is_recursive = contains(mount.options, "rro");
        if (is_recursive || contains(mount.options, "ro")) {
            all.push_back("read-only " + mount.destination);
        }
        if (is_recursive) details.push_back("rro on " + mount.destination);
        for (const std::string flag : {"nosuid", "nodev", "noexec", "nosymfollow"}) {
            const bool recursively = contains(mount.options, "r" + flag);
            if (recursively) details.push_back(fmt::format("r{} on {}", flag, mount.destination));
            if (recursively || contains(mount.options, flag)) {
                details.push_back(fmt::format("{} on {}", flag, mount.destination));
            }
        }
    }
}

void add_namespaces(const bundle::Spec& spec, Phrases& all, Phrases& details) {
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if (!spec.linux.has_namespace(kind.flag)) continue;
        all.push_back(fmt::format("a {} {} namespace",
                                  spec.linux.creates_namespace(kind.flag) ? "new" : "joined",
                                  kind.file));
    }
    for (const auto& [inside, outside, count] : spec.linux.mappings.uids) {
        all.push_back(fmt::format("the uid mapping {}:{}:{}", inside, outside, count));
    }
    for (const auto& [inside, outside, count] : spec.linux.mappings.gids) {
        details.push_back(fmt::format("the gid mapping {}:{}:{}", inside, outside, count));
    }
}

std::optional<std::string> first_lacking(const Protections::Details& saved,
                                         const Protections::Details& wanted) {
    for (const std::string& phrase : wanted.phrases) {
        if (!contains(saved.phrases, phrase)) return phrase;
    }
    for (const gid_t group : saved.groups) {
        if (contains(wanted.groups, group)) continue;
        if (group == callers_groups) return "none of the caller's groups";
        return fmt::format("no membership of group {}", group);
    }
    for (const jail::ResourceLimit& limit : wanted.limits) {
        const auto old = std::ranges::find(saved.limits, limit.name, &jail::ResourceLimit::name);
        if (old == saved.limits.end() || limit.soft < old->soft || limit.hard < old->hard) {
            return fmt::format("{} of at most {}:{}", limit.name, limit.soft, limit.hard);
        }
    }
    return std::nullopt;
}

// The limits that the config leaves out were inherited from the engine.
void add_inherited_limits(pid_t init, std::vector<jail::ResourceLimit>& limits) {
    for (const auto& [name, resource] : bundle::rlimit_types) {
        if (std::ranges::count(limits, name, &jail::ResourceLimit::name) > 0) continue;
        rlimit limit{};
        // Reading another user's limits takes CAP_SYS_RESOURCE. An unknown one counts as unlimited.
        if (::prlimit(init, static_cast<__rlimit_resource>(resource), nullptr, &limit) < 0) {
            limit = {RLIM_INFINITY, RLIM_INFINITY};
        }
        limits.push_back(
            {.name = std::string(name), .soft = limit.rlim_cur, .hard = limit.rlim_max});
    }
}

}  // namespace

Protections Protections::of(const bundle::Spec& spec, Phrases of_extensions) {
    Phrases all = std::move(of_extensions);
    Details details;
    if (spec.process) add_process(*spec.process, all, details);
    // The listed groups stay, since under a floor they apply in place of the caller's.
    if (bundle::keeps_original_groups(spec)) details.groups.push_back(callers_groups);
    if (spec.linux.seccomp) all.push_back("the seccomp profile " + digest_of(*spec.linux.seccomp));
    add_mounts(spec, all, details.phrases);
    add_namespaces(spec, all, details.phrases);
    return {std::move(all), std::move(details)};
}

Protections Protections::decode(std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, protections_format);
    Protections saved{root["protections"].strings()};
    const json::Node details = root["details"];
    if (!details) return saved;
    const auto read_limit = [](const json::Node& node) {
        return jail::ResourceLimit{.name = node.required("type").string(),
                                   .soft = node.required("soft").as<std::uint64_t>(),
                                   .hard = node.required("hard").as<std::uint64_t>()};
    };
    saved.details = {details["protections"].strings(),
                     details["groups"].list([](const json::Node& id) { return id.as<gid_t>(); }),
                     details["rlimits"].list(read_limit)};
    return saved;
}

std::string Protections::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("version", protections_format).key("protections").list(phrases);
        if (!details) return;
        out.key("details").object([&] {
            out.key("protections").list(details->phrases).key("groups").list(details->groups);
            out.key("rlimits").array([&] {
                for (const jail::ResourceLimit& limit : details->limits) {
                    out.object([&] {
                        out.field("type", limit.name)
                            .field("soft", limit.soft)
                            .field("hard", limit.hard);
                    });
                }
            });
        });
    });
    return out.line();
}

std::optional<std::string> first_lacking(const Protections& saved, const Protections& wanted,
                                         bool replaces_label) {
    for (const std::string& phrase : wanted.phrases) {
        if (replaces_label && phrase.starts_with(label_prefix)) continue;
        if (!contains(saved.phrases, phrase)) return phrase;
    }
    if (!saved.details || !wanted.details) return std::nullopt;
    return first_lacking(*saved.details, *wanted.details);
}

CheckpointTerms checkpoint_terms(const Container& container, const Policies& policies,
                                 CriuUse use) {
    CheckpointTerms all;
    for (const Extension* extension : all_extensions()) {
        const CheckpointTerms terms = extension->checkpoint(container, policies, use);
        all.required.insert(all.required.end(), terms.required.begin(), terms.required.end());
        all.excluded.insert(all.excluded.end(), terms.excluded.begin(), terms.excluded.end());
    }
    return all;
}

void write_protections(const std::string& images, const Container& container,
                       const bundle::Spec& spec, const CheckpointTerms& terms) {
    Protections protections = Protections::of(spec, terms.required);
    add_inherited_limits(container.record().init.pid, protections.details->limits);
    sys::replace_file(sys::open_directory(FdRef::cwd(), images), protections_file,
                      protections.encode());
}

void require_protections(const std::string& images, const bundle::Spec& spec,
                         const CheckpointTerms& terms, bool replaces_label) {
    const std::string path = sys::join_path(images, protections_file);
    const auto content = sys::read_file_if_exists(FdRef::cwd(), path);
    if (!content) {
        if (terms.required.empty()) return;
        throw Error(
            "'{}' is another runtime's checkpoint, which lacks what this container must have: {}",
            images, text::join(terms.required, ", "));
    }
    const Protections saved = Protections::decode(*content, path);
    for (const std::string& phrase : terms.excluded) {
        if (!contains(saved.phrases, phrase)) continue;
        throw Error("the processes were saved under {}, and this config has none", phrase);
    }
    const Protections wanted = Protections::of(spec, terms.required);
    if (const auto phrase = first_lacking(saved, wanted, replaces_label)) {
        throw Error("the config asks for {}, which the processes did not have when they were saved",
                    *phrase);
    }
    if (!saved.details) {
        log::warn(
            "{}: an earlier release wrote it, so the processes keep their groups, rlimits and "
            "capability sets whatever the config says",
            path);
    }
}

}  // namespace stockade::oci
