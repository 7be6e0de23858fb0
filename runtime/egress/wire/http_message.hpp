// HTTP/1 requests, read with Beast's parser. A request is written anew from what was understood,
// so the server cannot see a different request from the one that was checked.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/egress/address.hpp"

namespace stockade::egress {

struct HttpHead {
    struct Field {
        std::string name;
        std::string value;
    };

    // The values of the fields of that name, whatever its letter case.
    std::vector<std::string_view> values(std::string_view name) const;
    void remove(std::string_view name);
    // Replaces all fields of that name.
    void set(std::string_view name, std::string value);

    std::string method;
    std::string target;
    int version = 11;
    std::vector<Field> fields;
};

// Reads one request. Whatever is malformed, ambiguous or too large is an Error.
class RequestReader {
public:
    RequestReader();
    ~RequestReader();

    // The head's length, once `input` starts with a whole one; until then 0.
    size_t parse_head(std::string_view input);
    HttpHead& head();

    // Takes what it can from the front of `input`, and returns it with plain framing.
    std::string take_body(std::string& input, bool with_trailers);
    bool done() const;

private:
    class Parser;
    std::unique_ptr<Parser> parser_;
};

// RFC 9112 asks a server to ignore empty lines before a request.
void skip_empty_lines(std::string& input);
// Whether these first bytes could start a request.
bool looks_like_http(std::string_view bytes);

// A target of the form "http://HOST[:PORT]/PATH?QUERY".
struct AbsoluteTarget {
    // Nothing if the target has another form. Throws if its authority is not a host and a port.
    static std::optional<AbsoluteTarget> parse(std::string_view target);

    bool is_https = false;
    std::string authority;  // As written.
    Destination destination;
    std::string origin_form;  // "/PATH?QUERY"
};

// The one host that a request is for, without its port, and in canonical form if it is a name.
// It is empty for an HTTP/1.0 request that names none.
std::string request_host(const HttpHead& head);

enum class Upgrade { none, websocket, other };
// Removes an upgrade to HTTP/2 or TLS, after which a request could name any host. Unless
// `others_pass`, it removes all but WebSocket. Returns what is left.
Upgrade restrict_upgrade(HttpHead& head, bool others_pass);

// The request's method, then those of X-HTTP-Method-Override and its like.
std::vector<std::string> effective_methods(const HttpHead& head);

// Throws for X-Original-URL and its like, which some servers prefer to the target.
void reject_path_override(const HttpHead& head);

// Some servers do not read the body of a GET, and would take it for the next request. So a request
// with a body becomes the last of its connection, unless it is a POST, PUT or PATCH.
void close_after_unusual_body(HttpHead& head);

std::string serialise_request(const HttpHead& head);

}  // namespace stockade::egress
