#include "runtime/library/landlock.hpp"

#include "runtime/jail/landlock.hpp"
#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::library {
namespace {

using Path = landlock::Policy::Path;

// Rules name paths in the jail. Without a root of its own, those are found at the binds' sources.
std::vector<Path> on_the_host(const std::vector<Path>& rules,
                              const std::vector<ResolvedMount>& mounts) {
    std::vector<Path> moved;
    for (const Path& rule : rules) {
        const std::string path = sys::clean_path(rule.path);
        const ResolvedMount* enclosing = nullptr;
        for (const ResolvedMount& mount : mounts) {
            if (sys::is_within(path, mount.destination)) {
                enclosing = &mount;
            } else if (mount.is_bind() && sys::is_within(mount.destination, path)) {
                moved.push_back({mount.source, rule.access, rule.optional, rule.word});
            }
        }
        if (enclosing == nullptr || !enclosing->is_bind()) continue;
        const std::string below = path.substr(enclosing->destination.size());
        moved.push_back({sys::clean_path(enclosing->source + "/" + below), rule.access,
                         rule.optional, rule.word});
    }
    return moved;
}

}  // namespace

void add_policies(Compiled& compiled, const JailConfig& config,
                  const std::vector<ResolvedMount>& mounts) {
    if (config.landlock.empty()) return;
    jail::Plan& plan = compiled.plan;
    bool in_force = false;
    std::vector<std::string> dropped;
    for (const std::string& text : config.landlock) {
        landlock::Policy asked = landlock::parse_policy(policy::read_policy(policy_origin, text));
        if (asked.logs && !plan.program) {
            throw Error(
                "{}: 'log' needs a process outside the jail; use 'stockade jail --landlock'",
                asked.origin);
        }
        if (!plan.root) asked.paths = on_the_host(asked.paths, mounts);
        jail::add_landlock(plan, asked);
        const landlock::Ruleset& added = plan.landlock.back();
        in_force = in_force || added.handled.any();
        if (added.dropped.any()) {
            dropped.push_back("does not restrict " +
                              landlock::describe_lack(added.dropped, added.kernel_abi));
        }
    }
    using enum JailReport::Outcome;
    compiled.report.layers.push_back(
        {"landlock", in_force ? applied : skipped, text::join(dropped, "; ")});
}

}  // namespace stockade::library
