#include "oci/cli/jail_profiles.hpp"

#include <algorithm>

#include "oci/extensions/policies.hpp"
#include "oci/jail/environment.hpp"

namespace stockade::cli {
namespace {

using Words = std::vector<std::string>;

// "default" and "vmm" are lists of system calls.
bool names_a_profile(const Arguments::Given& given) {
    return given.name == "profile" && given.values[0] != "default" && given.values[0] != "vmm";
}

void append(Words& words, const Arguments::Given& given) {
    words.push_back(fmt::format("--{}={}", given.name, given.values[0]));
    words.insert(words.end(), given.values.begin() + 1, given.values.end());
}

void append_flags(Words& words, const Words& written, std::span<const Flag> flags) {
    const Arguments parsed(written, flags, -1);
    if (!parsed.operands().empty()) {
        throw Error("'{}' is not a flag; each flag and each value is a string of its own",
                    parsed.operands().front());
    }
    for (Arguments::Given given : parsed.given()) {
        if (names_a_profile(given)) throw Error("profiles do not nest");
        // No shell has seen these words, and a team's members have different home folders.
        for (std::string& value : given.values) value = oci::expand_tilde(value);
        append(words, given);
    }
}

void append_profile(Words& words, const std::string& name, std::span<const Flag> flags,
                    const policy::OperatorConfig& config) {
    const std::vector<json::Node> profiles = config.section("profiles").members();
    const auto found = std::ranges::find(profiles, name, &json::Node::key);
    if (found == profiles.end()) {
        Words names{"default", "vmm"};
        for (const json::Node& profile : profiles) names.push_back(profile.key());
        const std::vector<std::string_view> candidates(names.begin(), names.end());
        throw Error("--profile: '{}' is neither default nor vmm, and {} has no profiles.{}{}", name,
                    config.path, name, text::suggestion(name, candidates));
    }
    in_context(fmt::format("{}: profiles.{}.flags", config.path, name),
               [&] { append_flags(words, (*found)["flags"].strings(), flags); });
    for (const policy::OperatorConfig::Profile& part : config.profiles) {
        if (part.name == name && std::ranges::any_of(flags, [&](const Flag& flag) {
                return flag.name.view() == part.key;
            })) {
            words.push_back(fmt::format(
                "--{}={}", part.key,
                part.policy.is_json() ? part.policy.json : text::join(part.policy.words, " ")));
        }
    }
}

}  // namespace

Arguments expand_jail_profiles(const Arguments& arguments, std::span<const Flag> flags,
                               const oci::Settings& settings) {
    if (std::ranges::none_of(arguments.given(), names_a_profile)) return arguments;
    const policy::OperatorConfig config = oci::current_config(settings);
    Words words;
    Words own;
    for (const Arguments::Given& given : arguments.given()) {
        if (names_a_profile(given)) {
            append_profile(words, given.values[0], flags, config);
        } else {
            append(own, given);
        }
    }
    words.insert(words.end(), own.begin(), own.end());
    words.emplace_back("--");
    words.insert(words.end(), arguments.operands().begin(), arguments.operands().end());
    return {words, flags, -1};
}

}  // namespace stockade::cli
