#include "runtime/egress/request.hpp"

#include <algorithm>
#include <optional>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr size_t max_path = 8192;
constexpr size_t max_readings = 32;
// A connection keeps the readings of its request, so they count towards the proxy's memory.
constexpr size_t max_bytes_of_readings = 4 * max_path;

bool is_control(unsigned char byte) {
    return byte < ' ' || byte == 0x7f;
}

// The byte that the escape at the start of `text` stands for.
std::optional<std::uint8_t> escaped_byte(std::string_view text) {
    if (text.size() < 3 || text[0] != '%') return std::nullopt;
    return text::to_integer<std::uint8_t>(text.substr(1, 2), 16);
}

// Gives each byte one spelling. What stays escaped would otherwise be a separator or a wildcard,
// or could not be part of a policy's word. A '%' that starts no escape stands for itself.
std::string canonical(std::string_view path) {
    std::string result;
    while (!path.empty()) {
        const auto escaped = escaped_byte(path);
        const std::uint8_t byte = escaped.value_or(path[0]);
        path.remove_prefix(escaped ? 3 : 1);
        if (byte <= ' ' || byte >= 0x7f || byte == '%' || byte == '*' || byte == ',' ||
            (byte == '/' && escaped)) {
            result += fmt::format("%{:02X}", byte);
        } else {
            result += static_cast<char>(byte);
        }
    }
    return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
    std::string result;
    for (size_t at = 0; (at = text.find(from)) != npos; text.remove_prefix(at + from.size())) {
        result.append(text.substr(0, at)).append(to);
    }
    return result.append(text);
}

std::string without_parameters(std::string_view path) {
    auto segments = text::split(path, '/');
    for (std::string_view& segment : segments) segment = segment.substr(0, segment.find(';'));
    return text::join(segments, "/");
}

std::string with_single_slashes(std::string_view path) {
    std::string result;
    for (const char letter : path) {
        if (letter != '/' || !result.ends_with('/')) result += letter;
    }
    return result;
}

// A URL parser takes "//x/y" for the path "/y" on the host "x".
std::string without_authority(std::string_view path) {
    if (!path.starts_with("//")) return std::string(path);
    const size_t end = path.find('/', path.find_first_not_of('/'));
    return end == npos ? "/" : std::string(path.substr(end));
}

std::string decoded_again(std::string_view path) {
    // In pieces, since canonical() would escape a pattern's wildcards.
    std::vector<std::string> pieces;
    for (const std::string_view piece : text::split(path, '*')) {
        pieces.push_back(canonical(replace_all(piece, "%25", "%")));
    }
    return text::join(pieces, "*");
}

// What some server, or a reverse proxy in front of it, does to a path.
using Reinterpretation = std::string (*)(std::string_view);
constexpr Reinterpretation reinterpretations[] = {
    [](std::string_view path) { return replace_all(path, "%2F", "/"); },  // nginx
    [](std::string_view path) { return replace_all(path, "\\", "/"); },   // IIS, Node.js
    without_parameters,                                                   // Tomcat
    with_single_slashes,                                                  // nginx, Apache
    without_authority,                                                    // Node.js, Python
    // These two happen behind a proxy that passes on the decoded path.
    decoded_again,
    [](std::string_view path) { return std::string(path.substr(0, path.find_first_of("?#"))); },
};

// Windows also drops the spaces at the end of a name.
bool is_dot_segment(std::string_view segment) {
    while (segment.ends_with("%20")) segment.remove_suffix(3);
    return segment == "." || segment == "..";
}

// Applies the reinterpretations in every order, since servers are chained.
std::vector<std::string> readings_of(std::string path) {
    std::vector<std::string> readings{std::move(path)};
    size_t bytes = 0;
    for (size_t i = 0; i < readings.size(); ++i) {
        bytes += readings[i].size();
        if (std::ranges::any_of(text::split(readings[i], '/'), is_dot_segment)) {
            throw Error("the path is ambiguous: some servers would find a dot segment in it");
        }
        for (const Reinterpretation reinterpret : reinterpretations) {
            std::string other = reinterpret(readings[i]);
            if (std::ranges::count(readings, other) == 0) readings.push_back(std::move(other));
        }
        if (readings.size() > max_readings || bytes > max_bytes_of_readings) {
            throw Error("the path is ambiguous: servers could read it in too many ways");
        }
    }
    return readings;
}

void require_well_formed(std::string_view path) {
    if (!path.starts_with('/')) throw Error("the path does not start with '/'");
    if (path.size() > max_path) throw Error("the path is longer than {} bytes", max_path);
    for (size_t i = 0; i < path.size(); ++i) {
        const auto escaped = escaped_byte(path.substr(i));
        if (path[i] == '%' && !escaped) throw Error("the path has a '%' that starts no escape");
        if (path[i] == '#' || is_control(escaped.value_or(path[i]))) {
            throw Error("the path has a '#' or a control character");
        }
    }
}

// As in RFC 3986, section 5.2.4, where "%2E" is a dot too.
std::string without_dot_segments(std::string_view path) {
    std::vector<std::string_view> kept;
    bool ends_in_dots = false;
    for (const std::string_view segment : text::split(path.substr(1), '/')) {
        const std::string plain = canonical(segment);
        ends_in_dots = plain == "." || plain == "..";
        if (!ends_in_dots) kept.push_back(segment);
        if (plain != "..") continue;
        if (kept.empty()) throw Error("the path leads above the root");
        kept.pop_back();
    }
    if (ends_in_dots) kept.emplace_back();
    return "/" + text::join(kept, "/");
}

// `shortest` is the least length of a segment that an inner '*' matches.
bool matches(std::string_view pattern, std::string_view path, size_t shortest) {
    for (size_t star = 0; (star = pattern.find('*')) != npos;) {
        if (!path.starts_with(pattern.substr(0, star))) return false;
        path.remove_prefix(star);
        pattern.remove_prefix(star + 1);
        if (pattern.empty()) return true;
        const size_t length = std::min(path.find('/'), path.size());
        if (length < shortest) return false;
        path.remove_prefix(length);
    }
    return pattern == path;
}

}  // namespace

RequestPath RequestPath::parse(std::string_view written) {
    require_well_formed(written);
    RequestPath path{.forwarded = without_dot_segments(written)};
    path.readings = readings_of(canonical(path.forwarded));
    return path;
}

PathPattern PathPattern::parse(std::string_view written) {
    if (written.find('?') != npos) throw Error("rules do not see the query; leave out the '?'");
    require_well_formed(written);
    const auto pieces = text::split(written, '*');
    std::string pattern = canonical(pieces[0]);
    for (size_t i = 1; i < pieces.size(); ++i) {
        const bool is_final = i + 1 == pieces.size() && pieces[i].empty();
        if (!is_final && (!pattern.ends_with('/') || !pieces[i].starts_with('/'))) {
            throw Error("'*' in a path is a whole segment, or stands at the end");
        }
        pattern += '*' + canonical(pieces[i]);
    }
    PathPattern result;
    result.readings_ = readings_of(std::move(pattern));
    // Cut short at a '?', a reading would match other paths than the user meant.
    if (result.text().find_first_of("?#") != npos) throw Error("a rule's path has no '?' or '#'");
    return result;
}

bool PathPattern::always_matches(const RequestPath& path) const {
    if (path.readings.empty() || !matches(text(), path.readings.front(), 1)) return false;
    return std::ranges::all_of(path.readings, [&](const std::string& reading) {
        return std::ranges::any_of(
            readings_, [&](const std::string& pattern) { return matches(pattern, reading, 1); });
    });
}

bool PathPattern::may_match(const RequestPath& path) const {
    for (const std::string& reading : path.readings) {
        const std::string lowered = text::lower(reading);
        const std::string toggled =
            lowered.ends_with('/') ? lowered.substr(0, lowered.size() - 1) : lowered + '/';
        for (const std::string& each : readings_) {
            const std::string pattern = text::lower(each);
            if (matches(pattern, lowered, 0) || matches(pattern, toggled, 0)) return true;
        }
    }
    return false;
}

std::string PathPattern::text_for(const RequestPath& path) {
    if (path.readings.empty()) return "/*";
    // A pattern cannot contain these two, so it stops before them.
    const std::string& literal = path.readings.front();
    const size_t end = literal.find_first_of("?#");
    return end == npos ? literal : literal.substr(0, end) + '*';
}

}  // namespace stockade::egress
