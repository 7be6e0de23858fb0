#include "runtime/policy/landlock.hpp"

#include "runtime/sys/error.hpp"

namespace stockade::policy {

Landlock parse_landlock(const Written& written) {
    Landlock policy =
        written.is_json() ? parse_landlock_json(written) : parse_landlock_words(written);
    policy.origin = written.origin;
    policy.is_json = written.is_json();
    if (policy.paths.size() > Landlock::max_paths) {
        throw Error("{}: more than {} paths; name their directories instead", written.origin,
                    Landlock::max_paths);
    }
    if (!policy.handled.any() && policy.mode != Landlock::Mode::learn) {
        throw Error("{}: the policy restricts nothing; name a path, a port or a scope",
                    written.origin);
    }
    return policy;
}

std::vector<std::string_view> names_of(const sys::landlock::Rights& rights) {
    std::vector<std::string_view> names;
    for (const sys::landlock::Right& right : sys::landlock::all_rights) {
        if ((rights.*right.kind & right.bit) != 0) names.push_back(right.name);
    }
    return names;
}

}  // namespace stockade::policy
