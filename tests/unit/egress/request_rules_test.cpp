#include <boost/test/unit_test.hpp>

#include "runtime/egress/judge.hpp"
#include "tests/unit/support/errors.hpp"

namespace stockade::egress {
namespace {

Policies with(std::string_view words) {
    return {.own = Policy::from_text(words)};
}

Request request_for(std::string method, std::string_view path) {
    return {"a.test", 443, {std::move(method)}, RequestPath::parse(path)};
}

bool passes(const Policies& policies, std::string method, std::string_view path) {
    try {
        return policies.judge_request(request_for(std::move(method), path)).passes();
    } catch (const std::exception&) {
        return false;
    }
}

BOOST_AUTO_TEST_CASE(request_and_private_rules_have_one_spelling) {
    for (const auto& [written, text] : std::initializer_list<std::pair<const char*, const char*>>{
             {"READ:A.test/%61/*", "read:a.test/a/*"},
             {"post:*.a.test:8443/x/*/y%2fz%2c", "POST:*.a.test:8443/x/*/y%2Fz%2C"},
             {"PROPFIND:a.test/k=v*", "PROPFIND:a.test/k=v*"},
             {"any:a.test/web/http://b", "any:a.test/web/http://b"},
             {"a.test deny:DELETE:a.test/*", "a.test deny:DELETE:a.test/*"},
             {"private:10.9.0.7/24 private:[fd00::]/8:443",
              "private:10.9.0.0/24 private:[fd00::]/8:443"},
             {"private:80 read:80 DB:5432", "db:5432 private:80 read:80"},
         }) {
        BOOST_TEST(Policy::from_text(written).text() == text);
        BOOST_TEST(Policy::from_text(text).text() == text);
    }
}

BOOST_AUTO_TEST_CASE(a_bad_request_rule_says_what_to_write) {
    for (const auto& [written, advice] : std::initializer_list<std::pair<const char*, const char*>>{
             {"GET:a.test", "as in 'GET:a.test/*'"},
             {"a.test/x", "'any:a.test/x'"},
             {"a.test:81/x", "'any:a.test:81/x'"},
             {"deny:DELTE:a.test/*", "did you mean 'DELETE'"},
             {"CONNECT:a.test/*", "by its destination"},
             {"GET:10.0.0.1:80/x", "needs a host name"},
             {"GET:a.test/x?y=1", "do not see the query"},
             {"GET:a.test/*.git/x", "a whole segment"},
             {"GET:a.test/a/**", "a whole segment"},
             {"GET:a.test/a/../b", "dot segment"},
             {"GET:a.test/100%", "starts no escape"},
             {"private:a.test", "takes a range"},
             {"deny:private:10.0.0.0/8", "write 'deny:10.0.0.0/8'"},
         }) {
        const std::string message = test::error_of([text = written] { Policy::from_text(text); });
        BOOST_TEST(message.find(advice) != std::string::npos, written << " gave: " << message);
    }
}

BOOST_AUTO_TEST_CASE(a_path_is_allowed_only_if_every_reading_is) {
    const Policies one = with("read:a.test/repos/* POST:a.test/repos/*/issues GET:a.test/p/a%2Fb");
    for (const char* path : {"/repos/", "/repos/a/b", "/%72epos/a", "/x/../repos/a", "/repos//a",
                             "/repos/@scope%2fname", "/repos/a;v=1", "/repos/50%25", "/p/a%2fb"}) {
        BOOST_TEST(passes(one, "GET", path), path);
    }
    for (const char* path :
         {"/repos", "/REPOS/a", "//repos/a", "/repos%2Fa", "/repos/../x", "/repos/%2e%2E/x",
          "/repos/..%2Fx", "/repos/..;/x", "/repos/..\\x", "/repos/%252e%252e/x", "/repos/..%20/x",
          "/../repos/a", "/repos/a%00", "/repos/%u002e", "/repos/a#b", "/p/a/b", "repos/a"}) {
        BOOST_TEST(!passes(one, "GET", path), path);
    }
    BOOST_TEST(passes(one, "POST", "/repos/a/issues"));
    for (const char* path : {"/repos/a/b/issues", "/repos/a%2Fb/issues", "/repos//issues",
                             "/repos/;/issues", "/repos/a%3F/issues", "/repos/a/issues/1"}) {
        BOOST_TEST(!passes(one, "POST", path), path);
    }
    BOOST_TEST(!passes(one, "DELETE", "/repos/a"));
    BOOST_TEST(RequestPath::parse("/a/./b%2f/%2E%2e/c%41/.").forwarded == "/a/c%41/");
}

BOOST_AUTO_TEST_CASE(a_request_is_denied_if_any_reading_is) {
    const Policies one = with("tcp:a.test:443 deny:any:a.test/admin/* deny:DELETE:a.test/keep");
    for (const char* path :
         {"/admin/x", "/admin", "/ADMIN/x", "//admin/x", "/admin;a/x", "/admin%2Fx", "/admin\\x",
          "/%2561dmin/x", "/x/../admin/x", "//x/admin/y", "/\\x/admin/y"}) {
        BOOST_TEST(!passes(one, "GET", path), path);
    }
    BOOST_TEST(passes(one, "GET", "/administrator"));
    BOOST_TEST(passes(one, "GET", "/keep"));
    BOOST_TEST(!passes(one, "delete", "/keep/"));
    BOOST_TEST(one.judge_lookup("a.test").passes());
    BOOST_TEST(one.judge_name("a.test", 443).passes());
    BOOST_TEST((one.inspection("a.test", 443) == Inspection::require));
}

BOOST_AUTO_TEST_CASE(a_long_path_may_have_only_a_few_readings) {
    const Policies one = with("read:a.test/*");
    const std::string ambiguous = "/a%2Fb//c;d\\e/";
    BOOST_TEST(passes(one, "GET", ambiguous));
    BOOST_TEST(passes(one, "GET", "/" + std::string(8000, '\xe9')));
    BOOST_TEST(passes(one, "GET", "/a%2Fb/" + std::string(8000, 'x')));
    BOOST_TEST(!passes(one, "GET", ambiguous + std::string(8000, 'x')));
}

BOOST_AUTO_TEST_CASE(read_covers_neither_an_override_nor_an_upgrade) {
    Request request = request_for("GET", "/x");
    request.upgrades = true;
    BOOST_TEST(with("read:a.test/*").judge_request(request).reason ==
               "no rule allows this request; add 'GET:a.test/x'");
    BOOST_TEST(with("GET:a.test/x").judge_request(request).passes());
    request.methods.emplace_back("DELETE");
    BOOST_TEST(with("GET:a.test/x").judge_request(request).reason ==
               "no rule allows this request; add 'any:a.test/x'");
}

BOOST_AUTO_TEST_CASE(the_floor_judges_requests_too) {
    const Policies both{Policy::from_text("read:a.test/*"), Policy::from_text("mode=audit")};
    BOOST_TEST(both.judges_requests("a.test", 443));
    BOOST_TEST(passes(both, "HEAD", "/x"));
    BOOST_TEST(!passes(both, "PUT", "/x"));
}

BOOST_AUTO_TEST_CASE(a_private_range_is_open_to_names_only) {
    const Endpoint server = *Endpoint::parse("10.9.0.7", 8080);
    BOOST_TEST(with("a.test").judge_resolved(server, false).reason ==
               "the name resolves to a private address; add 'private:10.9.0.0/24'");
    const Policies one = with("a.test private:10.9.0.0/24");
    BOOST_TEST(one.judge_resolved(server, false).passes());
    BOOST_TEST(one.judge_address(server, false).reason ==
               "no rule allows this address; add '10.9.0.7:8080'");
    BOOST_TEST(!with("private:10.9.0.0/24:80").judge_resolved(server, false).passes());

    Policies from_host{one.own, Policy::from_text("a.test 10.9.0.0/24:8080 upstream=host")};
    BOOST_TEST(from_host.judge_resolved(server, false).passes());
    BOOST_TEST(!from_host.judge_address(server, false).passes());
    BOOST_TEST(Rule::for_private(*Address::parse("169.254.9.10")).text() == "private:169.254.9.10");
}

}  // namespace
}  // namespace stockade::egress
