#include "oci/checkpoint/protections.hpp"

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "bundle/spec/decode.hpp"
#include "runtime/sys/file.hpp"

using namespace stockade;
using oci::Protections;

namespace {

// The members are JSON with single quotes.
Protections protections(const std::string& process, const std::string& others = "'hostname': ''") {
    std::string text = "{'ociVersion': '1.3.0', 'root': {'path': 'r'}, " + others +
                       ", 'process': {'args': ['sh'], 'cwd': '/', " + process + "}}";
    std::ranges::replace(text, '\'', '"');
    return Protections::of(bundle::decode_spec(text, "c.json"), {});
}

// What `wanted` is refused for, once `saved` has been through its file.
std::string refusal(const Protections& saved, const Protections& wanted, bool relabels = false) {
    return first_lacking(Protections::decode(saved.encode(), "s.json"), wanted, relabels)
        .value_or("");
}

struct Case {
    std::string looser;
    std::string stricter;
    std::string refusal;
};

void check(const Protections& looser, const Protections& stricter, const std::string& expected) {
    BOOST_CHECK_EQUAL(refusal(looser, stricter), expected);
    BOOST_CHECK_EQUAL(refusal(stricter, looser), "");
    BOOST_CHECK_EQUAL(refusal(looser, looser), "");
    BOOST_CHECK_EQUAL(refusal(stricter, stricter), "");
}

std::string files(int soft, int hard) {
    return fmt::format("'rlimits': [{{'type': 'RLIMIT_NOFILE', 'soft': {}, 'hard': {}}}]", soft,
                       hard);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(restore)

BOOST_AUTO_TEST_CASE(a_stricter_process_is_refused_and_a_looser_one_is_not) {
    const std::string none = "'capabilities': {}";
    const auto only = [](const std::string& set) {
        return "'capabilities': {'" + set + "': ['CAP_KILL']}";
    };
    const Case cases[] = {
        {only("bounding"), none, "no CAP_KILL"},
        {only("effective"), none, "no CAP_KILL in the effective set"},
        {only("permitted"), none, "no CAP_KILL in the permitted set"},
        {only("inheritable"), none, "no CAP_KILL in the inheritable set"},
        {only("ambient"), none, "no CAP_KILL in the ambient set"},
        {none, "'noNewPrivileges': true", "noNewPrivileges"},
        {none, "'apparmorProfile': 'p'", "the security label p"},
        {"'user': {'uid': 0, 'gid': 0, 'additionalGids': [5, 6]}",
         "'user': {'uid': 0, 'gid': 0, 'additionalGids': [6]}", "no membership of group 5"},
        {files(10, 20), files(9, 20), "RLIMIT_NOFILE of at most 9:20"},
        {files(10, 20), files(10, 19), "RLIMIT_NOFILE of at most 10:19"},
        {none, files(10, 20), "RLIMIT_NOFILE of at most 10:20"},
    };
    for (const Case& each : cases)
        check(protections(each.looser), protections(each.stricter), each.refusal);
}

BOOST_AUTO_TEST_CASE(kept_groups_of_the_caller_count_as_groups) {
    const auto with = [](const std::string& groups, const std::string& keep) {
        return protections("'user': {'uid': 0, 'gid': 0, 'additionalGids': [" + groups + "]}",
                           "'annotations': {'run.oci.keep_original_groups': '" + keep + "'}");
    };
    check(with("5", "1"), with("5", "0"), "none of the caller's groups");
    check(with("5", "1"), with("", "1"), "no membership of group 5");
}

BOOST_AUTO_TEST_CASE(stricter_mounts_and_namespaces_are_refused) {
    const auto bind = [](const std::string& option) {
        return "'mounts': [{'destination': '/m', 'source': '/s', 'options': ['rbind', '" + option +
               "']}]";
    };
    const std::string none = "'linux': {}";
    const Case cases[] = {
        {bind("rw"), bind("ro"), "read-only /m"},
        {bind("ro"), bind("rro"), "rro on /m"},
        {bind("rw"), bind("noexec"), "noexec on /m"},
        {bind("nosuid"), bind("rnosuid"), "rnosuid on /m"},
        {none, "'linux': {'maskedPaths': ['/a']}", "a mask on /a"},
        {none, "'linux': {'namespaces': [{'type': 'network'}]}", "a new net namespace"},
        {none, "'linux': {'gidMappings': [{'containerID': 0, 'hostID': 7, 'size': 1}]}",
         "the gid mapping 0:7:1"},
    };
    for (const Case& each : cases) {
        check(protections("'env': []", each.looser), protections("'env': []", each.stricter),
              each.refusal);
    }
}

BOOST_AUTO_TEST_CASE(the_order_of_seccomp_rules_does_not_matter) {
    const auto denying = [](const std::string& names) {
        return protections("'env': []",
                           "'linux': {'seccomp': {'defaultAction': 'SCMP_ACT_ALLOW', 'syscalls': "
                           "[{'action': 'SCMP_ACT_ERRNO', 'names': [" +
                               names + "]}]}}");
    };
    BOOST_CHECK_EQUAL(refusal(denying("'read', 'write'"), denying("'write', 'read'")), "");
    BOOST_CHECK(refusal(denying("'read'"), denying("'write'")).starts_with("the seccomp profile"));
}

BOOST_AUTO_TEST_CASE(a_label_that_criu_replaces_may_differ) {
    BOOST_CHECK_EQUAL(
        refusal(protections("'apparmorProfile': 'a'"), protections("'apparmorProfile': 'b'"), true),
        "");
}

BOOST_AUTO_TEST_CASE(the_first_releases_record_is_compared_as_far_as_it_goes) {
    const Protections saved = Protections::decode(
        sys::read_file(FdRef::cwd(), FIXTURES "/format-1/checkpoint/stockade.json"), "s.json");
    Protections wanted = protections(files(1, 1));
    wanted.phrases = {"noNewPrivileges"};
    BOOST_CHECK_EQUAL(refusal(saved, wanted), "");
    wanted.phrases = {"a read-only root"};
    BOOST_CHECK_EQUAL(refusal(saved, wanted), "a read-only root");
}

BOOST_AUTO_TEST_SUITE_END()
