#include "runtime/egress/wire/http_message.hpp"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/version.hpp>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using boost::beast::iequals;
using View = boost::beast::string_view;

constexpr size_t npos = std::string_view::npos;
// An empty field takes 4 bytes to send and 64 to keep.
constexpr size_t max_fields = 1000;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view each) { return iequals(word, each); });
}

// CGI gives a name with '_' the same variable as one with '-'.
bool is_field(std::string name, std::initializer_list<std::string_view> names) {
    std::ranges::replace(name, '_', '-');
    return is_one_of(name, names);
}

// Beast passes these, and servers disagree about what they mean.
void reject_ambiguity(const HttpHead& head, std::string_view raw, bool chunked) {
    if (raw.find("\r\n ") != npos || raw.find("\r\n\t") != npos) {
        throw Error("a header field is folded");
    }
    // A proxy on the way removes the fields that Connection names, and may still send the body.
    for (const std::string_view options : head.values("Connection")) {
        for (const std::string_view name : text::words(options, ", \t")) {
            if (is_one_of(name, {"Host", "Content-Length", "Transfer-Encoding"})) {
                throw Error("the field Connection names {}", name);
            }
        }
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

// A head may end all its lines with a bare line feed. One that mixes the two endings is left as
// it is, and so refused: parsers disagree about where its lines end.
std::string with_crlf(std::string_view raw) {
    if (raw.find('\r') != npos) return std::string(raw);
    return text::join(text::split(raw, '\n'), "\r\n");
}

std::string host_of(std::string_view authority) {
    const auto destination = Destination::parse(authority, 80);
    return destination ? destination->host() : std::string(authority);
}

}  // namespace

class RequestReader::Parser final : public http::basic_parser<true> {
public:
    Parser() {
        // Room for the carriage returns that with_crlf() adds.
        header_limit(2 * limits::header_bytes);
        body_limit(std::numeric_limits<std::uint64_t>::max());
    }

    // Returns how much it used. `needs_more` is set if that is all it can do.
    size_t feed(std::string_view bytes) {
        error_code failure;
        const size_t used = put(boost::asio::const_buffer(bytes.data(), bytes.size()), failure);
        needs_more = failure == http::error::need_more;
        if (failure && !needs_more) throw Error("malformed HTTP: {}", failure.message());
        return used;
    }

    HttpHead head;
    std::string body;  // Without chunk extensions.
    bool with_trailers = false;
    bool needs_more = false;
    size_t searched = 0;

private:
    void on_request_impl(http::verb, View verb, View target, int version, error_code&) override {
        head = {.method = verb, .target = target, .version = version};
    }
    void on_response_impl(int, View, int, error_code&) override {}
    void on_field_impl(http::field, View name, View value, error_code&) override {
        if (in_body_) return add_trailer(name, value);
        if (head.fields.size() == max_fields) {
            throw Error("an HTTP header has more than {} fields", max_fields);
        }
        head.fields.push_back({name, value});
    }
#if BOOST_VERSION >= 109000
    void on_trailer_field_impl(http::field, View name, View value, error_code&) override {
        add_trailer(name, value);
    }
#endif
    void on_header_impl(error_code&) override { in_body_ = true; }
    void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
    size_t on_body_impl(View bytes, error_code&) override {
        body += bytes;
        return bytes.size();
    }
    void on_chunk_header_impl(std::uint64_t, View, error_code&) override {}
    size_t on_chunk_body_impl(std::uint64_t, View bytes, error_code&) override {
        if (!bytes.empty()) {
            body += fmt::format("{:x}\r\n{}\r\n", bytes.size(), std::string_view(bytes));
        }
        return bytes.size();
    }
    void on_finish_impl(error_code&) override {
        if (chunked()) body += "0\r\n" + trailers_ + "\r\n";
    }

    // A server that merges trailers into the head must not find a second host or length there.
    void add_trailer(std::string_view name, std::string_view value) {
        if (!with_trailers || is_one_of(name, {"Host", "Content-Length", "Transfer-Encoding",
                                               "Connection", "Proxy-Connection", "Upgrade"})) {
            return;
        }
        trailers_ += fmt::format("{}: {}\r\n", name, value);
        if (trailers_.size() > limits::header_bytes) throw Error("the trailers are too long");
    }

    bool in_body_ = false;
    std::string trailers_;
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

void HttpHead::set(std::string_view name, std::string value) {
    remove(name);
    fields.insert(fields.begin(), {std::string(name), std::move(value)});
}

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {}
RequestReader::~RequestReader() = default;

// Beast is given a head only once it is whole: it forgets its limit between the pieces.
size_t RequestReader::parse_head(std::string_view input) {
    input = input.substr(0, limits::header_bytes);
    const size_t last_line =
        std::min(input.find("\n\r\n", parser_->searched), input.find("\n\n", parser_->searched));
    if (last_line == npos) {
        if (input.size() == limits::header_bytes) {
            throw Error("an HTTP header is longer than {} bytes", limits::header_bytes);
        }
        parser_->searched = std::max<size_t>(input.size(), 2) - 2;
        return 0;
    }
    const size_t length = input.find('\n', last_line + 1) + 1;
    const std::string raw = with_crlf(input.substr(0, length));
    if (parser_->feed(raw) != raw.size() || !parser_->is_header_done()) {
        throw Error("malformed HTTP: bad line ending");
    }
    reject_ambiguity(parser_->head, raw, parser_->chunked());
    return length;
}

HttpHead& RequestReader::head() {
    return parser_->head;
}

std::string RequestReader::take_body(std::string& input, bool with_trailers) {
    parser_->with_trailers = with_trailers;
    size_t used = 0;
    while (!done() && used < input.size()) {
        used += parser_->feed(std::string_view(input).substr(used));
        if (parser_->needs_more) break;
    }
    input.erase(0, used);
    if (!done() && input.size() >= limits::header_bytes) {
        throw Error("a chunk's header is longer than {} bytes", limits::header_bytes);
    }
    return std::exchange(parser_->body, {});
}

bool RequestReader::done() const {
    return parser_->is_done();
}

void skip_empty_lines(std::string& input) {
    input.erase(0, input.find_first_not_of("\r\n"));
}

bool looks_like_http(std::string_view bytes) {
    const size_t end =
        bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-_");
    if (end == npos) return !bytes.empty();
    if (end == 0 || bytes[end] != ' ') return false;
    const size_t line_end = bytes.find('\n');
    return line_end == npos || bytes.substr(0, line_end).find(" HTTP/1.") != npos;
}

std::optional<AbsoluteTarget> AbsoluteTarget::parse(std::string_view target) {
    const bool is_https = iequals(target.substr(0, 8), "https://");
    if (!is_https && !iequals(target.substr(0, 7), "http://")) return std::nullopt;
    target.remove_prefix(is_https ? 8 : 7);
    const std::string_view authority = target.substr(0, target.find_first_of("/?"));
    const auto destination = Destination::parse(authority, is_https ? 443 : 80);
    if (!destination) throw Error("the request's target has no valid host");
    target.remove_prefix(authority.size());
    return AbsoluteTarget{is_https, std::string(authority), *destination,
                          fmt::format("{}{}", target.starts_with('/') ? "" : "/", target)};
}

std::string request_host(const HttpHead& head) {
    if (iequals(head.method, "CONNECT")) throw Error("CONNECT is not passed on");
    const auto hosts = head.values("Host");
    if (hosts.size() > 1 || (hosts.empty() ? head.version != 10 : hosts[0].empty())) {
        throw Error("a request needs exactly one Host");
    }
    std::string host = hosts.empty() ? "" : host_of(hosts[0]);
    if (head.target.starts_with('/') || head.target == "*") return host;
    // A server prefers the host in an absolute target to the Host field.
    const auto absolute = AbsoluteTarget::parse(head.target);
    if (!absolute || (!hosts.empty() && absolute->destination.host() != host)) {
        throw Error("the request's target and its Host differ");
    }
    return absolute->destination.host();
}

Upgrade restrict_upgrade(HttpHead& head, bool others_pass) {
    const auto upgrades = head.values("Upgrade");
    if (upgrades.size() == 1 && iequals(upgrades[0], "websocket")) return Upgrade::websocket;
    const auto can_name_a_host = [](std::string_view protocol) {
        return iequals(protocol.substr(0, 2), "h2") ||
               is_one_of(protocol.substr(0, protocol.find('/')), {"HTTP", "TLS"});
    };
    const std::string offered = text::join(upgrades, ",");
    if (others_pass && !offered.empty() &&
        std::ranges::none_of(text::words(offered, ", \t"), can_name_a_host)) {
        return Upgrade::other;
    }
    head.remove("Upgrade");
    head.remove("HTTP2-Settings");
    return Upgrade::none;
}

std::vector<std::string> effective_methods(const HttpHead& head) {
    std::vector<std::string> methods{head.method};
    for (const auto& [name, value] : head.fields) {
        if (is_field(name, {"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"})) {
            for (const auto method : text::words(value, ", \t")) {
                methods.push_back(text::upper(method));
            }
        }
    }
    constexpr size_t max_methods = 8;
    if (methods.size() > max_methods) throw Error("the request overrides its method too often");
    return methods;
}

void reject_path_override(const HttpHead& head) {
    for (const HttpHead::Field& field : head.fields) {
        if (is_field(field.name, {"X-Original-URL", "X-Rewrite-URL"})) {
            throw Error("the field {} could override the path", field.name);
        }
    }
}

void close_after_unusual_body(HttpHead& head) {
    if (head.method == "POST" || head.method == "PUT" || head.method == "PATCH") return;
    const auto lengths = head.values("Content-Length");
    if (!head.values("Transfer-Encoding").empty() || (!lengths.empty() && lengths[0] != "0")) {
        head.set("Connection", "close");
    }
}

std::string serialise_request(const HttpHead& head) {
    std::string bytes =
        fmt::format("{} {} HTTP/1.{}\r\n", head.method, head.target, head.version % 10);
    for (const auto& [name, value] : head.fields) bytes += fmt::format("{}: {}\r\n", name, value);
    return bytes + "\r\n";
}

}  // namespace stockade::egress
