#include "runtime/landlock/compile.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Presence = PathRule::Presence;

[[noreturn]] void refuse(const Policy& policy, const ll::Rights& lacking, int abi) {
    const std::string best_effort =
        policy.is_json ? R"("mode": "best-effort")" : "'mode=best-effort'";
    // A lower 'abi=' drops the newer file rights, but not a right that a word asks for by name.
    const bool lower_abi_helps = !policy.is_json && abi > 0 && lacking.ports == 0 &&
                                 lacking.scopes == 0 && (lacking.files & ll::resolve_unix) == 0;
    if (lower_abi_helps) {
        throw Error("{}: cannot restrict {}; add the word 'abi={}' to do without", policy.origin,
                    describe_lack(lacking, abi), abi);
    }
    throw Error("{}: cannot restrict {}; add {} to do without", policy.origin,
                describe_lack(lacking, abi), best_effort);
}

void add_path(Ruleset& ruleset, PathRule rule) {
    rule.access &= ruleset.handled.files;
    if (rule.access != 0) ruleset.paths.push_back(std::move(rule));
}

}  // namespace

std::string describe_lack(const ll::Rights& rights, int kernel_abi) {
    if (kernel_abi == 0) return "anything (this kernel has no Landlock, or it is not in lsm=)";
    std::string_view needed;
    for (const ll::Right& right : ll::all_rights) {
        if ((rights.*right.kind & right.bit) != 0) needed = right.linux_version;
    }
    return fmt::format("{} (needs Linux {}; this kernel has Landlock ABI {})",
                       text::join(names_of(rights), ", "), needed, kernel_abi);
}

Ruleset compile(const Policy& policy, int kernel_abi) {
    const ll::Rights available = ll::rights_of(kernel_abi);
    Ruleset ruleset{.origin = policy.origin,
                    .kernel_abi = kernel_abi,
                    .handled = policy.handled.within(available),
                    .dropped = policy.handled.without(available)};
    if (ruleset.dropped.any() && policy.mode != Policy::Mode::best_effort) {
        refuse(policy, ruleset.dropped, kernel_abi);
    }
    for (const Policy::Path& rule : policy.paths) {
        add_path(ruleset, {rule.path, rule.access,
                           rule.optional ? Presence::optional : Presence::required, rule.word});
    }
    if (policy.defaults) {
        constexpr ll::Access use =
            ll::read_file | ll::read_dir | ll::write_file | ll::truncate | ll::ioctl_dev;
        for (const char* device : default_devices) {
            add_path(ruleset, {device, use, Presence::device, device});
        }
    }
    for (const Policy::Port& rule : policy.ports) {
        const ll::Access access = rule.access & ruleset.handled.ports;
        if (access != 0) ruleset.ports.push_back({rule.port, access});
    }
    return ruleset;
}

}  // namespace stockade::landlock
