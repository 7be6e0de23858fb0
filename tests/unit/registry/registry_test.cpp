#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/registry/client/manifest.hpp"
#include "runtime/registry/client/session.hpp"
#include "runtime/registry/settings.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;
using registry::Reference;

namespace {

const std::string digest = "sha256:" + std::string(64, 'a');

registry::Settings settings(const std::string& section) {
    return registry::Settings::read(policy::decode_operator_config(
        {"c.json", R"({"registries": )" + section + "}"}, {{"registries"}}));
}

void check_refusal(const std::string& error, const std::string& part) {
    BOOST_CHECK_MESSAGE(error.find(part) != std::string::npos, error << " lacks " << part);
}

}  // namespace

BOOST_AUTO_TEST_CASE(a_reference_has_one_spelling) {
    const std::pair<std::string, std::string> cases[] = {
        {"R.Example/a", "r.example/a:latest"},
        {"localhost/a/b__c:V1.2", "localhost/a/b__c:V1.2"},
        {"r-1.example./a:1", "r-1.example./a:1"},
        {"[::1]:5000/a:1", "[::1]:5000/a:1"},
        {"docker.io/debian:12", "docker.io/library/debian:12"},
        {"index.docker.io/debian:12", "docker.io/library/debian:12"},
        {"r:5000/a@" + digest, "r:5000/a@" + digest},
        {"r.example/a:1@" + digest, "r.example/a:1@" + digest},
    };
    for (const auto& [written, expected] : cases)
        BOOST_CHECK_EQUAL(Reference::parse(written).text(), expected);
}

BOOST_AUTO_TEST_CASE(a_bad_reference_names_its_part) {
    const std::pair<std::string, std::string> cases[] = {
        {"team/deps", "name the registry"},   {"debian:12", "name the registry"},
        {"https://r.example/a", "no scheme"}, {"user@r.example/a", "HOST:PORT"},
        {"r.example:99999/a", "HOST:PORT"},   {"r.example/a/../b", "a repository"},
        {"r.example/A", "a repository"},      {"r.example/a?x", "a repository"},
        {"r.example/", "a repository"},       {"r.example/a:", "a tag"},
        {"r.example/a:../b", "a tag"},        {"r.example/a@md5:0", "a digest"},
    };
    for (const auto& each : cases)
        check_refusal(test::error_of([&] { Reference::parse(each.first); }), each.second);
    for (const std::string host : {".", "..", "..:5000", ".r", "r..example", "-r.example", "[..]"})
        check_refusal(test::error_of([&] { Reference::parse(host + "/a"); }), "HOST:PORT");
}

BOOST_AUTO_TEST_CASE(a_granted_reference_stays_below_the_granted_url) {
    const registry::PullGrant grant =
        settings(R"({"pull": [{"repository": "r.example/a/*"}]})").pull[0];
    const char* pieces[] = {"a", "b",   "/", "/", ".",  "..",       ":",
                            "@", "%2e", "?", "#", "\\", "r.example"};
    std::mt19937 chance(1);
    int granted = 0;
    for (int turn = 0; turn < 5000; ++turn) {
        std::string text = "r.example/a";
        for (auto count = chance() % 6; count > 0; --count)
            text += pieces[chance() % std::size(pieces)];
        Reference reference;
        if (test::error_of([&] { reference = Reference::parse(text); }) != "(no error)") continue;
        if (!grant.allows(reference, "")) continue;
        ++granted;
        const std::string url = "https://" + reference.host + "/v2/" + reference.repository +
                                "/manifests/" + reference.tag;
        BOOST_CHECK_EQUAL(registry::Url::parse(url).text, url);
        BOOST_CHECK(url.starts_with("https://r.example/v2/a/"));
    }
    BOOST_CHECK_GT(granted, 20);
}

BOOST_AUTO_TEST_CASE(a_mistake_in_the_settings_names_its_field) {
    const std::pair<std::string, std::string> cases[] = {
        {R"({"pull": [{"repository": "r.example/a:1"}]})",
         "pull[0].repository: a grant is for a whole"},
        {R"({"pull": [{"repository": "r.example/a*"}]})", "pull[0].repository: a repository"},
        {R"({"pull": [{"repository": "*"}]})", "name the registry"},
        {R"({"pull": [{"repository": "r.example/*", "namespaces": []}]})", "names no namespace"},
        {R"({"pull": [{"repository": "r.example/*", "namespaces": ["ci, dev"]}]})",
         "namespaces[0]: a name is"},
        {R"({"plainHttp": ["http://r.example"]})", "plainHttp[0]: expected HOST"},
        {R"({"authFile": "auth.json"})", "authFile: must be an absolute path"},
    };
    for (const auto& each : cases)
        check_refusal(test::error_of([&] { settings(each.first); }), each.second);
    BOOST_CHECK_EQUAL(settings(R"({"pull": [{"repository": "docker.io/*"}]})").pull[0].repository,
                      "docker.io/*");
}

BOOST_AUTO_TEST_CASE(plain_http_may_be_listed_with_its_usual_port) {
    const registry::Access access = settings(R"({"plainHttp": ["r.example:80"]})").access;
    BOOST_CHECK(access.lists_plain_http(registry::Url::parse("http://r.example:80/").authority));
    BOOST_CHECK(!access.lists_plain_http(registry::Url::parse("http://r.example:81/").authority));
}

BOOST_AUTO_TEST_CASE(a_challenge_may_quote_its_values) {
    auto challenge = registry::Challenge::parse(
        R"(BEARER Realm="https://t/?a=b", service = s ,scope="r:a:pull,push",e="\"")");
    BOOST_CHECK_EQUAL(challenge.scheme, "bearer");
    BOOST_CHECK_EQUAL(challenge.parameters["realm"], "https://t/?a=b");
    BOOST_CHECK_EQUAL(challenge.parameters["service"], "s");
    BOOST_CHECK_EQUAL(challenge.parameters["scope"], "r:a:pull,push");
    BOOST_CHECK_EQUAL(challenge.parameters["e"], "\"");
}

BOOST_AUTO_TEST_CASE(an_index_gives_this_machines_manifest) {
    const std::string foreign =
        R"({"platform": {"os": "unknown", "architecture": "unknown"}, "digest": "x"})";
    const auto entry = [](const char* architecture) {
        return fmt::format(
            R"({{"platform": {{"os": "linux", "architecture": "{}"}}, "digest": "{}"}})",
            architecture, digest);
    };
    BOOST_CHECK_EQUAL(registry::choose_from_index(R"({"manifests": [)" + foreign + "," +
                                                  entry("amd64") + "," + entry("arm64") + "]}")
                          .value(),
                      digest);
    check_refusal(
        test::error_of([&] { registry::choose_from_index(R"({"manifests": [)" + foreign + "]}"); }),
        "no variant");
    BOOST_CHECK(!registry::choose_from_index(R"({"layers": []})"));
}

BOOST_AUTO_TEST_CASE(a_config_keeps_its_bases_settings) {
    const std::string base =
        R"({"os":"linux","config":{"Cmd":["sh"],"Volumes":null},"rootfs":{"diff_ids":["a"]})";
    const std::string start =
        R"({"os":"linux","config":{"Cmd":["sh"],"Volumes":null},"created":"t","rootfs":{"type":"layers","diff_ids":["a","b"]})";
    BOOST_CHECK_EQUAL(registry::extend_config(base + "}", {{"b", "t"}}), start + "}");
    BOOST_CHECK_EQUAL(
        registry::extend_config(base + R"(,"history":[{}]})", {{"b", "t"}}),
        start + R"(,"history":[{},{"created":"t","created_by":"stockade snapshot save"}]})");
}

// Registries keep this text, so every later release must read it.
BOOST_AUTO_TEST_CASE(a_pushed_manifest_of_format_1_is_read_and_a_later_one_refused) {
    const auto manifest = [](const char* format) {
        return fmt::format(
            R"({{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",)"
            R"("config":{{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"{0}",)"
            R"("size":2}},"layers":[{{"mediaType":"application/vnd.oci.image.layer.v1.tar+zstd",)"
            R"("digest":"{0}","size":3,"annotations":{{"io.stockade.snapshot.layer":"{1}"}}}}]}})",
            digest, format);
    };
    const auto read = registry::Manifest::read(manifest("1"));
    BOOST_CHECK(read.layers.at(0).is_snapshot_layer);
    BOOST_CHECK_EQUAL(read.text(), manifest("1"));
    check_refusal(test::error_of([&] { registry::Manifest::read(manifest("2")); }),
                  "a later release");
}
