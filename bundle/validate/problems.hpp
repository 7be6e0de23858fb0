// What the checks of this folder share.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bundle/spec/spec.hpp"

namespace stockade::bundle {

class Problems {
public:
    struct Problem {
        std::string path;  // As in "mounts[3].source".
        std::string cause;
    };

    template <class... Args>
    void add(std::string path, fmt::format_string<Args...> cause, Args&&... args) {
        constexpr size_t most = 1000;
        if (all_.size() == most) return;
        all_.push_back({std::move(path), fmt::vformat(cause, fmt::make_format_args(args...))});
    }

    const std::vector<Problem>& all() const { return all_; }

private:
    std::vector<Problem> all_;
};

// `owner` is the JSON path of the object that contains uidMappings and gidMappings.
void check_mappings(const jail::IdMaps& maps, std::string_view owner, Problems& problems);
void check_linux(const Spec& spec, Problems& problems);
void check_mounts(const Spec& spec, Problems& problems);

}  // namespace stockade::bundle
