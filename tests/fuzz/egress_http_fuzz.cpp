// Whatever a client sends, in pieces of whatever size, what the proxy forwards must read back as
// exactly one request for the host that was checked. A response must pass through unchanged.
#include <cstdlib>
#include <optional>

#include "runtime/egress/wire/http_message.hpp"
#include "runtime/sys/error.hpp"

namespace {

using namespace stockade::egress;

// What the reader gives to send on, or nothing if the message is incomplete. Takes it from `rest`.
std::optional<std::string> read(HttpReader& reader, std::string_view& rest, size_t piece) {
    std::string input;
    std::string output;
    size_t given = 0;
    while (!reader.done()) {
        if (reader.starved()) {
            if (given == rest.size()) return std::nullopt;
            input += rest.substr(given, piece);
            given = std::min(given + piece, rest.size());
        }
        output += reader.take(input);
    }
    rest.remove_prefix(given - input.size());
    return output;
}

void check_request(std::string_view bytes, size_t piece) {
    HttpReader request(HttpReader::Kind::request);
    std::string host;
    std::optional<std::string> body;
    try {
        body = read(request, bytes, piece);
        if (!body) return;
        host = request_host(request.head());
    } catch (const stockade::Error& refusal) {
        plain_response("403 Forbidden", refusal.what());
        return;
    }
    keep_websocket_upgrade(request.head());
    const std::string head = serialise_request(request.head());
    const std::string forwarded = head + *body;
    std::string_view rest = forwarded;
    HttpReader server(HttpReader::Kind::request);
    if (!read(server, rest, forwarded.size()) || !rest.empty() ||
        request_host(server.head()) != host || serialise_request(server.head()) != head) {
        std::abort();
    }
}

void check_response(std::string_view bytes, size_t piece, HttpReader::Kind kind) {
    HttpReader response(kind);
    try {
        std::string_view rest = bytes;
        const auto passed = read(response, rest, piece);
        if (passed && *passed + std::string(rest) != bytes) std::abort();
    } catch (const stockade::Error&) {
        return;
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    // Writing a head anew adds a space to each field, which must not take it over the limit here.
    constexpr size_t largest = 32 << 10;
    if (size == 0 || size > largest) return 0;
    const size_t piece = data[0] + 1;
    const std::string_view bytes(reinterpret_cast<const char*>(data + 1), size - 1);
    looks_like_http(bytes);
    check_request(bytes, piece);
    check_response(bytes, piece, HttpReader::Kind::response);
    check_response(bytes, piece, HttpReader::Kind::response_to_head);
    return 0;
}
