#include "runtime/egress/wire/http_response.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr size_t kept_of_line = 256;
constexpr std::string_view version_prefix = "HTTP/";

}  // namespace

size_t ResponseScanner::scan(std::string_view bytes) {
    std::string_view rest = bytes;
    while (!rest.empty() && !done()) {
        if (is_unframed()) return bytes.size();
        if (state_ == State::data) {
            const size_t size = std::min<std::uint64_t>(remaining_, rest.size());
            rest.remove_prefix(size);
            remaining_ -= size;
            if (remaining_ == 0) state_ = chunked_ ? State::chunk_end : State::done;
            continue;
        }
        const size_t end = std::min(rest.find('\n'), rest.size());
        line_ += rest.substr(0, std::min(end, kept_of_line - line_.size()));
        if (end < rest.size()) {
            state_ = after_line(line_);
            line_.clear();
        } else if (state_ == State::status_line &&
                   !version_prefix.starts_with(text::trim(line_).substr(0, 5))) {
            state_ = State::unframed;  // This may be HTTP/0.9, which has no lines.
        }
        rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    return bytes.size() - rest.size();
}

ResponseScanner::State ResponseScanner::after_line(std::string_view line) {
    const bool is_empty = line.empty() || line == "\r";
    switch (state_) {
        case State::status_line:
            return is_empty ? state_ : after_status_line(text::trim(line));
        case State::fields:
            if (is_empty) return after_head();
            note_field(line);
            return state_;
        case State::chunk_size:
            return after_chunk_size(line);
        case State::chunk_end:
            return is_empty ? State::chunk_size : State::unframed;
        default:
            return is_empty ? State::done : state_;
    }
}

ResponseScanner::State ResponseScanner::after_status_line(std::string_view line) {
    const auto words = text::words(line);
    if (!line.starts_with(version_prefix) || words.size() < 2 || words[1].size() != 3) {
        return State::unframed;
    }
    const int status = text::to_integer<int>(words[1]).value_or(0);
    if (status < 100) return State::unframed;
    status_ = status;
    return State::fields;
}

void ResponseScanner::note_field(std::string_view line) {
    const size_t colon = line.find(':');
    if (colon == line.npos) return;
    const std::string name = text::lower(line.substr(0, colon));
    const bool is_length = name == "content-length";
    if (!is_length && name != "transfer-encoding") return;
    const auto values = text::words(line.substr(colon + 1), ", \t\r");
    if (values.empty() || line.size() == kept_of_line) {
        irregular_ = true;
    } else if (is_length) {
        for (const std::string_view value : values) {
            const auto length = text::to_integer<std::uint64_t>(value);
            if (!length || (length_ && length_ != length)) irregular_ = true;
            length_ = length;
        }
    } else {
        chunked_ = text::lower(values.back()) == "chunked";
        if (!chunked_) irregular_ = true;
    }
}

ResponseScanner::State ResponseScanner::after_head() {
    if (!has_body_ || status_ < 200 || status_ == 204 || status_ == 304) return State::done;
    if (irregular_) return State::unframed;
    if (chunked_) return State::chunk_size;
    if (!length_) return State::unframed;
    remaining_ = *length_;
    return remaining_ == 0 ? State::done : State::data;
}

ResponseScanner::State ResponseScanner::after_chunk_size(std::string_view line) {
    const std::string_view digits = line.substr(0, line.find_first_of("; \t\r"));
    const auto size = text::to_integer<std::uint64_t>(digits, 16);
    if (!size || digits.size() == kept_of_line) return State::unframed;
    remaining_ = *size;
    return remaining_ == 0 ? State::trailers : State::data;
}

std::string plain_response(std::string_view status, std::string_view message) {
    const std::string body = fmt::format("stockade: {}\n", text::printable(message));
    return fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        "X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, body.size(), body);
}

}  // namespace stockade::egress
