#pragma once

#include "runtime/egress/proxy/request_filter.hpp"
#include "runtime/egress/proxy/upstream.hpp"

namespace stockade::egress {

// Waits until the stream's input starts with something other than empty lines; false at its end.
Task<bool> await_first_byte(Stream& stream);
// Reads up to the end of a head, and returns its length. It stays in the stream's input.
Task<size_t> read_head(Stream& stream, RequestReader& reader);

// Carries one request after another to a server, and its responses back.
class HttpRelay {
public:
    HttpRelay(Stream& client, RequestFilter& filter, const Executor& executor)
        : client_(client), filter_(filter), response_ended_(executor) {}

    // Reads and judges the head of the next request. False if there is none to forward.
    Task<bool> admit_request();
    bool request_may_upgrade() const { return admission_.may_upgrade; }

    // Starts with the request that was admitted. Ends with the connection, or at a request that
    // is not for this server; the client is then owed a response. A failure is an Error.
    Task<> run(Upstream& upstream);

    // Whether the client's input starts with a request for another destination.
    bool has_request_for_another() const;
    // Whether the failure is to be explained in a response. Any other resets the connection, as
    // the server did: a client then knows that it may send its request again.
    bool owes_response() const { return owes_response_; }

private:
    enum class State {
        idle,
        awaiting_response,
        unframed,  // We cannot tell the responses apart. Requests are still judged.
        upgraded,
        closed,  // By the server.
    };

    Task<> forward_requests();
    Task<bool> forward_request();
    Task<bool> await_next_request();
    Task<> return_responses();
    Task<bool> return_response();
    Task<> catching(Task<> task);
    void enter(State state);

    Stream& client_;
    RequestFilter& filter_;
    Upstream* upstream_ = nullptr;
    std::optional<RequestReader> request_;
    RequestFilter::Admission admission_;
    State state_ = State::idle;
    bool response_has_body_ = true;
    bool is_responding_ = false;
    bool owes_response_ = false;
    bool has_stopped_ = false;  // No more requests are forwarded, and no response is due.
    Timer response_ended_;
    std::string failure_;
};

}  // namespace stockade::egress
