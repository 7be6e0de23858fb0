#include "oci/reports/engine_config.hpp"

#include <algorithm>
#include <utility>

#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

class TomlScanner {
public:
    explicit TomlScanner(std::vector<EngineConfig::Setting>& settings) : settings_(settings) {}

    void scan(std::string_view rest) {
        while (!rest.empty()) {
            const char next = rest.front();
            size_t length = 1;
            if (next == '#') {
                length = rest.find('\n');
            } else if (next == '"' || next == '\'') {
                length = std::min(rest.find(next, 1), rest.size()) + 1;
                word_ += rest.substr(1, length - 2);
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

    std::vector<EngineConfig::Setting>& settings_;
    std::vector<std::string> tables_{""};  // The current table, then inline ones within it.
    std::string word_;
    bool in_value_ = false;
    int depth_ = 0;  // Of arrays.
};

}  // namespace

void EngineConfig::read(const std::string& path) {
    if (::access(path.c_str(), R_OK) != 0) return;
    TomlScanner(settings_).scan(sys::read_file(FdRef::cwd(), path));
}

void EngineConfig::read_with_drop_ins(const std::string& path) {
    read(path);
    const std::string folder = path + ".d";
    if (::access(folder.c_str(), R_OK) != 0) return;
    for (const std::string& name : sys::list_directory(sys::open_directory(FdRef::cwd(), folder))) {
        if (name.ends_with(".conf")) read(sys::join_path(folder, name));
    }
}

std::vector<std::string> EngineConfig::find(std::string_view suffix) const {
    const std::string dotted = '.' + std::string(suffix);
    const auto found = std::find_if(settings_.rbegin(), settings_.rend(), [&](const Setting& each) {
        return each.key == suffix || each.key.ends_with(dotted);
    });
    return found == settings_.rend() ? std::vector<std::string>{} : found->values;
}

bool EngineConfig::has(std::string_view suffix, std::string_view value) const {
    return std::ranges::count(find(suffix), value) != 0;
}

}  // namespace stockade::oci
