#include "runtime/landlock/policy.hpp"

#include "runtime/sys/error.hpp"

namespace stockade::landlock {

Policy parse_policy(const policy::Written& written) {
    Policy policy = written.is_json() ? parse_policy_json(written) : parse_policy_words(written);
    policy.origin = written.origin;
    policy.is_json = written.is_json();
    if (policy.paths.size() > Policy::max_paths) {
        throw Error("{}: more than {} paths; name their directories instead", written.origin,
                    Policy::max_paths);
    }
    if (!policy.handled.any() && policy.mode != Policy::Mode::learn && !policy.logs) {
        refuse_empty(policy);
    }
    return policy;
}

void refuse_empty(const Policy& policy) {
    throw Error("{}: the policy restricts nothing; name a path, a port or a scope", policy.origin);
}

std::vector<std::string_view> names_of(const sys::landlock::Rights& rights) {
    std::vector<std::string_view> names;
    for (const sys::landlock::Right& right : sys::landlock::all_rights) {
        if ((rights.*right.kind & right.bit) != 0) names.push_back(right.name);
    }
    return names;
}

}  // namespace stockade::landlock
