#include <boost/test/unit_test.hpp>
#include <stockade/jail.hpp>

#include "tests/unit/support/errors.hpp"

using namespace stockade;
using test::error_of;

BOOST_AUTO_TEST_SUITE(config)

BOOST_AUTO_TEST_CASE(every_field_survives_json) {
    JailConfig config{.profile = Profile::vmm,
                      .share_network = true,
                      .strict = true,
                      .defer_filter = true,
                      .no_jail = true};
    config.add_bind_mount("/a \"b\"\n\xff", "/c").add_readonly_bind_mount("/d", "/e");
    config.add_tmpfs("/f").map_to_user(5, 6).allow_syscall("ptrace").add_landlock("ro:/c");

    const JailConfig copy = JailConfig::from_json(config.to_json());

    using enum JailConfig::Mount::Kind;
    BOOST_REQUIRE_EQUAL(copy.mounts.size(), 3);
    BOOST_CHECK(copy.mounts[0].kind == bind && copy.mounts[1].kind == readonly_bind &&
                copy.mounts[2].kind == tmpfs);
    BOOST_CHECK_EQUAL(copy.mounts[0].source, "/a \"b\"\n\xff");
    BOOST_CHECK_EQUAL(copy.mounts[2].destination, "/f");
    BOOST_CHECK(copy.user && copy.user->uid == 5 && copy.user->gid == 6);
    BOOST_CHECK(copy.extra_syscalls == config.extra_syscalls && copy.landlock == config.landlock);
    BOOST_CHECK(copy.profile == Profile::vmm && copy.share_network && copy.strict &&
                copy.defer_filter && copy.no_jail);
}

BOOST_AUTO_TEST_CASE(a_version_alone_is_the_default_config) {
    BOOST_CHECK_EQUAL(JailConfig::from_json(R"({"version": 1})").to_json(), JailConfig().to_json());
}

BOOST_AUTO_TEST_CASE(an_error_names_the_field) {
    const std::pair<const char*, const char*> cases[] = {
        {R"("profile": "big")", "profile: 'big' is not one of default, vmm, vcpu"},
        {R"("mounts": [{"type": "tmpfs"}])", "mounts[0].destination"},
        {R"("mounts": [{"destination": "/a"}])", "mounts[0].type"},
        {R"("user": {"uid": -1, "gid": 1})", "user.uid"},
        {R"("user": {"uid": 1, "gid": 1, "name": "a"})", "name"},
        {R"("landlock": "ro:/")", "landlock"},
    };
    for (const auto& [member, expected] : cases) {
        const std::string text = std::string(R"({"version": 1, )") + member + "}";
        const std::string error = error_of([&] { JailConfig::from_json(text, "input"); });
        BOOST_CHECK_MESSAGE(error.starts_with("input: ") && error.find(expected) != error.npos,
                            error);
    }
}

BOOST_AUTO_TEST_CASE(a_path_is_found_through_the_nearest_bind) {
    const JailReport report{.binds = {{"/data", "/srv/vm"}, {"/data/logs", "/var/log"}}};
    const std::pair<const char*, const char*> cases[] = {
        {"/data", "/srv/vm"},           {"/data//a/./b", "/srv/vm/a/b"},
        {"/data/logs/x", "/var/log/x"}, {"/data/logs/../y", "/srv/vm/y"},
        {"/database", "/database"},     {"/data/../etc", "/data/../etc"},
        {"data/a", "data/a"},
    };
    for (const auto& [path, expected] : cases) BOOST_CHECK_EQUAL(report.path_of(path), expected);
}

BOOST_AUTO_TEST_SUITE_END()
