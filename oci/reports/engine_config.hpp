// An engine's TOML files, read just well enough to find a few keys. The engine judges the syntax.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::oci {

class EngineConfig {
public:
    struct Setting {
        std::string key;                  // In full, without quotes: "engine.runtimes.stockade".
        std::vector<std::string> values;  // Several for an array.
    };

    // Adds a file's settings. One that is absent, or closed to this user, has none.
    void read(const std::string& path);
    // Also adds PATH.d/*.conf.
    void read_with_drop_ins(const std::string& path);

    const std::vector<Setting>& settings() const { return settings_; }
    // The values of the last key whose final parts are `suffix`.
    std::vector<std::string> find(std::string_view suffix) const;
    bool has(std::string_view suffix, std::string_view value) const;

private:
    std::vector<Setting> settings_;
};

}  // namespace stockade::oci
