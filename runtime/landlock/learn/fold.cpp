#include "runtime/landlock/learn/fold.hpp"

#include <algorithm>
#include <set>

#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = Use::Kind;

// A folder of installed software. Its files are the same in every copy of an image and are not
// secret, so one rule on a whole package grants little more than rules on the files that were used.
struct SoftwareTree {
    std::string_view path;
    size_t merge_at;    // This many rules below it are merged into one.
    bool has_packages;  // Each folder in it is merged separately.
};
constexpr SoftwareTree software_trees[] = {
    {"/usr/lib", 2, true},
    {"/usr/lib64", 2, true},
    {"/usr/libexec", 2, true},
    {"/usr/share", 2, true},
    {"/usr/local/lib", 2, true},
    {"/usr/local/share", 2, true},
    {"/lib", 2, true},
    {"/lib64", 2, true},
    {"/usr/include", 2, false},
    {"/usr/local/include", 2, false},
    {"/usr/bin", 8, false},
    {"/usr/sbin", 8, false},
    {"/usr/local/bin", 8, false},
    {"/bin", 8, false},
    {"/sbin", 8, false},
};
// While a policy has more rules than this, whole software folders are merged too.
constexpr size_t max_readable_rules = 20;

ll::Access access_for(Kind kind) {
    if (kind == Kind::read) return access_of_word("ro");
    if (kind == Kind::execute) return access_of_word("rx");
    if (kind == Kind::list) return access_of_word("list");
    if (kind == Kind::device) return access_of_word("rw") | ll::make_char | ll::make_block;
    return kind == Kind::write || kind == Kind::change ? access_of_word("rw") : 0;
}

Grants collect(std::span<const Use> uses) {
    const RulePlaces places(uses);
    Grants grants;
    for (const Use& use : uses) {
        const ll::Access access = access_for(use.kind);
        const auto covers = [&](const char* device) { return sys::is_within(use.path, device); };
        if (access == 0 || std::ranges::any_of(default_devices, covers)) continue;
        grants[places.place_for(use.path)] |= access;
    }
    return grants;
}

struct Tally {
    size_t rules = 0;
    ll::Access access = 0;
};

// Counts the rules below `directory` that only read or execute. Write rules are never merged.
Tally tally(const Grants& grants, const std::string& directory) {
    Tally found;
    for (auto rule = grants.lower_bound(directory + "/");
         rule != grants.end() && sys::is_within(rule->first, directory); ++rule) {
        if ((rule->second & ll::write_file) != 0) continue;
        ++found.rules;
        found.access |= rule->second;
    }
    return found;
}

void fold_packages(Grants& grants) {
    std::map<std::string, size_t> units;
    for (const auto& [path, access] : grants) {
        for (const SoftwareTree& tree : software_trees) {
            if (path == tree.path || !sys::is_within(path, tree.path)) continue;
            const size_t end =
                tree.has_packages ? path.find('/', tree.path.size() + 1) : tree.path.size();
            units[path.substr(0, end)] = tree.merge_at;
        }
    }
    for (const auto& [unit, merge_at] : units) {
        const Tally found = tally(grants, unit);
        if (found.rules >= merge_at) grants[unit] |= found.access;
    }
}

// Outside software folders, a directory's rules are merged only if nearly all its files were read.
void fold_well_used(Grants& grants, std::span<const Use> uses) {
    constexpr unsigned fewest = 3;
    constexpr unsigned used_per_unused = 4;
    std::map<std::string, const Use*, std::greater<>> deepest_first;
    std::set<std::string> directories;
    for (const Use& use : uses) {
        if (use.kind == Kind::contents) deepest_first.emplace(use.path, &use);
        if (use.kind == Kind::contents || use.kind == Kind::change) directories.insert(use.path);
    }
    std::map<std::string, std::pair<unsigned, unsigned>> used;  // Files and directories.
    const auto count = [&](const std::string& path) {
        auto& [files, folders] = used[sys::parent_of(path)];
        ++(directories.contains(path) ? folders : files);
    };
    const auto is_readable = [&](const std::string& path) {
        const auto rule = grants.find(path);
        return rule != grants.end() && (rule->second & ll::read_file) != 0;
    };
    for (const auto& [path, access] : grants) {
        if (is_readable(path)) count(path);
    }
    for (const auto& [path, contents] : deepest_first) {
        const auto [files, folders] = used[path];
        const unsigned unused = contents->files - std::min(files, contents->files);
        if (is_readable(path) || files + folders < fewest || folders < contents->directories ||
            unused * used_per_unused > files) {
            continue;
        }
        grants[path] |= access_of_word("ro");
        count(path);
    }
}

// Merges the software folder that has the most rules. False if none has more than one.
bool fold_largest_tree(Grants& grants) {
    std::string largest;
    Tally most{.rules = 1};
    for (const SoftwareTree& tree : software_trees) {
        const Tally found = tally(grants, std::string(tree.path));
        if (found.rules <= most.rules) continue;
        largest = tree.path;
        most = found;
    }
    if (largest.empty()) return false;
    grants[largest] |= most.access;
    return true;
}

}  // namespace

RulePlaces::RulePlaces(std::span<const Use> uses) {
    for (const Use& use : uses) {
        if (use.kind == Kind::create) add_created(use.path);
    }
}

std::string RulePlaces::place_for(const std::string& path) const {
    std::string existing = path;
    for (std::string above = path; above != "/"; above = sys::parent_of(above)) {
        if (created_.contains(above)) existing = sys::parent_of(above);
    }
    return existing;
}

ll::Access granted_at(const Grants& grants, const std::string& path) {
    ll::Access access = 0;
    for (std::string above = path;; above = sys::parent_of(above)) {
        if (const auto rule = grants.find(above); rule != grants.end()) access |= rule->second;
        if (above == "/") return access;
    }
}

void simplify(Grants& grants) {
    for (auto rule = grants.begin(); rule != grants.end();) {
        const ll::Access inherited =
            rule->first == "/" ? 0 : granted_at(grants, sys::parent_of(rule->first));
        if ((rule->second & ~inherited) == 0) {
            rule = grants.erase(rule);
        } else {
            (rule++)->second |= inherited;
        }
    }
}

Grants fold(std::span<const Use> uses) {
    Grants grants = collect(uses);
    fold_packages(grants);
    fold_well_used(grants, uses);
    simplify(grants);
    while (grants.size() > max_readable_rules && fold_largest_tree(grants)) simplify(grants);
    return grants;
}

}  // namespace stockade::landlock
