#include <algorithm>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/landlock/enforce.hpp"
#include "runtime/landlock/record.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::jail::layers {
namespace {

void restrict_access(const Plan& plan, Context& context) {
    const std::vector<landlock::Ruleset> pinned = landlock::enforce(plan.landlock);
    if (std::ranges::none_of(pinned, [](const auto& ruleset) { return ruleset.handled.any(); })) {
        context.skip("landlock", "this kernel has none of the rights that the policy restricts");
    }
    if (!context.supervision.keeps_pins) return;
    context.supervisor.send(Message::Kind::pinned, 0, {},
                            sys::make_memory_file("landlock", landlock::encode_rulesets(pinned)));
}

}  // namespace

// No file of procfs shows a Landlock domain, so there is nothing to verify it against.
constexpr Layer landlock_rules{"landlock", [](const Plan& plan) { return !plan.landlock.empty(); },
                               restrict_access};

}  // namespace stockade::jail::layers
