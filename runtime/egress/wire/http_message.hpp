// HTTP/1 messages, read with Beast's parser. A request is written anew from what was understood,
// so the server cannot see a different request from the one that was checked.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stockade::egress {

struct HttpHead {
    struct Field {
        std::string name;
        std::string value;
    };

    // The values of the fields of that name, whatever its letter case.
    std::vector<std::string_view> values(std::string_view name) const;
    void remove(std::string_view name);

    std::string method;
    std::string target;
    int status = 0;
    int version = 11;
    std::vector<Field> fields;
};

// Reads one message. Whatever is malformed, ambiguous or too large is an Error.
class HttpReader {
public:
    enum class Kind { request, response, response_to_head };

    explicit HttpReader(Kind kind);
    ~HttpReader();

    // Takes what it can from the front of `input`, pausing at the end of the head, and returns
    // what to send on: a response as it came, or a request's body with plain framing.
    std::string take(std::string& input);
    // Whether the last take() needs more input to go on.
    bool starved() const;

    bool has_head() const;
    HttpHead& head();
    bool done() const;
    bool runs_to_end_of_stream() const;

private:
    class Parser;
    std::unique_ptr<Parser> parser_;
};

// Whether these first bytes could start a request.
bool looks_like_http(std::string_view bytes);
// The one host that a request is for, without its port, and in canonical form if it is a name.
std::string request_host(const HttpHead& head);
// Removes an upgrade to anything but WebSocket, since HTTP/2 could then name any host.
// Returns whether one is left.
bool keep_websocket_upgrade(HttpHead& head);
std::string serialise_request(const HttpHead& head);
// A complete response of the proxy's own, as in ("403 Forbidden", why).
std::string plain_response(std::string_view status, std::string_view message);

}  // namespace stockade::egress
