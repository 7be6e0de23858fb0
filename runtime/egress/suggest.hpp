#pragma once

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/egress/event.hpp"

namespace stockade::egress {

// Drafts the policy that allows all that got through in a log.
class Draft {
public:
    void add(const Event& event);
    // Sorted. Where many paths differ in one segment, '*' takes its place.
    std::vector<std::string> words() const;

private:
    struct SeenRequest {
        std::string name;
        std::uint16_t port = 0;
        std::string method;
        std::string path;
        bool upgrades = false;

        bool operator<(const SeenRequest& other) const {
            return std::tie(name, port, method, path, upgrades) <
                   std::tie(other.name, other.port, other.method, other.path, other.upgrades);
        }
    };

    std::set<std::string> words_;
    std::set<SeenRequest> requests_;
};

}  // namespace stockade::egress
