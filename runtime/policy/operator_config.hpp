// What the host's operator demands of every container, and grants to those that ask.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/policy/written.hpp"

namespace stockade::policy {

// The file as it was read. A container keeps a copy, and so the settings it was created with.
struct OperatorFile {
    std::string path;     // Also when there is no such file: messages say where to add a grant.
    std::string content;  // Empty if there is none.
};

// Reads `chosen`; else NAME.json beside the default, for a program invoked as "stockade.NAME";
// else the default, which alone may be absent. A file that others could change is refused.
OperatorFile read_operator_file(const std::string& chosen, std::string_view invoked_as);

enum class Feature { landlock, egress, snapshot };
std::string_view name_of(Feature feature);

// The names that `floor.jail` and the jail annotation take.
inline constexpr std::string_view jail_profiles[] = {"hardened", "vmm"};

struct OperatorConfig {
    enum class Engine { none, containerd, cri_o };

    struct Floor {
        std::string jail;  // Empty, or one of jail_profiles.
        std::optional<Written> landlock;
        std::optional<Written> egress;
    };
    // One feature's part of `profiles.NAME`.
    struct Profile {
        std::string name;
        Feature feature = Feature::landlock;
        Written policy;
    };
    struct Egress {
        std::vector<std::string> resolvers;
        bool host_upstream = false;
        bool shared_netns = false;
    };
    struct Secret {
        std::string name;
        std::string file;
        std::vector<std::string> hosts;
        std::string header;
        std::string env;                      // The placeholder's variable, if one is named.
        std::vector<std::string> namespaces;  // Empty: any container may name it.
    };
    struct Snapshots {
        bool enabled = false;
        bool by_name = false;
        std::string store;  // Empty: the default; see snapshot_store().
        std::optional<std::uint64_t> max_bytes;
    };

    std::string path;
    Floor floor;
    std::vector<Profile> profiles;
    Engine engine = Engine::none;
    Egress egress;
    std::vector<Secret> secrets;
    Snapshots snapshots;
    std::string log_dir;  // Empty: the default; see log_directory().
    std::uint64_t log_max_bytes = std::uint64_t{16} << 20;
};

OperatorConfig decode_operator_config(const OperatorFile& file);

// `written` with each word "profile=NAME" replaced by that profile's policy for `feature`.
Written expand_profiles(Written written, Feature feature, const OperatorConfig& config);

// The configured folder or this user's default. Neither is made here. The default depends on the
// environment, which engines vary between commands, so a container records the result.
std::string log_directory(const OperatorConfig& config);
std::string snapshot_store(const OperatorConfig& config);

}  // namespace stockade::policy
