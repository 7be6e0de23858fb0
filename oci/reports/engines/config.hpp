// An engine's TOML files, read just well enough to find a few keys. The engine judges the syntax.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::oci::engines {

// The files that match a path with * in it, in order.
std::vector<std::string> matching_files(const std::string& pattern);

class Config {
public:
    struct Setting {
        std::string key;                  // In full, without quotes: "engine.runtimes.stockade".
        std::vector<std::string> values;  // Several for an array.
    };

    // Adds a file's settings. One that is absent, or closed to this user, has none.
    void read(const std::string& path);
    void read_matching(const std::string& pattern);
    // Adds the settings of `other` whose keys start with `prefix`, without it.
    void add_table(const Config& other, std::string_view prefix);

    const std::vector<Setting>& settings() const { return settings_; }
    // Of a key that is set more than once, the last setting counts.
    std::vector<std::string> values(std::string_view key) const;
    // The first of those, or an empty string.
    std::string value(std::string_view key) const;
    bool has(std::string_view key, std::string_view value) const;
    bool has_table(std::string_view prefix) const;
    // Each NAME for which the value of NAME + `suffix` passes `test`.
    std::vector<std::string> tables_where(std::string_view suffix,
                                          bool (*test)(const std::string&)) const;

private:
    std::vector<Setting> settings_;
};

}  // namespace stockade::oci::engines
