#include <boost/test/unit_test.hpp>

#include "oci/extensions/policies.hpp"
#include "runtime/landlock/compile.hpp"
#include "runtime/landlock/describe.hpp"
#include "runtime/landlock/learn/suggest.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;

namespace {

struct Case {
    std::string input;
    std::string expected;
};

landlock::Ruleset compiled(const std::string& value, int abi = sys::landlock::newest_abi) {
    return landlock::compile(landlock::parse_policy(policy::read_policy("p", value)), abi);
}

void check_contains(const std::string& message, const std::string& part) {
    BOOST_CHECK_MESSAGE(message.find(part) != std::string::npos, message << " lacks " << part);
}

policy::OperatorConfig config_of(const std::string& text) {
    return oci::decode_config({"c.json", text});
}

}  // namespace

BOOST_AUTO_TEST_SUITE(landlock_policy)

BOOST_AUTO_TEST_CASE(each_form_gives_its_rules) {
    const Case cases[] = {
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
        BOOST_CHECK_EQUAL(text::join(landlock::describe(compiled(input)), " "), expected);
    }
}

BOOST_AUTO_TEST_CASE(a_mistake_is_quoted_with_what_was_meant) {
    std::string many;
    for (size_t i = 0; i <= landlock::Policy::max_paths; ++i) many += "ro:/a ";
    const Case cases[] = {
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
    for (const Case& each : cases) {
        check_contains(test::error_of([&] { compiled(each.input); }), each.expected);
    }
}

BOOST_AUTO_TEST_CASE(an_older_kernel_is_told_what_to_add) {
    const auto on = [](int abi, const char* words) {
        return test::error_of([&] { compiled(words, abi); });
    };
    check_contains(on(2, "rx:/usr"), "truncate (needs Linux 6.2; this kernel has Landlock ABI 2)");
    check_contains(on(2, "rx:/usr"), "add the word 'abi=2'");
    check_contains(on(2, "rx:/usr connect:1"), "add 'mode=best-effort'");
    check_contains(on(0, "rx:/usr"), "no Landlock");
    BOOST_CHECK_EQUAL(on(2, "rx:/usr abi=2"), "(no error)");
    BOOST_CHECK_EQUAL(on(3, "rx:/usr abi=4"), "(no error)");

    const landlock::Ruleset rest = compiled("rx:/usr connect:1 scope:signal mode=best-effort", 2);
    BOOST_CHECK_EQUAL(text::join(landlock::names_of(rest.dropped), " "),
                      "truncate connect_tcp signal");
    BOOST_CHECK_EQUAL(text::join(landlock::describe(rest), " "), "rx:/usr");
}

BOOST_AUTO_TEST_CASE(uses_are_folded_where_that_grants_little_more) {
    using enum landlock::Use::Kind;
    const auto suggested = [](std::vector<landlock::Use> uses, int abi = 3) {
        std::string words = landlock::suggest({abi, std::move(uses)}).policy;
        BOOST_CHECK(landlock::parse_policy(policy::read_policy("p", words)).warnings.empty());
        return words;
    };
    BOOST_CHECK_EQUAL(suggested({{read, "/usr/lib/py/a"},
                                 {read, "/usr/lib/py/b/c"},
                                 {read, "/usr/lib/other/d"},
                                 {write, "/usr/lib/py/cache"}}),
                      "ro:/usr/lib/other/d ro:/usr/lib/py rw:/usr/lib/py/cache");
    BOOST_CHECK_EQUAL(suggested({{change, "/w"},
                                 {create, "/w/d"},
                                 {execute, "/w/d/a.out"},
                                 {execute, "/v/tool"},
                                 {change, "/v"},
                                 {write, "/dev/null"}}),
                      "rw:/v rwx:/v/tool rwx:/w");
    BOOST_CHECK_EQUAL(suggested({{list, "/"}, {list, "/a"}, {read, "/a/b"}}, 2),
                      "ro:/a/b list:/ abi=2");

    const auto of_three_read = [&](unsigned files, unsigned directories) {
        return suggested({{read, "/d/a"},
                          {read, "/d/b"},
                          {read, "/d/c"},
                          {contents, "/d", 0, files, directories}});
    };
    BOOST_CHECK_EQUAL(of_three_read(3, 0), "ro:/d");
    BOOST_CHECK_EQUAL(of_three_read(4, 0), "ro:/d/a ro:/d/b ro:/d/c");
    BOOST_CHECK_EQUAL(of_three_read(3, 1), "ro:/d/a ro:/d/b ro:/d/c");

    std::vector<landlock::Use> scattered;
    for (char c = 'a'; c <= 'z'; ++c) scattered.push_back({read, std::string("/usr/share/") + c});
    BOOST_CHECK_EQUAL(suggested(scattered, 4), "ro:/usr/share connect:none bind:none");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(operator_config)

BOOST_AUTO_TEST_CASE(profiles_stand_for_their_words_or_their_json) {
    const auto config = config_of(R"({"floor": {"egress": "profile=a"}, "profiles": {
        "a": {"landlock": "rx:/usr", "egress": "example.com"},
        "b": {"landlock": {"abi": 2}}, "c": {"landlock": "profile=a"}}})");
    const auto expanded = [&](const char* words) {
        return policy::expand_profiles(policy::read_policy("p", words), "landlock", config);
    };
    BOOST_CHECK_EQUAL(config.floor("egress")->words.at(0), "example.com");
    BOOST_CHECK_EQUAL(text::join(expanded("ro:/a profile=a profile=a").words, " "),
                      "ro:/a rx:/usr");
    BOOST_CHECK_EQUAL(expanded("profile=b").json, R"({"abi":2})");
    check_contains(test::error_of([&] { expanded("profile=b ro:/"); }), "must stand alone");
    check_contains(test::error_of([&] { expanded("profile=c"); }), "do not nest");
    check_contains(test::error_of([&] { expanded("profile=../a"); }), "a name is 1 to 63");
}

BOOST_AUTO_TEST_CASE(a_mistake_names_the_file_and_the_field) {
    const Case cases[] = {
        {R"({"version":2,"new":1})", "c.json: version: format 2 is from a later release"},
        {R"({"floor":{"jail":"hardend"}})", "did you mean 'hardened'?"},
        {R"({"floor":{"snapshot":"on"}})", "floor.snapshot: unknown key"},
        {R"({"floor":{"landlock":""}})", "c.json: floor.landlock: the value is empty"},
        {R"({"engine":"docker"})", "not containerd or cri-o"},
        {R"({"logDir":"logs"})", "logDir: must be an absolute path"},
        {R"({"snapshots":{"enabled":"yes"}})", "snapshots.enabled: expected true or false"},
        {R"({"profiles":{"Big":{}}})", "profiles.Big: a name is"},
        {R"({"secrets":{"a":{"file":"/f","header":"h"}}})", "secrets.a.hosts: is required"},
        {R"({"secrets":{"a":{"file":"/f","header":"h","hosts":["x"],"namespaces":[]}}})",
         "names no namespace"},
    };
    for (const Case& each : cases) {
        check_contains(test::error_of([&] { config_of(each.input); }), each.expected);
    }
}

BOOST_AUTO_TEST_SUITE_END()
