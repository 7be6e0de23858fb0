// An HTTP request as rules see it, and the patterns that match its path.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::egress {

// Servers disagree about "%2F", "\", ";", "//" and double encoding, so a path has one reading for
// each way in which a server might take it. Rules are matched against all of them.
struct RequestPath {
    // From a path without its query. Throws if it is malformed, or if it hides a dot segment.
    static RequestPath parse(std::string_view written);

    std::string forwarded;              // As written, with its dot segments resolved.
    std::vector<std::string> readings;  // The literal one first. Empty: no pattern matches.
};

// A path in which '*' matches one segment, or at the end all that follows.
class PathPattern {
public:
    PathPattern() = default;
    static PathPattern parse(std::string_view written);

    // Whether the path matches however a server reads it.
    bool always_matches(const RequestPath& path) const;
    // Whether it might match, also on a server that ignores letter case or a final slash.
    bool may_match(const RequestPath& path) const;
    const std::string& text() const { return readings_.front(); }

    // The text of the pattern that matches this path alone.
    static std::string text_for(const RequestPath& path);

private:
    std::vector<std::string> readings_;
};

struct Request {
    std::string name;
    std::uint16_t port = 0;
    std::vector<std::string> methods;  // Its own, then any that a header overrides it with.
    RequestPath path;
    bool upgrades = false;  // To WebSocket, which can write although it starts as a GET.
};

}  // namespace stockade::egress
