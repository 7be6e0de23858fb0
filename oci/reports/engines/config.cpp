#include "oci/reports/engines/config.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci::engines {
namespace {

// A TOML library would bring iostreams, and their start-up work, into the static program.
class TomlScanner {
public:
    explicit TomlScanner(std::vector<Config::Setting>& settings) : settings_(settings) {}

    void scan(std::string_view rest) {
        rest = text::without_byte_order_mark(rest);
        while (!rest.empty()) {
            const char next = rest.front();
            size_t length = 1;
            if (next == '#') {
                length = rest.find('\n');
            } else if (next == '"' || next == '\'') {
                length = take_string(rest);
            } else if (in_value_) {
                take_value(next);
            } else {
                take_key(next);
            }
            rest.remove_prefix(std::min(length, rest.size()));
        }
        if (in_value_) take_value('\n');
    }

private:
    // Returns its length with the quotes. Of the escapes, only \" and \\ matter in a path.
    size_t take_string(std::string_view rest) {
        const bool is_long = rest.starts_with(std::string(3, rest.front()));
        const std::string_view quote = rest.substr(0, is_long ? 3 : 1);
        size_t at = quote.size();
        for (; at < rest.size() && !rest.substr(at).starts_with(quote); ++at) {
            if (quote.front() == '"' && rest[at] == '\\' && at + 1 < rest.size()) ++at;
            word_ += rest[at];
        }
        return at + quote.size();
    }

    void take_key(char next) {
        if (next == ']' && !word_.empty()) {
            tables_ = {std::exchange(word_, {}) + '.'};
        } else if (next == '=') {
            settings_.push_back({.key = tables_.back() + std::exchange(word_, {})});
            in_value_ = true;
        } else if (next == '}') {
            if (tables_.size() > 1) tables_.pop_back();
        } else if (std::string_view("[], \t\r\n").find(next) == std::string_view::npos) {
            word_ += next;
        }
    }

    void take_value(char next) {
        if (std::string_view("[]{}, \t\r\n").find(next) == std::string_view::npos) {
            word_ += next;
            return;
        }
        if (!word_.empty()) settings_.back().values.push_back(std::exchange(word_, {}));
        if (next == '[') ++depth_;
        if (next == ']' && depth_ > 0) --depth_;
        if (depth_ > 0 || next == ' ' || next == '\t') return;
        in_value_ = false;
        if (next == '{') tables_.push_back(settings_.back().key + '.');
        if (next == '}') take_key(next);
    }

    std::vector<Config::Setting>& settings_;
    std::vector<std::string> tables_{""};  // The current table, then inline ones within it.
    std::string word_;
    bool in_value_ = false;
    int depth_ = 0;  // Of arrays.
};

// glob() would link the user database into the static program, for the sake of "~".
std::vector<std::string> matching_paths(const std::string& pattern) {
    if (pattern.find('*') == std::string::npos) return {pattern};
    const std::string wanted = sys::base_name(pattern);
    std::vector<std::string> paths;
    for (const std::string& folder : matching_paths(sys::parent_of(pattern))) {
        if (::access((folder + "/").c_str(), R_OK) != 0) continue;
        for (const auto& name : sys::list_directory(sys::open_directory(FdRef::cwd(), folder))) {
            if (::fnmatch(wanted.c_str(), name.c_str(), 0) != 0) continue;
            paths.push_back(sys::join_path(folder, name));
        }
    }
    return paths;
}

}  // namespace

std::vector<std::string> matching_files(const std::string& pattern) {
    std::vector<std::string> paths = matching_paths(pattern);
    std::erase_if(paths, [](const std::string& path) {
        struct stat status{};
        return ::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode);
    });
    return paths;
}

void Config::read(const std::string& path) {
    if (::access(path.c_str(), R_OK) != 0) return;
    TomlScanner(settings_).scan(sys::read_file(FdRef::cwd(), path));
}

void Config::read_matching(const std::string& pattern) {
    for (const std::string& path : matching_files(pattern)) read(path);
}

void Config::add_table(const Config& other, std::string_view prefix) {
    for (const auto& [key, values] : other.settings_) {
        if (key.starts_with(prefix)) settings_.push_back({key.substr(prefix.size()), values});
    }
}

std::vector<std::string> Config::values(std::string_view key) const {
    const auto found = std::find_if(settings_.rbegin(), settings_.rend(),
                                    [&](const Setting& each) { return each.key == key; });
    return found == settings_.rend() ? std::vector<std::string>{} : found->values;
}

std::string Config::value(std::string_view key) const {
    const std::vector<std::string> all = values(key);
    return all.empty() ? "" : all.front();
}

bool Config::has(std::string_view key, std::string_view value) const {
    return std::ranges::count(values(key), value) != 0;
}

bool Config::has_table(std::string_view prefix) const {
    return std::ranges::any_of(settings_,
                               [&](const Setting& each) { return each.key.starts_with(prefix); });
}

std::vector<std::string> Config::tables_where(std::string_view suffix,
                                              bool (*test)(const std::string&)) const {
    std::vector<std::string> names;
    for (const Setting& each : settings_) {
        if (each.key.ends_with(suffix) && test(value(each.key))) {
            names.push_back(each.key.substr(0, each.key.size() - suffix.size()));
        }
    }
    return names;
}

}  // namespace stockade::oci::engines
