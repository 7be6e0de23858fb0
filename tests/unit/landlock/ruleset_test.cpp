// Rulesets: read from a policy, compiled for a kernel, described, and recorded for `exec`.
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

Ruleset compiled(std::string_view value, int abi = ll::newest_abi) {
    return compile(parse_policy(policy::read_policy("p", value)), abi);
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

BOOST_AUTO_TEST_CASE(each_form_gives_its_rules) {
    const std::pair<std::string, std::string_view> cases[] = {
        {" rx:/usr,,ro?:/a:b=c\r\n\trw:/tmp ", "rx:/usr ro?:/a:b=c rw:/tmp"},
        {"bind:0 connect:443 udp:none scope:signal", "connect:443 bind:0 udp:none scope:signal"},
        {"rw:/ab ro:/a rx:/a mode=strict mode=strict", "rw:/ab ro:/a rx:/a"},
        {R"({"pathBeneath":[{"allowedAccess":["read_file","execute"],"parent":["/a b"]}]})",
         "execute+read_file:/a b"},
        {R"({"abi":4,"ruleset":[{"handledAccessNet":["abi.all"]}],
             "netPort":[{"allowedAccess":["bind_tcp"],"port":[80,81]}]})",
         "connect:none bind:80 bind:81"},
        {"base64:eyJydWxlc2V0IjpbeyJzY29wZWQiOlsic2lnbmFsIl19XX0=\n", "scope:signal"},
        {"base64:eyJydWxlc2V0IjpbeyJzY29w\nZWQiOlsic2lnbmFsIl19XX0", "scope:signal"},
    };
    for (const auto& [input, expected] : cases) {
        BOOST_CHECK_EQUAL(text::join(describe(compiled(input)), " "), expected);
    }
}

BOOST_AUTO_TEST_CASE(a_mistake_is_quoted_with_what_was_meant) {
    std::string many;
    for (size_t i = 0; i <= Policy::max_paths; ++i) many += "ro:/a ";
    const std::pair<std::string, std::string_view> cases[] = {
        {" , ", "p: the value is empty"},
        {std::string(policy::max_policy_size + 1, 'x'), "longer than 64 KiB"},
        {many, "more than 1024 paths"},
        {"mode=strict", "restricts nothing"},
        {"xr:/usr", "p: 'xr:/usr': unknown word (did you mean 'rx:/usr'?)"},
        {"rw=/tmp", "did you mean 'rw:/tmp'?"},
        {"mode:learn", "did you mean 'mode=learn'?"},
        {"learn", "did you mean 'mode=learn'?"},
        {"mode=best_effort", "did you mean 'mode=best-effort'?"},
        {"ro:/a,/b", "did you mean 'ro:/b'?"},
        {"ro:etc", "must be absolute (did you mean 'ro:/etc'?)"},
        {"scope:signals", "did you mean 'scope:signal'?"},
        {"connect:example.com:443", "did you mean 'connect:443'?"},
        {"connect:https", "did you mean 'connect:443'?"},
        {"connect:0", "from 1 to 65535"},
        {"bind:-1", "from 0 to 65535"},
        {"abi=12", "from 1 to 11"},
        {"ro:/ mode=strict mode=learn", "contradicts 'mode=strict'"},
        {"rx:/work/bin rw:/work/", "'rw:/work/' leaves it writable"},
        {"banana\x1b", "'banana\\x1b': unknown word; a rule starts with"},
        {"base64:e30*", "is not base64"},
        {"base64:cm86Lw==", "an encoded JSON object"},
        {R"({"abi":3,"abi":2})", "the key is repeated"},
        {R"({"pathBeneth":[]})", "did you mean 'pathBeneath'?"},
        {R"({"ruleset":[{"handledAccessFs":["read_fil"]}]})", "did you mean 'read_file'?"},
        {R"({"ruleset":[{"handledAccessNet":["abi.all"]}]})", "ABI 3 has no such rights"},
        {R"({"netPort":[{"allowedAccess":["bind_tcp"],"port":[65536]}]})", "netPort[0].port[0]"},
        {R"({"pathBeneath":[{"allowedAccess":["execute"],"parent":["a"]}]})", "must be absolute"},
    };
    for (const auto& each : cases) {
        const std::string error = test::error_of([&] { compiled(each.first); });
        BOOST_TEST(error.find(each.second) != std::string::npos, error);
    }
}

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
        {"ro:/ connect:1", 2, "truncate, connect_tcp", "'mode=best-effort'"},
        {"ro:/", 0, "this kernel has no Landlock", "'mode=best-effort'"},
    };
    for (const auto& row : cases) {
        const std::string error =
            test::error_of([&] { compiled(std::get<0>(row), std::get<1>(row)); });
        BOOST_TEST(error.find(std::get<2>(row)) != std::string::npos, error);
        BOOST_TEST(error.find(std::get<3>(row)) != std::string::npos, error);
    }
    BOOST_CHECK_NO_THROW(compiled("rx:/usr abi=2", 2));
    BOOST_CHECK_NO_THROW(compiled("rx:/usr abi=4", 3));
    const Ruleset rest = compiled("rx:/usr connect:1 scope:signal mode=best-effort", 2);
    BOOST_TEST(text::join(names_of(rest.dropped), " ") == "truncate connect_tcp signal");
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
