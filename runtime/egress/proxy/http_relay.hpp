#pragma once

#include "runtime/egress/proxy/stream.hpp"
#include "runtime/egress/wire/http_message.hpp"

namespace stockade::egress {

// Reads up to the end of a head, and returns what HttpReader::take gave for it.
Task<std::string> read_head(Stream& stream, HttpReader& reader, Deadline deadline);

// Carries one request after another to a server, and its responses back.
class HttpRelay {
public:
    // Sees each request before any of it is sent; it may change it, or throw to refuse it.
    using Check = std::function<void(HttpHead&)>;

    HttpRelay(Stream& client, Stream& server, Check check)
        : client_(client), server_(server), check_(std::move(check)) {}

    // Ends with the connection, or gives the reason why a request was refused; the client is then
    // owed a response. Any other failure is an Error.
    Task<std::string> run();

private:
    Task<bool> await_request();
    Task<> pass_on_closing();
    Task<bool> exchange(HttpReader& request);
    Task<> send_body(HttpReader& request);
    Task<int> return_response(bool to_head);

    Stream& client_;
    Stream& server_;
    Check check_;
    bool body_sent_ = false;
    bool answered_ = false;
};

}  // namespace stockade::egress
