#include "runtime/egress/proxy/http_relay.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::egress {
namespace {

constexpr int closed = 0;
constexpr int switching_protocols = 101;
constexpr int first_final_status = 200;

Task<bool> try_to_write(Stream& stream, std::string bytes) {
    try {
        co_await stream.write(bytes);
    } catch (const Error&) {
        co_return false;
    }
    co_return true;
}

}  // namespace

Task<std::string> read_head(Stream& stream, HttpReader& reader, Deadline deadline) {
    for (;;) {
        std::string taken = reader.take(stream.input);
        if (reader.has_head()) co_return taken;
        const bool more = co_await stream.read(deadline);
        if (!more) throw Error("the connection ended inside an HTTP header");
    }
}

Task<std::string> HttpRelay::run() {
    for (bool reusable = true; reusable;) {
        const bool asked = co_await await_request();
        if (!asked) break;
        HttpReader request(HttpReader::Kind::request);
        try {
            co_await read_head(client_, request, after_ms(limits::handshake_ms));
            check_(request.head());
        } catch (const Error& error) {
            co_return error.what();
        }
        reusable = co_await exchange(request);
    }
    co_return std::string();
}

// An idle connection lasts until either side ends it.
Task<bool> HttpRelay::await_request() {
    if (!client_.input.empty()) co_return true;
    const Task<> server_closing = pass_on_closing();
    const bool more = co_await client_.read(never);
    co_return more && !server_closing.done();
}

// A server that sends anything while no request is pending is closing the connection.
Task<> HttpRelay::pass_on_closing() {
    try {
        co_await server_.read(never);
        co_await client_.finish();
    } catch (const Error&) {
        client_.abort();
    }
}

// Returns whether another request may follow.
Task<bool> HttpRelay::exchange(HttpReader& request) {
    const bool may_upgrade = keep_websocket_upgrade(request.head());
    const std::string head = serialise_request(request.head());
    co_await server_.write(head);

    body_sent_ = answered_ = false;
    int status = closed;
    {
        // The two run together, for "Expect: 100-continue" and for servers that answer early.
        const Task<> sending = send_body(request);
        status = co_await return_response(request.head().method == "HEAD");
        answered_ = true;
        if (!body_sent_ && status > switching_protocols) {
            const Task<> server_closing = pass_on_closing();
            co_await sending;
        }
    }
    if (status != switching_protocols) co_return status != closed&& body_sent_;
    if (!may_upgrade || !body_sent_) throw Error("the server switched protocols unasked");
    co_await join_streams(client_, server_);
    co_return false;
}

Task<> HttpRelay::send_body(HttpReader& request) {
    try {
        while (!request.done()) {
            // A server that stops reading may still have a response for the client.
            const bool taken = co_await try_to_write(server_, request.take(client_.input));
            if (!taken) co_return;
            if (request.done()) break;
            const bool more = co_await client_.read(never);
            if (!more) throw Error("the connection ended inside a request");
        }
        body_sent_ = true;
        if (answered_ || !client_.input.empty()) co_return;
        // The server of a slow response has to learn that the client has left.
        const bool more = co_await client_.read(never);
        if (!more) co_await server_.finish();
    } catch (const Error&) {
        server_.abort();
    }
}

// Returns the final status, or `closed` if the connection ended with or before the response.
Task<int> HttpRelay::return_response(bool to_head) {
    for (;;) {
        if (server_.input.empty()) {
            const bool more = co_await server_.read(never);
            if (!more) co_return closed;
        }
        HttpReader response(to_head ? HttpReader::Kind::response_to_head
                                    : HttpReader::Kind::response);
        std::string bytes = co_await read_head(server_, response, never);
        for (;;) {
            bytes += response.take(server_.input);
            co_await client_.write(bytes);
            bytes.clear();
            if (response.done()) break;
            const bool more = co_await server_.read(never);
            if (!more && response.runs_to_end_of_stream()) co_return closed;
            if (!more) throw Error("the connection ended inside a response");
        }
        const int status = response.head().status;
        if (status >= first_final_status || status == switching_protocols) co_return status;
    }
}

}  // namespace stockade::egress
