#include "bundle/validate/validate.hpp"

#include <sched.h>

#include <algorithm>
#include <climits>

#include "bundle/spec/decode.hpp"
#include "bundle/validate/problems.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

// Any 1.x.y, with or without a suffix: minor versions only add to the spec.
bool is_supported_version(std::string_view version) {
    const auto numbers = text::split(version.substr(0, version.find_first_of("-+")), '.');
    return numbers.size() == 3 && numbers[0] == "1" && text::to_integer<unsigned>(numbers[1]) &&
           text::to_integer<unsigned>(numbers[2]);
}

// An entry is never quoted, since it may be a secret.
void check_environment(const std::vector<std::string>& env, std::string_view owner,
                       Problems& problems) {
    for (size_t i = 0; i < env.size(); ++i) {
        const size_t equals = env[i].find('=');
        if (equals == 0 || equals == std::string::npos) {
            problems.add(fmt::format("{}env[{}]", owner, i), "must have the form NAME=VALUE");
        }
    }
}

void check_rlimits(const std::vector<jail::ResourceLimit>& limits, std::string_view owner,
                   Problems& problems) {
    std::uint32_t seen = 0;
    for (size_t i = 0; i < limits.size(); ++i) {
        const jail::ResourceLimit& limit = limits[i];
        const auto at = [&](const char* key) {
            return fmt::format("{}rlimits[{}].{}", owner, i, key);
        };
        const std::uint32_t bit = 1U << limit.resource;
        if ((seen & bit) != 0) problems.add(at("type"), "{} is listed twice", limit.name);
        seen |= bit;
        if (limit.soft > limit.hard) {
            problems.add(at("soft"), "{} is above the hard limit, {}", limit.soft, limit.hard);
        }
    }
}

void check_scheduler(const jail::Scheduling::Policy& scheduler, std::string_view owner,
                     Problems& problems) {
    const auto at = [&](const char* key) { return fmt::format("{}scheduler{}", owner, key); };
    const bool time_shared = scheduler.policy == SCHED_OTHER || scheduler.policy == SCHED_BATCH;
    const bool real_time = scheduler.policy == SCHED_FIFO || scheduler.policy == SCHED_RR;
    if (time_shared && (scheduler.nice < -20 || scheduler.nice > 19)) {
        problems.add(at(".nice"), "{} is out of range (-20 to 19)", scheduler.nice);
    }
    if (!real_time && scheduler.priority != 0) {
        problems.add(at(".priority"), "is only for SCHED_FIFO and SCHED_RR");
    }
    if (scheduler.policy != SCHED_DEADLINE &&
        (scheduler.runtime != 0 || scheduler.deadline != 0 || scheduler.period != 0)) {
        problems.add(at(""), "runtime, deadline and period are only for SCHED_DEADLINE");
    }
}

// `owner` is "process." in a config, and empty in a file that contains only the process.
void check_process(const Process& process, std::string_view owner, Problems& problems) {
    const auto at = [&](const char* key) { return fmt::format("{}{}", owner, key); };
    if (process.args.empty()) {
        problems.add(at("args"), "must name a program");
    } else if (process.args[0].empty()) {
        problems.add(at("args[0]"), "must name a program");
    }
    if (!process.cwd.starts_with('/')) {
        problems.add(at("cwd"), "'{}' is not an absolute path", process.cwd);
    }
    if (process.user.additional_gids.size() > NGROUPS_MAX) {
        problems.add(at("user.additionalGids"), "the kernel takes at most {}", NGROUPS_MAX);
    }
    check_environment(process.env, owner, problems);
    check_rlimits(process.rlimits, owner, problems);
    if (process.scheduler) check_scheduler(*process.scheduler, owner, problems);
}

void check_hooks(const std::vector<hooks::Hook>& list, const char* stage, Problems& problems) {
    for (size_t i = 0; i < list.size(); ++i) {
        if (!list[i].path.starts_with('/')) {
            problems.add(fmt::format("hooks.{}[{}].path", stage, i), "'{}' is not an absolute path",
                         list[i].path);
        }
    }
}

void check_uts_name(const Spec& spec, const char* key, const std::string& name,
                    Problems& problems) {
    if (name.empty()) return;
    if (!spec.linux.has_namespace(CLONE_NEWUTS)) problems.add(key, "needs a uts namespace");
    if (name.size() > HOST_NAME_MAX) problems.add(key, "is longer than {} bytes", HOST_NAME_MAX);
}

Problems check_spec(const Spec& spec) {
    Problems problems;
    if (!is_supported_version(spec.version)) {
        problems.add("ociVersion", "'{}' is not a 1.x version such as 1.3.0", spec.version);
    }
    if (spec.root.path.empty()) problems.add("root.path", "must name the root filesystem");
    if (spec.process) check_process(*spec.process, "process.", problems);
    check_uts_name(spec, "hostname", spec.hostname, problems);
    check_uts_name(spec, "domainname", spec.domainname, problems);
    check_mounts(spec, problems);
    check_hooks(spec.hooks.prestart, "prestart", problems);
    check_hooks(spec.hooks.create_runtime, "createRuntime", problems);
    check_hooks(spec.hooks.create_container, "createContainer", problems);
    check_hooks(spec.hooks.start_container, "startContainer", problems);
    check_hooks(spec.hooks.poststart, "poststart", problems);
    check_hooks(spec.hooks.poststop, "poststop", problems);
    check_linux(spec, problems);
    return problems;
}

void throw_first(const Problems& problems, const std::string& source) {
    if (problems.all().empty()) return;
    const auto& [path, cause] = problems.all().front();
    throw Error("{}: {}: {}", source, path, cause);
}

// Whether one of `lines` is about `path` or a value that contains it. Such a value was decoded as
// empty, so any further problem with it is only a consequence.
bool is_reported(std::span<const std::string> lines, const std::string& source,
                 std::string_view path) {
    for (;;) {
        const std::string prefix = fmt::format("{}: {}: ", source, path);
        const auto is_about = [&](const std::string& line) { return line.starts_with(prefix); };
        if (std::ranges::any_of(lines, is_about)) return true;
        const size_t last_step = path.find_last_of(".[");
        if (last_step == std::string_view::npos) return false;
        path = path.substr(0, last_step);
    }
}

}  // namespace

void require_valid(const Spec& spec, const std::string& source) {
    throw_first(check_spec(spec), source);
}

void require_valid(const Process& process, const std::string& source) {
    Problems problems;
    check_process(process, "", problems);
    throw_first(problems, source);
}

Review review_config(std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::utf8, /*collect=*/true);
    Review review{.spec = read_spec(document.root())};
    json::Findings findings = document.findings();
    review.problems = findings.problems;
    review.unknown_keys = std::move(findings.unknown_keys);
    if (document.root().kind() != json::Kind::object) return review;

    const Problems problems = check_spec(review.spec);
    for (const auto& [path, cause] : problems.all()) {
        if (is_reported(findings.problems, source, path)) continue;
        review.problems.push_back(fmt::format("{}: {}: {}", source, path, cause));
    }
    return review;
}

}  // namespace stockade::bundle
