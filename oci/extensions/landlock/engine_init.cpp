#include "oci/extensions/landlock/engine_init.hpp"

#include <sys/stat.h>

#include <algorithm>

namespace stockade::oci {
namespace {

namespace ll = sys::landlock;

// Podman's, older Podman's, Docker's and nerdctl's.
constexpr std::string_view init_paths[] = {"/run/podman-init", "/dev/init", "/sbin/docker-init",
                                           "/sbin/tini"};

// The rule is pinned to the host's file, so an image cannot lead it to a file of its own.
std::optional<landlock::PathRule> rule_for_init(const jail::Plan& plan) {
    if (!plan.program || !plan.root || plan.program->args.empty()) return std::nullopt;
    const std::string& path = plan.program->args.front();
    if (std::ranges::count(init_paths, path) == 0) return std::nullopt;
    for (const jail::Mount& mount : plan.root->mounts) {
        if (mount.kind != jail::Mount::Kind::bind || mount.destination != path) continue;
        struct stat source{};
        if (::stat(mount.source.c_str(), &source) < 0 || !S_ISREG(source.st_mode)) continue;
        return landlock::PathRule{.path = path,
                                  .access = ll::execute | ll::read_file,
                                  .presence = landlock::PathRule::Presence::init,
                                  .word = "rx:" + path,
                                  .pinned = landlock::Inode{source.st_dev, source.st_ino}};
    }
    return std::nullopt;
}

}  // namespace

std::vector<landlock::PathRule> add_rule_for_init(jail::Plan& plan) {
    const auto rule = rule_for_init(plan);
    if (!rule) return {};
    for (landlock::Ruleset& ruleset : plan.landlock) {
        landlock::PathRule fitted = *rule;
        fitted.access &= ruleset.handled.files;
        if (fitted.access != 0) ruleset.paths.push_back(std::move(fitted));
    }
    return {*rule};
}

}  // namespace stockade::oci
