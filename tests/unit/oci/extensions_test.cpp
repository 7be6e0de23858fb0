#include <boost/test/unit_test.hpp>
#include <csignal>
#include <type_traits>

#include "oci/extensions/extension.hpp"
#include "oci/lifecycle/kill.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;

// This is what stops an entry from leaving out its part in exec or in a checkpoint.
template <class Part>
constexpr bool is_required =
    !std::is_default_constructible_v<Part> && !std::is_constructible_v<Part, std::nullptr_t>;
static_assert(is_required<decltype(oci::Extension::plan_exec)>);
static_assert(is_required<decltype(oci::Extension::checkpoint)>);
static_assert(!is_required<decltype(oci::Extension::release)>);

namespace {

using Annotations = std::vector<std::pair<std::string, std::string>>;

constexpr const char* cluster = R"({"engine": "containerd", "floor": {"landlock": "rx:/"},
    "profiles": {"p": {"egress": "example.test"}}})";

oci::Policies read(const Annotations& annotations) {
    return oci::read_policies(annotations, oci::decode_config({"c.json", cluster}));
}

std::string words_of(const oci::Policies& policies, std::string_view key) {
    const auto written = policies.annotation(key);
    return written ? text::join(written->words, " ") : "absent";
}

Annotations in_pod(const std::string& container, Annotations annotations) {
    annotations.emplace_back("io.kubernetes.cri.container-type",
                             container.empty() ? "sandbox" : "container");
    annotations.emplace_back("io.kubernetes.cri.container-name", container);
    return annotations;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(annotations)

BOOST_AUTO_TEST_CASE(a_containers_own_key_takes_precedence) {
    const Annotations both{{"io.stockade.landlock", "ro:/all"},
                           {"io.stockade.landlock.app", "ro:/own"}};
    BOOST_CHECK_EQUAL(words_of(read(in_pod("app", both)), "landlock"), "ro:/own");
    BOOST_CHECK_EQUAL(words_of(read(in_pod("other", both)), "landlock"), "ro:/all");
}

BOOST_AUTO_TEST_CASE(a_key_that_would_be_ignored_is_refused) {
    const std::pair<Annotations, std::string> cases[] = {
        {{{"io.stockade.egres", "none"}}, "did you mean 'io.stockade.egress'?"},
        {{{"io.stockade.", "on"}}, "unknown key"},
        {{{"io.stockade.notify", "on"}}, "unknown key; the keys are "},
        {{{"io.stockade.landlock.app", "ro:/"}}, "needs a pod"},
        {in_pod("app", {{"io.stockade.egress.app", "none"}}), "holds the whole policy"},
        {in_pod("../app", {}), "a name is"},
    };
    for (const auto& each : cases) {
        const std::string error = test::error_of([&] { read(each.first); });
        BOOST_CHECK_MESSAGE(error.find(each.second) != std::string::npos, error);
    }
}

BOOST_AUTO_TEST_CASE(a_sandbox_gets_only_what_applies_to_the_whole_pod) {
    const oci::Policies policies = read(in_pod("", {{"io.stockade.egress", "profile=p"},
                                                    {"io.stockade.landlock", "nonsense"},
                                                    {"io.stockade.snapshot", "on"},
                                                    {"io.stockade.typo", "on"}}));
    BOOST_CHECK_EQUAL(words_of(policies, "egress"), "example.test");
    BOOST_CHECK_EQUAL(policies.annotations.size(), 1);
    BOOST_CHECK(!policies.config.floor("landlock"));
    BOOST_CHECK(read(in_pod("app", {})).config.floor("landlock"));
}

BOOST_AUTO_TEST_CASE(a_sandbox_with_a_malformed_annotation_gets_the_strictest_values) {
    for (const char* key : {"io.stockade.egress", "io.stockade.jail"}) {
        const oci::Policies policies = read(in_pod("", {{key, "no:such:thing"}}));
        BOOST_CHECK_EQUAL(words_of(policies, "egress"), "none");
        BOOST_CHECK_EQUAL(words_of(policies, "jail"), "hardened");
    }
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_CASE(the_state_names_extensions_as_the_first_release_did) {
    const std::string text = oci::encode_record(
        {.id = "a", .bundle = "/b", .has_keyring = true, .extensions = {"egress", "snapshot"}});
    BOOST_CHECK(text.find(R"("hasEgress":true,"hasSnapshot":true)") != std::string::npos);
    BOOST_CHECK_EQUAL(text::join(oci::decode_record(text, "state.json").extensions, " "),
                      "egress snapshot");
}

BOOST_AUTO_TEST_CASE(a_signal_is_a_number_or_a_name) {
    const std::pair<const char*, int> cases[] = {
        {"9", SIGKILL}, {"term", SIGTERM},         {"SigHup", SIGHUP},
        {"IO", SIGIO},  {"RTMIN+3", SIGRTMIN + 3}, {"SIGRTMAX-1", SIGRTMAX - 1}};
    for (const auto& [word, number] : cases) BOOST_CHECK_EQUAL(oci::parse_signal(word), number);
    for (const char* word : {"", "-1", "65", "RTMIN-1", "RTMIN+99", "KIL"}) {
        BOOST_CHECK_THROW(oci::parse_signal(word), Error);
    }
}
