// HTTP/1 responses. They reach the client unchanged, so the proxy only needs to find their status
// and their end. Beast's parser is not used, since it refuses much that curl accepts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stockade::egress {

// Follows one response. It refuses nothing and keeps only the start of the current line.
class ResponseScanner {
public:
    // `has_body` is false for the response to a HEAD or a CONNECT.
    explicit ResponseScanner(bool has_body) : has_body_(has_body) {}

    // Takes the next bytes, and returns how many of them belong to this response.
    size_t scan(std::string_view bytes);

    int status() const { return status_; }  // 0 until the status line has been read.
    bool done() const { return state_ == State::done; }
    // It lasts until the server closes, or is too irregular to say where it ends.
    bool is_unframed() const { return state_ == State::unframed; }

private:
    enum class State { status_line, fields, data, chunk_size, chunk_end, trailers, unframed, done };

    State after_line(std::string_view line);
    State after_status_line(std::string_view line);
    void note_field(std::string_view line);
    State after_head();
    State after_chunk_size(std::string_view line);

    bool has_body_;
    State state_ = State::status_line;
    std::string line_;
    int status_ = 0;
    std::optional<std::uint64_t> length_;
    bool chunked_ = false;
    bool irregular_ = false;
    std::uint64_t remaining_ = 0;  // Of the body or the chunk.
};

// A complete response of the proxy's own, as in ("403 Forbidden", why).
std::string plain_response(std::string_view status, std::string_view message);

}  // namespace stockade::egress
