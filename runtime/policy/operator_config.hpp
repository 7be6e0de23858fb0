// What the host's operator demands of every container, and grants to those that ask.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/policy/log_folder.hpp"
#include "runtime/policy/written.hpp"
#include "runtime/sys/json_reader.hpp"

namespace stockade::policy {

// The file as it was read. A container keeps a copy, so later changes do not affect it.
struct OperatorFile {
    std::string path;     // Also when there is no such file: messages say where to add a grant.
    std::string content;  // Empty if there is none.
};

// Reads `chosen`; else NAME.json beside the default, for a program invoked as "stockade.NAME";
// else the default, which alone may be absent. A file that others could change is refused.
OperatorFile read_operator_file(const std::string& chosen, std::string_view invoked_as);

// The keys that the extensions give a meaning to. Any other is a mistake.
struct Vocabulary {
    std::vector<std::string_view> sections;
    std::vector<std::string_view> floors;
    std::vector<std::string_view> profiles;
};

struct OperatorConfig {
    enum class Engine { none, containerd, cri_o };

    struct Floor {
        std::string key;
        Written policy;
    };
    // `profiles.NAME.KEY`
    struct Profile {
        std::string name;
        std::string key;
        Written policy;
    };

    std::optional<Written> floor(std::string_view key) const;
    // A member of the file, for the extension that owns it to read. It may be absent.
    json::Node section(std::string_view name) const;

    std::string path;
    std::vector<Floor> floors;
    std::vector<Profile> profiles;
    Engine engine = Engine::none;
    std::string log_dir;  // Empty: the default; see log_directory().
    std::uint64_t log_max_bytes = std::uint64_t{16} << 20;
    LogRetention log_retention;
    std::shared_ptr<const json::Document> document;  // Null if there is no file.
};

OperatorConfig decode_operator_config(const OperatorFile& file, const Vocabulary& vocabulary);

// For the readers of sections. An absent path is empty.
std::string absolute_path(const json::Node& node);
std::string name_of_member(const json::Node& member);

// `written` with each word "profile=NAME" replaced by `profiles.NAME.KEY`.
Written expand_profiles(Written written, std::string_view key, const OperatorConfig& config);

// The configured folder or this user's default. Neither is made here. The default depends on the
// environment, which engines vary between commands, so a container records the result.
std::string log_directory(const OperatorConfig& config);
// The same default for what is stored for good: /var/lib/stockade for root.
std::string data_directory();

}  // namespace stockade::policy
