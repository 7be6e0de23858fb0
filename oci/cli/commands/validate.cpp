#include "bundle/validate/validate.hpp"

#include "bundle/annotations/apply.hpp"
#include "bundle/compile/compile.hpp"
#include "bundle/compile/describe.hpp"
#include "bundle/compile/needs.hpp"
#include "bundle/spec/mount_options.hpp"
#include "oci/cli/command.hpp"
#include "oci/lifecycle/egress.hpp"
#include "oci/lifecycle/policies.hpp"
#include "runtime/egress/grants.hpp"
#include "runtime/snapshot/policy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"plan", 0, "", "print the layers that the config maps to, in order"},
};

struct Findings {
    std::vector<std::string> problems;
    std::vector<std::string> warnings;

    // Keeps the failure of a check as a problem, so that the other checks still run.
    template <class Check>
    void attempt(const Check& check) {
        try {
            check();
        } catch (const Error& error) {
            problems.emplace_back(error.what());
        }
    }
};

// 0 if the file is there, and is a directory if it has to be; otherwise the errno value.
int absence(const std::string& path, bool directory = false) {
    struct stat status{};
    if (::stat(path.c_str(), &status) < 0) return errno;
    return directory && !S_ISDIR(status.st_mode) ? ENOTDIR : 0;
}

// Only the root is a problem: engines make the other files just in time.
void check_files(const bundle::Spec& spec, const bundle::Options& options, Findings& findings) {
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
void check_mount_options(const bundle::Spec& spec, const bundle::Options& options,
                         Findings& findings) {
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

// Returns the plan, if the config is good enough to have one.
std::optional<jail::Plan> examine(const oci::Settings& settings, const bundle::Options& options,
                                  Findings& findings) {
    // A FIFO in place of the config must not make us wait for a writer.
    const Fd file = sys::open_at(FdRef::cwd(), options.source, O_RDONLY | O_NONBLOCK);
    bundle::Review review =
        bundle::review_config(sys::read_all(file, options.source), options.source);
    const bundle::Spec& spec = review.spec;
    findings = {.problems = std::move(review.problems), .warnings = std::move(review.unknown_keys)};

    const bundle::Host host = bundle::probe_host(spec);
    for (const std::string& need : bundle::unmet_needs(spec, host)) {
        findings.problems.push_back(fmt::format("{}: {}", options.source, need));
    }
    std::optional<jail::Plan> plan;
    if (findings.problems.empty()) findings.attempt([&] { plan = compile(spec, host, options); });
    // Without a plan, the policies are still checked.
    jail::Plan spare;
    findings.attempt([&] {
        const bundle::Policies policies = bundle::read_annotations(
            spec.annotations, policy::decode_operator_config(oci::current_operator_file(settings)));
        bundle::apply_policies(plan ? *plan : spare, policies);
        if (policies.snapshot)
            snapshot::require_grants(snapshot::read_policy(*policies.snapshot), policies.config);
        egress::read_policies(policies.config, policies.egress);
        if (plan) oci::plan_egress(settings.root, options.id, spec, policies, *plan);
    });
    check_files(spec, options, findings);
    check_mount_options(spec, options, findings);
    if (!plan) return std::nullopt;

    if (!spec.process) {
        findings.warnings.push_back(options.source + ": process: is missing, so 'start' will fail");
    }
    for (const jail::Note& note : plan->notes) {
        if (note.warn) findings.warnings.push_back(note.text);
    }
    return plan;
}

int run(const oci::Settings& settings, const Arguments& arguments) {
    const bool named = !arguments.operands().empty();
    std::string source = named ? arguments.operands()[0] : "config.json";
    if (named && absence(source, /*directory=*/true) == 0) {
        source = sys::join_path(source, "config.json");
    }
    const std::string dir = source.substr(0, source.rfind('/') + 1);
    const bundle::Options options{
        .id = "ID", .bundle_dir = sys::real_path(dir.empty() ? "." : dir), .source = source};

    Findings findings;
    const std::optional<jail::Plan> plan = examine(settings, options, findings);
    for (const std::string& line : findings.warnings) log::write(log::Level::warning, line);
    for (const std::string& line : findings.problems) log::write(log::Level::error, line);
    if (plan && findings.problems.empty() && arguments.is_on("plan")) {
        sys::print(bundle::describe_plan(*plan));
    } else if (findings.problems.empty()) {
        sys::print(text::printable(source) + " is valid\n");
    }
    return findings.problems.empty() ? 0 : 1;
}

}  // namespace

extern constexpr Command validate_command{
    .name = "validate",
    .summary = "List all that is wrong with a bundle, without running it",
    .operands = "[BUNDLE]",
    .details =
        "BUNDLE is the bundle's folder (default: the current one) or its config file.\n"
        "The config is checked against the spec, this host and the caller's rights.\n"
        "Problems make the status 1. Warnings, such as a misspelt key, do not.",
    .flags = flags,
    .max_operands = 1,
    .run = run};

}  // namespace stockade::cli
