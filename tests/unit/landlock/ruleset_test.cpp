// Rulesets: compiled for a kernel, described for `inspect`, and recorded for `exec`.
#include <boost/test/unit_test.hpp>

#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/describe.hpp"
#include "runtime/landlock/record.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;
using namespace stockade::landlock;
namespace ll = sys::landlock;

namespace {

Ruleset compiled(std::string_view policy, int abi) {
    const auto words = text::words(policy);
    return compile(parse_policy({.origin = "test", .words = {words.begin(), words.end()}}), abi);
}

// A record in format version 1.
constexpr std::string_view stored =
    R"({"version":1,"rulesets":[{"origin":"floor","abi":4,)"
    R"("handled":{"files":32767,"ports":2,"scopes":0},"dropped":{"files":0,"ports":0,"scopes":2},)"
    R"("paths":[{"path":"/usr/bin","access":13,"word":"rx:/bin","device":8,"inode":4294967296},)"
    R"({"path":"/dev/null","access":6,"word":"/dev/null","device":5,"inode":4,"implied":true}],)"
    R"("ports":[{"port":443,"access":2}]}]})"
    "\n";

}  // namespace

BOOST_AUTO_TEST_CASE(a_description_shows_what_this_kernel_enforces) {
    const std::tuple<std::string_view, int, std::string_view> cases[] = {
        {"rx:/usr ro?:/etc", 3, "rx:/usr ro?:/etc"},
        {"bind:none connect:443 connect:80", 4, "connect:443 connect:80 bind:none"},
        {"udp:53 scope:abstract scope:signal", 10, "udp:53 scope:signal scope:abstract"},
        {"ro:/ connect:443 scope:signal mode=best-effort", 4, "ro:/ connect:443"},
        {"ro:/ connect:443 mode=best-effort", 0, ""},
    };
    for (const auto& [policy, abi, expected] : cases) {
        BOOST_TEST(text::join(describe(compiled(policy, abi)), " ") == expected);
    }
    const Ruleset from_json{.paths = {{"/usr", ll::execute | ll::read_file, {}, "/usr"}}};
    BOOST_TEST(describe(from_json).at(0) == "execute+read_file:/usr");
}

BOOST_AUTO_TEST_CASE(a_right_that_the_kernel_lacks_is_refused_with_advice) {
    const std::tuple<std::string_view, int, std::string_view, std::string_view> cases[] = {
        {"ro:/", 2, "truncate (needs Linux 6.2;", "'abi=2'"},
        {"connect:443", 3, "connect_tcp (needs Linux 6.7;", "'mode=best-effort'"},
        {"unix:none", 8, "resolve_unix (needs Linux 7.1;", "'mode=best-effort'"},
        {"ro:/", 0, "this kernel has no Landlock", "'mode=best-effort'"},
    };
    for (const auto& row : cases) {
        const std::string error =
            test::error_of([&] { compiled(std::get<0>(row), std::get<1>(row)); });
        BOOST_TEST(error.find(std::get<2>(row)) != std::string::npos, error);
        BOOST_TEST(error.find(std::get<3>(row)) != std::string::npos, error);
    }
}

BOOST_AUTO_TEST_CASE(a_stored_record_keeps_its_inodes_and_is_written_back_unchanged) {
    const std::vector<Ruleset> rulesets = decode_rulesets(stored, "record");
    BOOST_REQUIRE(rulesets.size() == 1);
    BOOST_TEST(text::join(describe(rulesets[0]), " ") == "rx:/bin connect:443");
    BOOST_TEST((rulesets[0].paths.at(0).pinned == Inode{8, 1ULL << 32}));
    BOOST_TEST(rulesets[0].dropped.scopes == ll::scope_signal);
    BOOST_TEST(encode_rulesets(rulesets) == stored);
}

BOOST_AUTO_TEST_CASE(a_record_that_lacks_a_restriction_is_refused) {
    for (const std::string_view key : {"rulesets", "handled", "files", "paths", "inode"}) {
        std::string damaged(stored);
        damaged.insert(damaged.find(key), "x");
        const std::string error = test::error_of([&] { decode_rulesets(damaged, "record"); });
        BOOST_TEST(error.ends_with(std::string(key) + ": is required"), error);
    }
}
