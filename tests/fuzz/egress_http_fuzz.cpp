// Whatever a client sends, in pieces of whatever size, what the proxy forwards must read back as
// exactly one request for the host that was checked. Where a response ends must not depend on the
// size of its pieces.
#include <cstdlib>
#include <optional>

#include "runtime/egress/wire/http_message.hpp"
#include "runtime/egress/wire/http_response.hpp"
#include "runtime/sys/error.hpp"

namespace {

using namespace stockade::egress;

// The body to send on, or nothing if the request is incomplete. Takes the request from `rest`.
std::optional<std::string> read(RequestReader& reader, std::string_view& rest, size_t piece) {
    std::string input;
    std::string body;
    size_t given = 0;
    for (bool has_head = false; !has_head || !reader.done();) {
        if (given == rest.size()) return std::nullopt;
        input += rest.substr(given, piece);
        given = std::min(given + piece, rest.size());
        if (!has_head) {
            const size_t length = reader.parse_head(input);
            input.erase(0, length);
            has_head = length > 0;
        }
        if (has_head) body += reader.take_body(input, true);
    }
    rest.remove_prefix(given - input.size());
    return body;
}

void check_request(std::string_view bytes, size_t piece) {
    RequestReader request;
    std::string host;
    std::optional<std::string> body;
    try {
        body = read(request, bytes, piece);
        if (!body) return;
        host = request_host(request.head());
        effective_methods(request.head());
        reject_path_override(request.head());
    } catch (const stockade::Error& refusal) {
        plain_response("403 Forbidden", refusal.what());
        return;
    }
    restrict_upgrade(request.head(), true);
    const std::string head = serialise_request(request.head());
    const std::string forwarded = head + *body;
    std::string_view rest = forwarded;
    RequestReader server;
    if (!read(server, rest, forwarded.size()) || !rest.empty() ||
        request_host(server.head()) != host || serialise_request(server.head()) != head) {
        std::abort();
    }
}

void check_response(std::string_view bytes, size_t piece, bool has_body) {
    ResponseScanner whole(has_body);
    const size_t length = whole.scan(bytes);
    ResponseScanner pieces(has_body);
    size_t used = 0;
    while (!pieces.done() && used < bytes.size()) used += pieces.scan(bytes.substr(used, piece));
    if (used != length || pieces.status() != whole.status() || pieces.done() != whole.done()) {
        std::abort();
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    // Writing a head anew lengthens each field, which must not take it over the limit here.
    constexpr size_t largest = 32 << 10;
    if (size == 0 || size > largest) return 0;
    const size_t piece = data[0] + 1;
    const std::string_view bytes(reinterpret_cast<const char*>(data + 1), size - 1);
    looks_like_http(bytes);
    check_request(bytes, piece);
    check_response(bytes, piece, true);
    check_response(bytes, piece, false);
    return 0;
}
