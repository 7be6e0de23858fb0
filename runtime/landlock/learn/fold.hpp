#pragma once

#include <map>
#include <set>
#include <span>
#include <string>

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

using Grants = std::map<std::string, sys::landlock::Access>;

// Where the rule for a path goes. What the job made will not exist when the policy is applied, so
// its rule goes on the nearest directory that was there before.
class RulePlaces {
public:
    explicit RulePlaces(std::span<const Use> uses = {});

    void add_created(const std::string& path) { created_.insert(path); }
    std::string place_for(const std::string& path) const;

private:
    std::set<std::string> created_;
};

// The rights that the rules at and above `path` give it.
sys::landlock::Access granted_at(const Grants& grants, const std::string& path);

// Removes the rules that add nothing to those above them, and adds the inherited rights to the
// rest.
void simplify(Grants& grants);

// Merges `uses` into a few path rules that cover them all, simplified. Moves are left
// to make_replayable().
Grants fold(std::span<const Use> uses);

}  // namespace stockade::landlock
