#include <boost/test/unit_test.hpp>

#include "runtime/egress/wire/http_message.hpp"
#include "runtime/egress/wire/http_response.hpp"

namespace stockade::egress {
namespace {

// What a server would be sent for `bytes`, or why nothing is. `is_free` says that neither a rule
// for requests nor a secret applies.
std::string forward(std::string bytes, bool is_free = true) {
    try {
        RequestReader reader;
        const size_t length = reader.parse_head(bytes);
        if (length == 0) return "incomplete";
        bytes.erase(0, length);
        request_host(reader.head());
        restrict_upgrade(reader.head(), is_free);
        const std::string head = serialise_request(reader.head());
        return head + reader.take_body(bytes, is_free);
    } catch (const std::exception&) {
        return "refused";
    }
}

const std::string start = "PUT / HTTP/1.1\r\nHost: a\r\n";
const std::string chunked = "Transfer-Encoding: chunked\r\n";

BOOST_AUTO_TEST_CASE(a_request_is_forwarded_in_one_plain_form_or_not_at_all) {
    BOOST_TEST(forward(start + "X:y \r\nUpgrade: h2c\r\n\r\nnext") == start + "X: y\r\n\r\n");
    BOOST_TEST(forward(start + chunked + "\r\n02;x=y\r\nhi\r\n0\r\nHost: b\r\n\r\n") ==
               start + chunked + "\r\n2\r\nhi\r\n0\r\n\r\n");
    BOOST_TEST(forward("PUT / HTTP/1.1\nHost: a\n\n") == start + "\r\n");
    for (const std::string& fields : std::initializer_list<std::string>{
             "Host: a\r\n", "X: y\r\n z\r\n", "X: y\nHost: b\r\n", "X: y\nZ: b\r\n",
             "X: y\rHost: b\r\n", "X : y\r\n", "Content-Length: 1\r\nContent-Length: 1\r\n",
             "Content-Length: 1, 1\r\n", "Content-Length: +1\r\n",
             "Content-Length: 1\r\n" + chunked, chunked + chunked,
             "Transfer-Encoding: gzip, chunked\r\n", "Transfer-Encoding: identity\r\n"}) {
        BOOST_TEST(forward(start + fields + "\r\n") == "refused", fields);
    }
    for (const char* line : {"GET http://a@b/ HTTP/1.1", "GET http://b HTTP/1.1", "GET b HTTP/1.1",
                             "CONNECT a:80 HTTP/1.1", "PRI * HTTP/2.0"}) {
        BOOST_TEST(forward(std::string(line) + "\r\nHost: a\r\n\r\n") == "refused", line);
    }
    BOOST_TEST(forward("GET / HTTP/1.1\r\n\r\n") == "refused");
    BOOST_TEST(forward("GET / HTTP/1.0\r\n\r\n") == "GET / HTTP/1.0\r\n\r\n");
}

BOOST_AUTO_TEST_CASE(trailers_and_other_upgrades_pass_only_where_nothing_is_judged) {
    const std::string body = start + chunked + "\r\n0\r\n";
    BOOST_TEST(forward(body + "Sum: 1\r\n\r\n") == body + "Sum: 1\r\n\r\n");
    BOOST_TEST(forward(body + "Sum: 1\r\n\r\n", false) == body + "\r\n");
    const auto upgrade = [](const char* to) { return start + "Upgrade: " + to + "\r\n\r\n"; };
    BOOST_TEST(forward(upgrade("SPDY/3.1")) == upgrade("SPDY/3.1"));
    BOOST_TEST(forward(upgrade("SPDY/3.1"), false) == start + "\r\n");
    BOOST_TEST(forward(upgrade("WebSocket"), false) == upgrade("WebSocket"));
    for (const char* protocol : {"tcp, H2C", "h2c-14", "HTTP/2.0", "TLS/1.2"}) {
        BOOST_TEST(forward(upgrade(protocol)) == start + "\r\n", protocol);
    }
}

BOOST_AUTO_TEST_CASE(a_field_may_override_the_method_but_not_the_path) {
    HttpHead head{.method = "POST", .fields = {{"x_http-method-override", "delete"}}};
    BOOST_TEST(effective_methods(head) == (std::vector<std::string>{"POST", "DELETE"}));
    head.set("X-Original-URL", "/admin");
    BOOST_CHECK_THROW(reject_path_override(head), std::exception);
}

BOOST_AUTO_TEST_CASE(connection_may_not_name_the_host_or_the_length) {
    for (const char* name : {"content-length", "close, Transfer-Encoding", "Host"}) {
        BOOST_TEST(forward(start + "Connection: " + name + "\r\n\r\n") == "refused", name);
    }
    BOOST_TEST(forward(start + "Connection: keep-alive, TE\r\n\r\n") != "refused");
}

BOOST_AUTO_TEST_CASE(a_head_has_at_most_1000_fields) {
    std::string head = start;
    for (int count = 1; count < 1000; ++count) head += "X: y\r\n";
    BOOST_TEST(forward(head + "\r\n") != "refused");
    BOOST_TEST(forward(head + "X: y\r\n\r\n") == "refused");
}

BOOST_AUTO_TEST_CASE(only_an_unusual_body_ends_its_connection) {
    const auto closes = [](const char* method, const char* name, const char* value) {
        HttpHead head{.method = method, .fields = {{name, value}}};
        close_after_unusual_body(head);
        return !head.values("Connection").empty();
    };
    BOOST_TEST(closes("GET", "Content-Length", "1"));
    BOOST_TEST(closes("DELETE", "Transfer-Encoding", "chunked"));
    BOOST_TEST(!closes("GET", "Content-Length", "0"));
    BOOST_TEST(!closes("POST", "Content-Length", "1"));
}

BOOST_AUTO_TEST_CASE(the_end_of_a_response_is_found_in_pieces_of_any_size) {
    for (const std::string& response : std::initializer_list<std::string>{
             "HTTP/1.1 200\r\nContent-Length: 4\r\n\r\nfine",
             "\r\nHTTP/1.0  200 OK\ncontent-length:4, 4\nBad Name : \x01\n folded\n\nfine",
             "HTTP/1.1 200 OK\r\nX: " + std::string(100'000, 'x') + "\r\nContent-Length: 0\r\n\r\n",
             "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n" + chunked + "\r\n2 ;a\nhi\n0\nSum: 1\n\n",
             "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
             "HTTP/1.1 103 Early Hints\r\n\r\n",
         }) {
        for (const size_t piece : {size_t{1}, size_t{7}, response.size() + 4}) {
            const std::string bytes = response + "next";
            ResponseScanner scanner(true);
            size_t used = 0;
            while (!scanner.done() && used < bytes.size()) {
                used += scanner.scan(std::string_view(bytes).substr(used, piece));
            }
            BOOST_TEST((scanner.done() && used == response.size()), response.substr(0, 60));
        }
    }
}

BOOST_AUTO_TEST_CASE(an_irregular_response_lasts_until_the_server_closes) {
    for (const std::string& response : std::initializer_list<std::string>{
             "<html>", "ICY 200 OK\r\n", "HTTP/1.0 200 OK\r\n\r\nbody",
             "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi",
             "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\nContent-Length: 1\r\n\r\nhi",
             "HTTP/1.1 200 OK\r\n" + chunked + "\r\nzz\r\n"}) {
        ResponseScanner scanner(true);
        BOOST_TEST(scanner.scan(response) == response.size());
        BOOST_TEST(scanner.is_unframed(), response);
    }
}

}  // namespace
}  // namespace stockade::egress
