#include "runtime/egress/wire/http_message.hpp"

#include <boost/beast/http/basic_parser.hpp>

#include "runtime/egress/address.hpp"
#include "runtime/egress/limits.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using boost::beast::iequals;
using View = boost::beast::string_view;

// Collects the head, and a request's body without chunk extensions or trailers.
template <bool is_request>
class Collector final : public http::basic_parser<is_request> {
public:
    Collector(HttpHead& head, std::string& body) : head_(head), body_(body) {
        this->header_limit(limits::header_bytes);
        this->body_limit(std::numeric_limits<std::uint64_t>::max());
    }

private:
    void on_request_impl(http::verb, View method, View target, int version, error_code&) override {
        head_ = {.method = method, .target = target, .version = version};
    }
    void on_response_impl(int status, View, int version, error_code&) override {
        head_ = {.status = status, .version = version};
    }
    void on_field_impl(http::field, View name, View value, error_code&) override {
        if (!in_body_) head_.fields.push_back({name, value});
    }
    void on_header_impl(error_code&) override { in_body_ = true; }
    void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
    size_t on_body_impl(View bytes, error_code&) override {
        if (is_request) body_ += bytes;
        return bytes.size();
    }
    void on_chunk_header_impl(std::uint64_t, View, error_code&) override {}
    size_t on_chunk_body_impl(std::uint64_t, View bytes, error_code&) override {
        if (is_request && bytes.size() > 0) {
            body_ += fmt::format("{:x}\r\n{}\r\n", bytes.size(), std::string_view(bytes));
        }
        return bytes.size();
    }
    void on_finish_impl(error_code&) override {
        if (is_request && this->chunked()) body_ += "0\r\n\r\n";
    }

    HttpHead& head_;
    std::string& body_;
    bool in_body_ = false;
};

// Beast passes these, and servers disagree about what they mean.
void reject_ambiguity(const HttpHead& head, std::string_view raw, bool chunked) {
    if (raw.find("\r\n ") != raw.npos || raw.find("\r\n\t") != raw.npos) {
        throw Error("a header field is folded");
    }
    const auto codings = head.values("Transfer-Encoding");
    const auto lengths = head.values("Content-Length");
    if (codings.size() + lengths.size() > 1 ||
        (!lengths.empty() && !text::to_integer<std::uint64_t>(lengths[0]))) {
        throw Error("the request has more than one length");
    }
    if (!codings.empty() && (!chunked || !iequals(codings[0], "chunked") || head.version != 11)) {
        throw Error("the only Transfer-Encoding is chunked, in HTTP/1.1");
    }
}

std::string host_of(std::string_view authority) {
    const size_t colon = authority.rfind(':');
    if (colon != authority.npos && text::to_integer<std::uint16_t>(authority.substr(colon + 1))) {
        authority = authority.substr(0, colon);
    }
    return canonical_name(authority).value_or(std::string(authority));
}

}  // namespace

class HttpReader::Parser {
public:
    explicit Parser(Kind kind) : is_request(kind == Kind::request) {
        response.skip(kind == Kind::response_to_head);
    }

    size_t put(std::string_view bytes) {
        const boost::asio::const_buffer buffer(bytes.data(), bytes.size());
        error_code failure;
        const size_t used =
            is_request ? request.put(buffer, failure) : response.put(buffer, failure);
        starved = failure == http::error::need_more;
        if (failure && !starved) throw Error("malformed HTTP: {}", failure.message());
        return used;
    }

    // Beast is given a head only once it is whole: it forgets its limit between the pieces.
    size_t put_head(std::string_view bytes) {
        const size_t end = bytes.substr(0, limits::header_bytes).find("\r\n\r\n", searched);
        if (end == bytes.npos) {
            searched = std::max<size_t>(bytes.size(), 3) - 3;
            starved = true;
            return 0;
        }
        const std::string_view raw = bytes.substr(0, end + 4);
        if (put(raw) != raw.size() || starved) throw Error("malformed HTTP: bad line ending");
        if (is_request) reject_ambiguity(head, raw, request.chunked());
        return raw.size();
    }

    bool is_request;
    HttpHead head;
    std::string body;
    Collector<true> request{head, body};
    Collector<false> response{head, body};
    bool starved = true;
    size_t searched = 0;
};

std::vector<std::string_view> HttpHead::values(std::string_view name) const {
    std::vector<std::string_view> found;
    for (const Field& field : fields) {
        if (iequals(field.name, name)) found.emplace_back(field.value);
    }
    return found;
}

void HttpHead::remove(std::string_view name) {
    std::erase_if(fields, [&](const Field& field) { return iequals(field.name, name); });
}

HttpReader::HttpReader(Kind kind) : parser_(std::make_unique<Parser>(kind)) {}
HttpReader::~HttpReader() = default;

std::string HttpReader::take(std::string& input) {
    size_t used = 0;
    if (!has_head()) {
        used = parser_->put_head(input);
    } else {
        parser_->starved = false;
        while (!done() && !starved()) {
            parser_->starved = used == input.size();
            if (!starved()) used += parser_->put(std::string_view(input).substr(used));
        }
    }
    std::string output =
        parser_->is_request ? std::exchange(parser_->body, {}) : input.substr(0, used);
    input.erase(0, used);
    if (starved() && input.size() >= limits::header_bytes) {
        throw Error("an HTTP header is longer than {} bytes", limits::header_bytes);
    }
    return output;
}

bool HttpReader::starved() const {
    return parser_->starved;
}

bool HttpReader::has_head() const {
    return parser_->request.is_header_done() || parser_->response.is_header_done();
}

HttpHead& HttpReader::head() {
    return parser_->head;
}

bool HttpReader::done() const {
    return parser_->request.is_done() || parser_->response.is_done();
}

bool HttpReader::runs_to_end_of_stream() const {
    return parser_->response.need_eof();
}

bool looks_like_http(std::string_view bytes) {
    const size_t end = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");
    if (end == bytes.npos) return !bytes.empty();
    if (end == 0 || bytes[end] != ' ') return false;
    const size_t line_end = bytes.find('\n');
    return line_end == bytes.npos || bytes.substr(0, line_end).find(" HTTP/1.") != bytes.npos;
}

std::string request_host(const HttpHead& head) {
    const auto hosts = head.values("Host");
    if (hosts.size() != 1) throw Error("a request needs exactly one Host");
    if (iequals(head.method, "CONNECT")) throw Error("CONNECT is not passed on");
    std::string host = host_of(hosts[0]);
    if (head.target.starts_with('/') || head.target == "*") return host;
    // A server prefers the host in an absolute target to the Host field.
    const std::string target = text::lower(head.target);
    for (const std::string_view scheme : {"http://", "https://"}) {
        if (!target.starts_with(scheme)) continue;
        const std::string_view rest = std::string_view(target).substr(scheme.size());
        if (host_of(rest.substr(0, rest.find_first_of("/?"))) == host) return host;
    }
    throw Error("the request's target and its Host differ");
}

bool keep_websocket_upgrade(HttpHead& head) {
    const auto upgrades = head.values("Upgrade");
    if (upgrades.size() == 1 && iequals(upgrades[0], "websocket")) return true;
    head.remove("Upgrade");
    head.remove("HTTP2-Settings");
    return false;
}

std::string serialise_request(const HttpHead& head) {
    std::string bytes =
        fmt::format("{} {} HTTP/1.{}\r\n", head.method, head.target, head.version % 10);
    for (const auto& [name, value] : head.fields) bytes += fmt::format("{}: {}\r\n", name, value);
    return bytes + "\r\n";
}

std::string plain_response(std::string_view status, std::string_view message) {
    const std::string body = fmt::format("stockade: {}\n", text::printable(message));
    return fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        "X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
        status, body.size(), body);
}

}  // namespace stockade::egress
