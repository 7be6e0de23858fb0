#include "runtime/landlock/learn/replay.hpp"

#include "runtime/landlock/policy.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = Use::Kind;

// The kernel refuses a move that would give a file a right that it did not have, with EXDEV. So the
// source gets the rights of the destination. Returns whether any rule was added.
bool allow_moves(Grants& grants, std::span<const Use> uses, const RulePlaces& places) {
    bool added = false;
    for (const Use& use : uses) {
        if (use.kind != Kind::move && use.kind != Kind::move_directory) continue;
        ll::Access gained = granted_at(grants, use.to) & ~granted_at(grants, use.path);
        if (use.kind == Kind::move) gained &= ll::file_access;
        if (gained == 0) continue;
        grants[places.place_for(use.path)] |= gained;
        added = true;
    }
    return added;
}

// Merges rules into their directories until there are few enough for one policy.
class Shortener {
public:
    Shortener(Grants& grants, std::set<std::string>& merged) : grants_(grants), merged_(merged) {
        for (const auto& [path, access] : grants) bytes_ += size_of(path);
    }

    bool fits() const {
        // The rest is room for ports, for the JSON form and for base64.
        constexpr size_t max_bytes = policy::max_policy_size * 5 / 8;
        return grants_.size() <= Policy::max_paths && bytes_ <= max_bytes;
    }

    // Crowded directories go before sparse ones, read-only rules before the others, and "/" last.
    void run() {
        constexpr size_t crowded = 32;
        for (const size_t fewest : {crowded, size_t{2}}) {
            for (const bool with_writes : {false, true}) {
                for (const std::string& directory : directories_deepest_first()) {
                    if (!fits()) merge(directory, fewest, with_writes);
                }
            }
        }
        if (!fits()) merge("/", 1, false);
        if (!fits()) merge("/", 1, true);
    }

private:
    static size_t size_of(const std::string& path) { return path.size() + sizeof "rwx: "; }

    std::set<std::string, std::greater<>> directories_deepest_first() const {
        std::set<std::string, std::greater<>> directories;
        for (const auto& [path, access] : grants_) {
            std::string above = sys::parent_of(path);
            while (above != "/" && directories.insert(above).second) above = sys::parent_of(above);
        }
        return directories;
    }

    void merge(const std::string& directory, size_t fewest, bool with_writes) {
        std::vector<Grants::iterator> below;
        for (auto rule = grants_.upper_bound(directory == "/" ? directory : directory + "/");
             rule != grants_.end() && sys::is_within(rule->first, directory); ++rule) {
            if (with_writes || (rule->second & ll::write_file) == 0) below.push_back(rule);
        }
        if (below.size() < fewest) return;
        if (!grants_.contains(directory)) bytes_ += size_of(directory);
        for (const Grants::iterator rule : below) {
            grants_[directory] |= rule->second;
            bytes_ -= size_of(rule->first);
            merged_.erase(rule->first);
            grants_.erase(rule);
        }
        merged_.insert(directory);
    }

    Grants& grants_;
    std::set<std::string>& merged_;
    size_t bytes_ = 0;
};

}  // namespace

// Each step can undo what the other achieved. Both only add rights, so the loop ends.
std::set<std::string> make_replayable(Grants& grants, std::span<const Use> uses) {
    const RulePlaces places(uses);
    std::set<std::string> merged;
    do {
        simplify(grants);
        if (Shortener shortener(grants, merged); !shortener.fits()) shortener.run();
    } while (allow_moves(grants, uses, places));
    simplify(grants);
    return merged;
}

}  // namespace stockade::landlock
