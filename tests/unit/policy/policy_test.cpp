#include <boost/test/unit_test.hpp>

#include "oci/extensions/policies.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;

namespace {

struct Case {
    std::string input;
    std::string expected;
};

void check_contains(const std::string& message, const std::string& part) {
    BOOST_CHECK_MESSAGE(message.find(part) != std::string::npos, message << " lacks " << part);
}

policy::OperatorConfig config_of(const std::string& text) {
    return oci::decode_config({"c.json", text});
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_policy_from_a_file_may_start_with_a_byte_order_mark) {
    BOOST_CHECK_EQUAL(policy::read_policy("p", "\xef\xbb\xbf{}\r\n").json, "{}");
    BOOST_CHECK_EQUAL(policy::read_policy("p", "base64:77u/e30NCg==").json, "{}");
    BOOST_CHECK_EQUAL(policy::read_policy("p", "\xef\xbb\xbfro:/\r\n").words.at(0), "ro:/");
}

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
        {R"({"engine":"docker"})", "not one of containerd, cri-o"},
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
