#include <boost/test/unit_test.hpp>

#include "runtime/egress/company_proxy.hpp"
#include "runtime/egress/synthetic_addresses.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"
#include "tests/unit/support/errors.hpp"

namespace stockade::egress {
namespace {

BOOST_AUTO_TEST_CASE(no_proxy_is_read_as_curl_reads_it) {
    const auto proxy = CompanyProxy::parse(
        "HTTP://Proxy.test:3128/",
        {"localhost,::1, .a.test", "*.b.test", "c.test:81", "10.0.0.0/8", "fd00::/8"}, "");
    BOOST_TEST(proxy.url() == "http://proxy.test:3128");
    for (const char* direct :
         {"a.test", "x.y.a.test", "x.b.test", "x.c.test:81", "10.1.2.3", "[fd00::1]", "db"}) {
        BOOST_TEST(!proxy.carries(*Destination::parse(direct, 443)), direct);
    }
    for (const char* carried : {"xa.test", "b.test", "c.test", "11.0.0.1", "[2001:db8::1]:22"}) {
        BOOST_TEST(proxy.carries(*Destination::parse(carried, 443)), carried);
    }
    BOOST_TEST(!CompanyProxy::parse("p:1", {"*"}, "").carries(*Destination::parse("a.test", 1)));
}

BOOST_AUTO_TEST_CASE(a_bad_proxy_url_is_refused_without_repeating_it) {
    for (const char* url : {"http://me:hush@p.test", "socks5://hush.test", "http://p.test/hush",
                            "http://hush.test:0", "https://10.0.0.1", ""}) {
        const std::string message = test::error_of([&] { CompanyProxy::parse(url, {}, ""); });
        BOOST_TEST(message.starts_with("egress.proxy: "), url);
        BOOST_TEST(message.find("hush") == std::string::npos, message);
    }
}

struct Table {
    std::string name_of(std::uint32_t number) {
        return table.name_at(synthetic_address(number, AF_INET));
    }

    const Policies policies{.own = Policy::from_text("listed.test *.web.test tcp:*.raw.test:22")};
    const Fd file = sys::make_memory_file("names", "");
    SyntheticAddresses table{policies, file, 0, 4};
};

BOOST_FIXTURE_TEST_CASE(a_full_table_drops_the_name_used_longest_ago, Table) {
    const auto listed = *table.number_of("listed.test", 0);
    const auto used = *table.number_of("used.web.test", 0);
    const auto unused = *table.number_of("unused.web.test", 0);
    for (int i = 0; i < 20; ++i) {
        BOOST_TEST(*table.number_of(std::to_string(i) + ".web.test", 0) > unused);
        BOOST_TEST(name_of(used) == "used.web.test");
    }
    BOOST_TEST(name_of(listed) == "listed.test");
    BOOST_TEST(name_of(unused) == "");

    SyntheticAddresses restarted(policies, file, 0, 4);
    BOOST_TEST(restarted.name_at(synthetic_address(used, AF_INET6)) == "used.web.test");
    BOOST_TEST(*restarted.number_of("listed.test", 0) == listed);
    BOOST_TEST(*restarted.number_of("new.web.test", 0) > 20U);
}

BOOST_FIXTURE_TEST_CASE(an_uninspected_name_gets_no_address_that_was_just_in_use, Table) {
    std::uint32_t previous = 0;
    for (int i = 0;; ++i) {
        const auto number = *table.number_of(std::to_string(i) + ".web.test", 0);
        if (number < std::exchange(previous, number)) break;
    }
    BOOST_TEST(previous == 1U);
    BOOST_TEST(!table.number_of("a.raw.test", SyntheticAddresses::quarantine_ms - 1));
    BOOST_TEST(table.number_of("listed.test", 0).has_value());
    BOOST_TEST(table.number_of("a.raw.test", SyntheticAddresses::quarantine_ms).has_value());
}

}  // namespace
}  // namespace stockade::egress
