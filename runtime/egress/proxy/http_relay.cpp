#include "runtime/egress/proxy/http_relay.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/egress/wire/http_response.hpp"

namespace stockade::egress {
namespace {

using Outcome = RequestFilter::Admission::Outcome;

constexpr int switching_protocols = 101;
constexpr int first_final_status = 200;
constexpr int proxy_authentication_required = 407;

Task<bool> try_to_write(Stream& stream, std::string bytes) {
    try {
        co_await stream.write(std::move(bytes));
    } catch (const Error&) {
        co_return false;
    }
    co_return true;
}

}  // namespace

Task<bool> await_first_byte(Stream& stream) {
    for (;;) {
        skip_empty_lines(stream.input);
        if (!stream.input.empty()) co_return true;
        const bool more = co_await stream.read();
        if (!more) co_return false;
    }
}

Task<size_t> read_head(Stream& stream, RequestReader& reader) {
    size_t length = reader.parse_head(stream.input);
    if (length > 0) co_return length;
    stream.socket().set_deadline(after_ms(limits::handshake_ms));
    while (length == 0) {
        const bool more = co_await stream.read();
        if (!more) throw Error("the connection ended inside an HTTP header");
        length = reader.parse_head(stream.input);
    }
    stream.socket().set_deadline(never);
    co_return length;
}

Task<bool> HttpRelay::admit_request() {
    request_.emplace();
    size_t length = 0;
    try {
        length = co_await read_head(client_, *request_);
    } catch (const Error& error) {
        if (client_.socket().is_aborted()) throw;
        filter_.note_completion();
        admission_ = filter_.refuse(error.what());
        co_return false;
    }
    admission_ = filter_.admit(request_->head());
    if (admission_.outcome != Outcome::forward) co_return false;
    client_.input = client_.take_input().substr(length);
    co_return true;
}

bool HttpRelay::has_request_for_another() const {
    return admission_.outcome == Outcome::other_destination && state_ != State::closed;
}

// The two directions run together, for "Expect: 100-continue" and for servers that answer early.
Task<> HttpRelay::run(Upstream& upstream) {
    upstream_ = &upstream;
    co_await run_both(catching(forward_requests()), catching(return_responses()));
    if (!failure_.empty()) throw Error("{}", failure_);
}

Task<> HttpRelay::catching(Task<> task) {
    try {
        co_await std::move(task);
    } catch (const std::exception& error) {
        // Once the server has closed, the client has all that it will get.
        if (failure_.empty() && state_ != State::closed) failure_ = error.what();
        upstream_->abort();
        client_.socket().stop_reading();
        if (!owes_response() && state_ != State::closed) client_.socket().abort();
        response_ended_.cancel();
    }
}

void HttpRelay::enter(State state) {
    state_ = state;
    is_responding_ = false;
    if (state == State::idle) filter_.note_completion();
    response_ended_.cancel();
}

Task<> HttpRelay::forward_requests() {
    Stream& server = upstream_->stream();
    for (bool more = true; more;) {
        more = co_await forward_request();
        if (more) more = co_await await_next_request();
        if (!more) break;
        if (state_ == State::upgraded) {
            co_await client_.copy_to(server);
            break;
        }
        more = co_await admit_request();
        if (!more) has_stopped_ = true;
    }
    if (!failure_.empty()) co_return;
    if (state_ == State::idle) has_stopped_ = true;
    if (has_stopped_) {
        server.socket().stop_reading();
        co_return;
    }
    if (state_ == State::closed) {
        // Closing with unread input would reset the connection, and could lose the response.
        for (bool more = true; more; client_.input.clear()) more = co_await client_.read();
        co_return;
    }
    // The server of a slow response has to learn that the client has finished.
    try {
        co_await server.finish();
    } catch (const Error&) {
        co_return;  // It may still have a response for the client.
    }
}

// False if the server has stopped reading. It may still have a response for the client.
Task<bool> HttpRelay::forward_request() {
    if (state_ == State::closed) co_return false;
    HttpHead& head = request_->head();
    if (upstream_->takes_absolute_form()) filter_.address_to_company_proxy(head);
    response_has_body_ = head.method != "HEAD";
    if (state_ == State::idle) state_ = State::awaiting_response;
    std::string bytes = serialise_request(head);
    head = {};
    for (;;) {
        bytes += request_->take_body(client_.input, admission_.with_trailers);
        client_.input.shrink_to_fit();
        const bool taken = co_await try_to_write(upstream_->stream(), std::move(bytes));
        if (!taken || state_ == State::closed) co_return false;
        if (request_->done()) break;
        bytes = {};
        const bool more = co_await client_.read();
        // A client gives up its upload when the server answers early.
        if (!more && (is_responding_ || state_ != State::awaiting_response)) co_return false;
        if (!more) throw Error("the connection ended inside a request");
    }
    request_.reset();
    co_return true;
}

// Ends once the client has sent more and the last response has ended. False if either side closed.
Task<bool> HttpRelay::await_next_request() {
    for (;;) {
        if (client_.input.empty()) {
            const bool more = co_await client_.read();
            if (!more) co_return false;
        }
        while (state_ == State::awaiting_response && failure_.empty()) {
            co_await wait(response_ended_);
        }
        if (state_ == State::closed || !failure_.empty()) co_return false;
        if (state_ != State::upgraded) skip_empty_lines(client_.input);
        if (!client_.input.empty()) co_return true;
    }
}

Task<> HttpRelay::return_responses() {
    Stream& server = upstream_->stream();
    for (bool more = true; more;) {
        try {
            if (server.input.empty()) more = co_await server.read();
        } catch (const Error&) {
            // Passing on a reset that follows a whole response could destroy the end of that.
            if (state_ != State::idle || client_.socket().is_aborted()) throw;
            more = false;
        }
        // Some servers end a body with a line ending that its length does not count.
        if (state_ == State::idle) skip_empty_lines(server.input);
        if (server.input.empty()) continue;
        if (state_ == State::idle) enter(State::unframed);  // Usually a 408, before it closes.
        if (state_ == State::awaiting_response) more = co_await return_response();
        if (state_ == State::unframed || state_ == State::upgraded) {
            co_await server.copy_to(client_);
            break;
        }
    }
    if (has_stopped_) co_return;
    co_await client_.finish();
    if (state_ == State::upgraded) co_return;
    enter(State::closed);
    client_.socket().set_deadline(after_ms(limits::brief_wait_ms));
}

// Passes on one response, which may be an interim one. False if the server closes inside it.
Task<bool> HttpRelay::return_response() {
    Stream& server = upstream_->stream();
    ResponseScanner response(response_has_body_);
    for (size_t scanned = 0;;) {
        scanned += response.scan(std::string_view(server.input).substr(scanned));
        const int status = response.status();
        const bool is_final = status >= first_final_status || status == switching_protocols;
        if (status == proxy_authentication_required && upstream_->takes_absolute_form()) {
            owes_response_ = true;
            throw Error("{}", describe_proxy_refusal(status));
        }
        if (is_final && !std::exchange(is_responding_, true)) filter_.note_status(status);
        // Nothing is passed on before the status is known.
        if (status != 0 || response.is_unframed() || scanned > limits::header_bytes) {
            std::string bytes = server.take_input();
            server.input = bytes.substr(scanned);
            bytes.resize(std::exchange(scanned, 0));
            co_await client_.write(std::move(bytes));
        }
        if (response.is_unframed()) {
            enter(State::unframed);
        } else if (response.done() && status == switching_protocols) {
            if (!admission_.may_upgrade) throw Error("the server switched protocols unasked");
            enter(State::upgraded);
        } else if (response.done() && is_final) {
            enter(State::idle);
        }
        if (response.done() || response.is_unframed()) co_return true;
        // The client finds out from the framing if a response is cut short.
        const bool more = co_await server.read();
        if (!more) co_return false;
    }
}

}  // namespace stockade::egress
