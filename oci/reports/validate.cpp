#include "oci/reports/validate.hpp"

#include <algorithm>

#include "bundle/compile/needs.hpp"
#include "bundle/spec/mount_options.hpp"
#include "bundle/validate/validate.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/lifecycle/prepare.hpp"
#include "runtime/cgroup/devices.hpp"
#include "runtime/cgroup/host.hpp"
#include "runtime/cgroup/limits.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// Keeps the failure of a check as a problem, so that the other checks still run.
template <class Check>
void attempt(Findings& findings, const Check& check) {
    try {
        check();
    } catch (const Error& error) {
        findings.problems.emplace_back(error.what());
    }
}

// 0 if the file is there, and is a directory if it has to be; otherwise the errno value.
int absence(const std::string& path, bool directory) {
    struct stat status{};
    if (::stat(path.c_str(), &status) < 0) return errno;
    return directory && !S_ISDIR(status.st_mode) ? ENOTDIR : 0;
}

// Only a missing root is a problem: engines make the other files just in time.
void check_files(const bundle::Spec& spec, const PlanOptions& options, Findings& findings) {
    const auto check = [&](std::vector<std::string>& list, const std::string& field,
                           const std::string& path, bool directory = false) {
        if (path.empty()) return;
        const std::string full =
            path.starts_with('/') ? path : sys::join_path(options.bundle_dir, path);
        if (const int error = absence(full, directory); error != 0) {
            list.push_back(fmt::format("{}: {}: '{}': {}", options.source, field, path,
                                       describe_errno(error)));
        }
    };
    check(findings.problems, "root.path", spec.root.path, /*directory=*/true);
    for (size_t i = 0; i < spec.mounts.size(); ++i) {
        if (parse_mount_options(spec.mounts[i]).kind != jail::Mount::Kind::bind) continue;
        check(findings.warnings, fmt::format("mounts[{}].source", i), spec.mounts[i].source);
    }
    for (size_t i = 0; i < spec.linux.namespaces.size(); ++i) {
        check(findings.warnings, fmt::format("linux.namespaces[{}].path", i),
              spec.linux.namespaces[i].path);
    }
}

// Only the filesystem knows its own options, so a near miss of one of ours is no more than a hint.
void check_mount_options(const bundle::Spec& spec, const PlanOptions& options, Findings& findings) {
    const std::vector<std::string_view> known = bundle::known_mount_options();
    for (size_t i = 0; i < spec.mounts.size(); ++i) {
        const bundle::MountOptions parsed = parse_mount_options(spec.mounts[i]);
        if (parsed.kind == jail::Mount::Kind::bind) continue;
        for (const std::string_view word : parsed.data) {
            const std::string hint = text::suggestion(text::trim(word), known);
            if (hint.empty() || word.find('=') != std::string_view::npos) continue;
            findings.warnings.push_back(
                fmt::format("{}: mounts[{}].options: '{}' is passed on to the filesystem{}",
                            options.source, i, word, hint));
        }
    }
}

// Checks only what the cgroup version decides. Which controllers there are depends on the engine's
// driver.
void check_resources(const cgroup::Resources& resources, const std::string& source,
                     Findings& findings) {
    // A refused value was decoded as zero, so a further problem with it would be misleading.
    const std::string prefix = source + ": linux.resources";
    const auto is_ours = [&](const std::string& line) { return line.starts_with(prefix); };
    if (std::ranges::any_of(findings.problems, is_ours)) return;

    const bool v2 = cgroup::is_v2_host();
    const auto convert = v2 ? cgroup::v2_settings : cgroup::v1_settings;
    attempt(findings, [&] { in_context(source, [&] { convert(resources); }); });
    attempt(findings,
            [&] { in_context(source, [&] { cgroup::device_policy(resources.devices); }); });
    for (std::string& note : cgroup::obsolete_limits(resources, v2)) {
        findings.warnings.push_back(std::move(note));
    }
}

Policies checked_policies(const Settings& settings, const bundle::Spec& spec) {
    Policies policies = read_policies(spec.annotations, current_config(settings));
    for (const Extension* extension : all_extensions()) {
        if (extension->check_policies != nullptr) extension->check_policies(policies);
    }
    return policies;
}

}  // namespace

Findings validate(const Settings& settings, const std::string& source) {
    const std::string dir = source.substr(0, source.rfind('/') + 1);
    const PlanOptions options{.bundle_dir = sys::real_path(dir.empty() ? "." : dir),
                              .source = source,
                              .locates_cgroup = false};
    // A FIFO in place of the config must not make us wait for a writer.
    const Fd file = sys::open_at(FdRef::cwd(), source, O_RDONLY | O_NONBLOCK);
    bundle::Review review = bundle::review_config(sys::read_all(file, source), source);
    Prepared prepared{.spec = std::move(review.spec)};
    const bundle::Spec& spec = prepared.spec;
    Findings findings{.problems = std::move(review.problems),
                      .warnings = std::move(review.unknown_keys)};

    const bundle::Host host = bundle::probe_host(spec);
    for (const std::string& need : bundle::unmet_needs(spec, host)) {
        findings.problems.push_back(fmt::format("{}: {}", source, need));
    }
    const bool can_plan = findings.problems.empty();
    // If the policies are wrong, the config is planned without them, to find its own problems.
    attempt(findings, [&] { prepared.policies = checked_policies(settings, spec); });
    if (can_plan) {
        attempt(findings, [&] {
            make_plan(settings, {.id = "ID"}, options, prepared);
            findings.plan = std::move(prepared.plan);
        });
    }
    check_resources(spec.linux.resources, source, findings);
    check_files(spec, options, findings);
    check_mount_options(spec, options, findings);
    if (!findings.plan) return findings;

    if (!spec.process) {
        findings.warnings.push_back(source + ": process: is missing, so 'start' will fail");
    }
    for (const jail::Note& note : findings.plan->notes) {
        if (note.warn) findings.warnings.push_back(note.text);
    }
    return findings;
}

}  // namespace stockade::oci
