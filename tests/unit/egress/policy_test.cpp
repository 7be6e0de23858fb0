#include <boost/test/unit_test.hpp>

#include "runtime/egress/judge.hpp"
#include "tests/unit/support/errors.hpp"

namespace stockade::egress {
namespace {

using Pair = std::pair<std::string, std::string>;

Policy parse(std::string_view written) {
    return Policy::parse(policy::read_policy("p", written));
}

Endpoint at(std::string_view text) {
    return Endpoint::parse(text, 443).value();
}

BOOST_AUTO_TEST_CASE(equal_policies_have_equal_text) {
    for (const auto& [written, text] : std::initializer_list<Pair>{
             {"B.Test. a.test,b.test mode=enforce", "a.test b.test"},
             {"*.A.test:1-9 tcp:db:5432-5432", "*.a.test:1-9 tcp:db:5432"},
             {"10.1.2.3/8:80 tcp:10.0.0.1/32:22", "10.0.0.0/8:80 10.0.0.1:22"},
             {"[2001:DB8::1]/32:443 [::ffff:10.0.0.1]:1", "10.0.0.1:1 [2001:db8::]/32:443"},
             {"deny:tcp:a.test deny:[::1]", "deny:[::1] deny:a.test none"},
             {"mode=audit secret=b secret=a secret=b", "secret=a secret=b mode=audit"},
             {R"({"allow": ["none"], "upstream": "host"})", "none. upstream=host"},
             {"{}", "none"},
         }) {
        BOOST_TEST(parse(written).text() == text);
        BOOST_TEST(Policy::from_text(text).text() == text);
    }
}

BOOST_AUTO_TEST_CASE(a_bad_rule_says_what_to_write) {
    for (const auto& [written, advice] : std::initializer_list<Pair>{
             {"https://a.test/path?x=1", "write 'a.test:443'"},
             {"http://me:word@a.test:8080", "'http://a.test:8080' is a URL, not a rule"},
             {"postgres://db/name", "write 'tcp:db:5432'"},
             {"deny:http://a.test", "write 'deny:a.test:80'"},
             {"a.test/path", "write 'a.test'"},
             {"*", "'*.' before a domain"},
             {"a.*.test", "'*.' before a domain"},
             {"a..test", "not a host name"},
             {"10.0.0.256:80", "not a host name"},
             {"10.0.0.0/33:80", "not a host name"},
             {"10.0.0.0/8", "as in '10.0.0.0/8:443'"},
             {"tcp:a.test", "as in 'tcp:a.test:443'"},
             {"udp:a.test:53", "the only prefixes"},
             {"2001:db8::1", "goes in brackets"},
             {"a.test:0", "from 1 to 65535"},
             {"a.test:9-1", "from 1 to 65535"},
             {"none a.test", "'none' contradicts 'a.test'"},
             {"mode=audit mode=enforce", "two different modes"},
             {"secrets=x", "did you mean 'secret'"},
             {"secret=../x", "a name is"},
             {R"({"alow": []})", "alow"},
             {R"({"mode": "off"})", "p: mode: the mode is"},
         }) {
        const std::string message = test::error_of([&, &text = written] { parse(text); });
        BOOST_TEST(message.find(advice) != std::string::npos, written << " gave: " << message);
    }
    for (const char* word : {"mode=audit", "upstream=host", "secret=x"}) {
        BOOST_CHECK_THROW(Policy::parse_floor(policy::read_policy("p", word)), std::exception);
    }
}

BOOST_AUTO_TEST_CASE(special_addresses_are_known_in_every_spelling) {
    for (const char* text :
         {"0.0.0.0",      "10.0.0.1",     "100.127.255.255", "127.9.9.9",       "169.254.9.10",
          "172.31.0.1",   "192.168.0.1",  "198.19.0.1",      "224.0.0.1",       "255.255.255.255",
          "::",           "::1",          "::10.0.0.1",      "::ffff:10.0.0.1", "64:ff9b::7f00:1",
          "64:ff9b:1::1", "2002:a00:1::", "2001::1",         "fd00::1",         "fe80::1",
          "fec0::1",      "ff02::1"}) {
        BOOST_TEST(!Address::parse(text)->is_public(), text);
    }
    for (const char* text : {"203.0.113.1", "::ffff:203.0.113.1", "64:ff9b::cb00:7101",
                             "2002:cb00:7101::", "2001:db8::1"}) {
        BOOST_TEST(Address::parse(text)->is_public(), text);
    }
}

BOOST_AUTO_TEST_CASE(denial_beats_permission) {
    const Policies one{.own = parse("*.a.test deny:*.b.a.test deny:c.a.test:80 [::]/0:443 "
                                    "10.0.0.0/8:443 deny:10.9.0.0/16 deny:203.0.113.9")};
    BOOST_TEST(one.judge_lookup("b.a.test").passes());
    BOOST_TEST(!one.judge_lookup("x.b.a.test").passes());
    BOOST_TEST(!one.judge_lookup("xa.test").passes());
    BOOST_TEST(one.judge_name("c.a.test", 443).passes());
    BOOST_TEST(!one.judge_name("c.a.test", 80).passes());
    BOOST_TEST(one.judge_resolved(at("10.1.0.1"), false).passes());
    BOOST_TEST(!one.judge_resolved(at("10.1.0.1:80"), false).passes());
    BOOST_TEST(one.judge_resolved(at("203.0.113.1"), false).passes());
    BOOST_TEST(!one.judge_resolved(at("203.0.113.1"), true).passes());
    BOOST_TEST(!one.judge_resolved(at("203.0.113.9"), false).passes());
    BOOST_TEST(one.judge_address(at("2001:db8::1"), false).passes());
    for (const char* text : {"10.9.0.1", "64:ff9b::a09:1", "203.0.113.1", "::1", "2001:2::5"}) {
        BOOST_TEST(!one.judge_address(at(text), false).passes(), text);
    }
}

}  // namespace
}  // namespace stockade::egress
