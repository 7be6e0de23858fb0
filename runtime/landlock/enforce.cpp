#include "runtime/landlock/enforce.hpp"

#include <linux/magic.h>

#include <algorithm>

#include "runtime/landlock/resolve.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Presence = PathRule::Presence;

// An existing path that differs from the missing `path` by a typo in one component.
std::optional<std::string> nearest_path(FdRef root, const std::string& path) {
    std::string corrected;
    bool changed = false;
    for (const std::string_view name : text::words(path, "/")) {
        std::string next = fmt::format("{}/{}", corrected, name);
        if (!sys::find_in_root(root, next, O_PATH)) {
            if (std::exchange(changed, true)) return std::nullopt;
            const std::vector<std::string> entries = sys::list_directory(
                sys::open_in_root(root, corrected + "/", O_RDONLY | O_DIRECTORY));
            const std::vector<std::string_view> names(entries.begin(), entries.end());
            const auto near = text::nearest(name, names);
            if (!near || *near == name) return std::nullopt;
            next = fmt::format("{}/{}", corrected, *near);
        }
        corrected = std::move(next);
    }
    return changed ? std::optional(corrected) : std::nullopt;
}

// The message avoids "no such file", which engines take to mean that the program is missing.
[[noreturn]] void refuse_missing(FdRef root, const Ruleset& ruleset, const PathRule& rule) {
    const std::string name = rule.word.substr(0, rule.word.find('/'));
    std::string advice = R"(set "optional": true)";
    if (!name.empty()) {
        advice = fmt::format("write '{}?:{}'", name.substr(0, name.size() - 1),
                             rule.word.substr(name.size()));
    }
    std::string cause = "the path does not exist";
    try {
        if (!ruleset.follows_links && sys::find_in_root(root, rule.path, O_PATH)) {
            cause = "the path leads through a symbolic link, which a floor does not follow";
        } else if (const auto near = nearest_path(root, rule.path)) {
            cause += fmt::format(" (did you mean '{}{}'?)", name, *near);
        }
    } catch (const SysError& error) {
        log::debug("no advice for a Landlock rule: {}", error.what());
    }
    throw Error("{}", text::printable(fmt::format("{}: '{}': {}; to go on without it, {}",
                                                  ruleset.origin, rule.word, cause, advice)));
}

bool is_device(FdRef file, const struct stat& status) {
    return S_ISCHR(status.st_mode) ||
           (S_ISDIR(status.st_mode) && sys::filesystem_type(file) == DEVPTS_SUPER_MAGIC);
}

// Once any ruleset restricts files, the kernel lets a file move between directories only if every
// ruleset allows `refer`. A policy that does not name that right must not deny it.
bool must_allow_refer(const Ruleset& ruleset, std::span<const Ruleset> all) {
    const ll::Access unnamed = ll::rights_of(ruleset.kernel_abi).files & ~ruleset.handled.files;
    return (unnamed & ll::refer) != 0 &&
           std::ranges::any_of(all, [](const Ruleset& each) { return each.handled.files != 0; });
}

Fd build(Ruleset& ruleset, FdRef root, bool allow_refer) {
    ll::Rights handled = ruleset.handled;
    if (allow_refer) handled.files |= ll::refer;
    Fd kernel_set = ll::create_ruleset(handled);
    if (allow_refer) ll::allow_beneath(kernel_set, root, ll::refer, "/");
    for (const PortRule& rule : ruleset.ports) ll::allow_port(kernel_set, rule.port, rule.access);

    for (const PathRule& rule : std::exchange(ruleset.paths, {})) {
        PathRule pinned = rule;
        const Fd file = in_context(ruleset.origin, [&] {
            Fd found = pin_rule(root, pinned, ruleset.follows_links);
            if (found && pinned.access != 0) {
                ll::allow_beneath(kernel_set, found, pinned.access, pinned.path);
            }
            return found;
        });
        if (file) {
            ruleset.paths.push_back(std::move(pinned));
        } else if (rule.pinned && rule.presence != Presence::init) {
            log::warn("{}: '{}' is left out: '{}' is no longer the file that it was at create",
                      ruleset.origin, text::printable(rule.word), text::printable(rule.path));
        } else if (rule.presence == Presence::required) {
            refuse_missing(root, ruleset, rule);
        }
    }
    return kernel_set;
}

}  // namespace

Fd pin_rule(FdRef root, PathRule& rule, bool follows_links) {
    // The init's rule can follow any link, since its inode is known beforehand.
    const bool may_follow = rule.presence == Presence::init ||
                            (follows_links && !rule.pinned && rule.presence != Presence::device);
    Fd file = open_without_links(root, rule.path);
    if (!file && may_follow) {
        const auto canonical = resolve_links(root, rule.path);
        if (!canonical) return {};
        rule.path = *canonical;
        file = open_without_links(root, rule.path);
    }
    if (!file) return {};
    const struct stat status = sys::status_of(file);
    const Inode inode{status.st_dev, status.st_ino};
    if (rule.pinned && *rule.pinned != inode) return {};
    if (rule.presence == Presence::device && !is_device(file, status)) return {};
    rule.pinned = inode;
    if (!S_ISDIR(status.st_mode)) rule.access &= ll::file_access;
    return file;
}

std::vector<Ruleset> enforce(std::span<const Ruleset> rulesets) {
    const Fd root = sys::open_at(FdRef::cwd(), "/", O_PATH | O_DIRECTORY);
    std::vector<Ruleset> pinned(rulesets.begin(), rulesets.end());
    // All are built first, so that a bad rule leaves the thread as it was.
    std::vector<Fd> kernel_sets;
    for (Ruleset& ruleset : pinned) {
        if (!ruleset.handled.any()) continue;
        kernel_sets.push_back(build(ruleset, root, must_allow_refer(ruleset, rulesets)));
    }
    for (const Fd& kernel_set : kernel_sets) ll::restrict_self(kernel_set, pinned[0].kernel_abi);
    return pinned;
}

}  // namespace stockade::landlock
