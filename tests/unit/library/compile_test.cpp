#include "runtime/library/compile.hpp"

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "runtime/library/files.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using test::error_of;
using Kind = JailConfig::Mount::Kind;
namespace ll = sys::landlock;

namespace {

library::ResolvedMount mount_of(Kind kind, std::string source, const std::string& destination,
                                bool is_device = false) {
    return {{kind, std::move(source), destination}, is_device, destination};
}

library::Command command() {
    return {.program = {.args = {"true"}}};
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(compiling, test::TempDir)

BOOST_AUTO_TEST_CASE(mounts_are_cleaned_and_parents_come_first) {
    const std::string real = make_directory("real");
    JailConfig config;
    config.add_bind_mount(link("link", "real"), "/a/./b/").add_tmpfs("//a");

    const auto mounts = library::resolve_mounts(config);

    BOOST_CHECK_EQUAL(mounts.at(0).destination, "/a");
    BOOST_CHECK_EQUAL(mounts.at(1).destination, "/a/b");
    BOOST_CHECK_EQUAL(mounts.at(1).source, real);
}

BOOST_AUTO_TEST_CASE(bad_mounts_are_refused) {
    const std::pair<JailConfig::Mount, const char*> cases[] = {
        {{Kind::tmpfs, "", "a"}, "must be absolute"},
        {{Kind::tmpfs, "", "/a/.."}, "always a new tmpfs"},
        {{Kind::tmpfs, "/etc", "/a"}, "only a bind has a source"},
        {{Kind::tmpfs, "", "/first/"}, "given twice"},
        {{Kind::tmpfs, "", std::string("/a\0b", 4)}, "mount on '/a"},
        {{Kind::bind, "", "/a"}, "the source is empty"},
        {{Kind::bind, path() + "/missing", "/a"}, "no such file"},
    };
    for (const auto& [mount, expected] : cases) {
        const JailConfig config{.mounts = {{Kind::tmpfs, "", "/first"}, mount}};
        const std::string error = error_of([&] { library::resolve_mounts(config); });
        BOOST_CHECK_MESSAGE(error.find(expected) != error.npos, error);
    }
}

BOOST_AUTO_TEST_CASE(a_bind_gets_the_flags_of_its_kind) {
    constexpr std::uint64_t nosuid = MOUNT_ATTR_NOSUID;
    const std::pair<library::ResolvedMount, std::uint64_t> cases[] = {
        {mount_of(Kind::bind, "/srv", "/a"), nosuid | MOUNT_ATTR_NODEV},
        {mount_of(Kind::readonly_bind, "/srv", "/a"),
         nosuid | MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY},
        {mount_of(Kind::bind, "/dev/dri", "/a"), nosuid},
        {mount_of(Kind::readonly_bind, "/dev/dri", "/a"),
         nosuid | MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY},
        {mount_of(Kind::bind, "/dev/fuse", "/a", true), nosuid | MOUNT_ATTR_RDONLY},
    };
    for (const auto& [mount, expected] : cases) {
        const jail::Root root = library::minimal_root({mount}, false);
        BOOST_CHECK_EQUAL(root.mounts.at(0).recursive_attributes.set, expected);
    }
}

BOOST_AUTO_TEST_CASE(root_has_more_of_procfs_masked) {
    const auto masks = [](bool as_root, const char* path) {
        const jail::Root root = library::minimal_root({mount_of(Kind::proc, "", "/p")}, as_root);
        return std::ranges::count(root.masked_paths, path) == 1;
    };
    BOOST_CHECK(masks(false, "/p/keys") && masks(true, "/p/keys"));
    BOOST_CHECK(!masks(false, "/p/slabinfo") && masks(true, "/p/slabinfo"));
}

BOOST_AUTO_TEST_CASE(without_a_root_landlock_allows_only_the_sources) {
    landlock::Ruleset ruleset{.kernel_abi = 3};
    library::confine_to_sources(
        ruleset, {mount_of(Kind::readonly_bind, "/usr", "/a"), mount_of(Kind::tmpfs, "", "/tmp"),
                  mount_of(Kind::bind, "/srv", "/b")});

    BOOST_REQUIRE_EQUAL(ruleset.paths.size(), 2);
    BOOST_CHECK_EQUAL(ruleset.paths[0].path, "/usr");
    BOOST_CHECK_EQUAL(ruleset.paths[0].access, ll::execute | ll::read_file | ll::read_dir);
    BOOST_CHECK_EQUAL(ruleset.paths[1].path, "/srv");
    BOOST_CHECK_EQUAL(ruleset.paths[1].access,
                      ll::rights_of(3).files & ~(ll::make_char | ll::make_block));
}

BOOST_AUTO_TEST_CASE(an_obstacle_costs_only_its_own_namespace) {
    struct Case {
        library::Obstacles obstacles;
        int lost;
        const char* shortfall;
    };
    const Case cases[] = {
        {{.ipc = "why"}, CLONE_NEWIPC, "no ipc-namespace: why"},
        {{.network = "why"}, CLONE_NEWNET, "no network-namespace: why"},
        {{.pid = "why"}, CLONE_NEWPID, "no pid-namespace: why"},
        {{.mount = "why"}, CLONE_NEWNS, "no mount-namespace, root: why"},
        {{.ipc = "why", .pid = "why"},
         CLONE_NEWIPC | CLONE_NEWPID,
         "no ipc-namespace, pid-namespace: why"},
    };
    constexpr int all = CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS;
    for (const Case& each : cases) {
        const library::Compiled compiled = library::compile({}, each.obstacles, command());
        BOOST_CHECK_EQUAL(compiled.plan.namespaces.create & all, all & ~each.lost);
        BOOST_CHECK_EQUAL(compiled.shortfalls.at(0), each.shortfall);
        BOOST_CHECK_EQUAL(error_of([&] { library::refuse_shortfalls({.strict = true}, compiled); }),
                          std::string("the jail is strict, and would have ") + each.shortfall);
    }
    BOOST_CHECK(library::compile({}, {}, command()).shortfalls.empty());
}

BOOST_AUTO_TEST_CASE(only_a_process_that_jails_itself_can_defer_its_filter) {
    const JailConfig config{.defer_filter = true};
    const library::Compiled itself = library::compile(config, {});
    BOOST_CHECK(itself.deferred_filter && itself.plan.filters.empty());
    BOOST_CHECK(!itself.report.applied("seccomp"));
    const library::Compiled child = library::compile(config, {}, command());
    BOOST_CHECK(!child.deferred_filter && child.report.applied("seccomp"));
}

BOOST_AUTO_TEST_CASE(a_failed_verification_replaces_the_layers_entry) {
    jail::Report verified;
    verified.record("seccomp", jail::Report::Outcome::failed, "why");
    const library::Compiled compiled = library::compile({}, {}, command());

    BOOST_CHECK(!library::conclude({}, compiled, verified).applied("seccomp"));
    BOOST_CHECK(library::conclude({}, compiled, {}).applied("seccomp"));
    BOOST_CHECK_EQUAL(error_of([&] { library::conclude({.strict = true}, compiled, verified); }),
                      "seccomp: verification failed: why");
}

BOOST_AUTO_TEST_SUITE_END()
