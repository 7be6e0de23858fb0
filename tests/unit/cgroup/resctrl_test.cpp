// A folder stands in for the resctrl filesystem, which takes hardware that few machines have.
#include "runtime/cgroup/resctrl.hpp"

#include <boost/test/unit_test.hpp>

#include "runtime/cgroup/statistics.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::cgroup;
using test::error_of;

BOOST_FIXTURE_TEST_SUITE(resctrl_groups, test::TempDir)

BOOST_AUTO_TEST_CASE(a_group_named_after_the_container_goes_with_it) {
    const ResctrlGroup group = resctrl::place(path(), {}, "box");
    resctrl::create(group, {});
    BOOST_CHECK(sys::status_at(fd(), "box"));
    resctrl::remove(group);
    BOOST_CHECK(!sys::status_at(fd(), "box"));
}

BOOST_AUTO_TEST_CASE(a_group_that_was_there_stays) {
    make_directory("box");
    for (const IntelRdt& config : {IntelRdt{}, IntelRdt{.clos_id = "box"}}) {
        const ResctrlGroup group = resctrl::place(path(), config, "box");
        resctrl::create(group, config);
        resctrl::remove(group);
        BOOST_CHECK(sys::status_at(fd(), "box"));
    }
}

BOOST_AUTO_TEST_CASE(schemata_are_written_in_the_order_of_the_spec) {
    write("box/schemata", "");
    const IntelRdt config{
        .schemata = {"L2:0=f"}, .l3_cache_schema = "L3:0=7f0", .mem_bw_schema = "MB:0=20"};
    resctrl::create(resctrl::place(path(), config, "box"), config);
    BOOST_CHECK_EQUAL(sys::read_file(fd(), "box/schemata"), "L3:0=7f0\nMB:0=20\nL2:0=f\n");
}

BOOST_AUTO_TEST_CASE(a_shared_group_must_match) {
    write("gold/schemata", "    L3:0=007f0;1=0001f\n    MB:0= 20;1=100\n");
    const auto join = [&](const std::string& line) {
        const IntelRdt config{.clos_id = "gold", .schemata = {line}};
        return error_of([&] { resctrl::create(resctrl::place(path(), config, "box"), config); });
    };
    BOOST_CHECK_EQUAL(join("L3:1=1F;0=7f0"), "(no error)");
    BOOST_CHECK_EQUAL(join("MB:0=20"), "(no error)");
    BOOST_CHECK_EQUAL(join("MB:0=30"),
                      "linux.intelRdt: the group 'gold' exists with another value for MB:0");
}

BOOST_AUTO_TEST_CASE(a_clos_id_names_a_group_or_comes_with_schemata) {
    const auto place = [&](const std::string& name) {
        return error_of([&] { resctrl::place(path(), {.clos_id = name}, "box"); });
    };
    BOOST_CHECK_EQUAL(resctrl::place(path(), {.clos_id = "/"}, "box").path, path());
    BOOST_CHECK_EQUAL(place(".."), "linux.intelRdt.closID: '..' is not a valid name");
    BOOST_CHECK_EQUAL(
        place("gold"),
        "linux.intelRdt.closID: there is no group 'gold', nor schemata to make it from");
}

BOOST_AUTO_TEST_CASE(monitoring_has_a_group_of_its_own) {
    make_directory("gold/mon_groups");
    write("gold/tasks", "");
    write("gold/schemata", " L3:0=f\n");
    const IntelRdt config{.clos_id = "gold", .enable_monitoring = true};
    const ResctrlGroup group = resctrl::place(path(), config, "box");
    resctrl::create(group, config);
    resctrl::remove(group);
    BOOST_CHECK(!sys::status_at(fd(), "gold/mon_groups/box"));

    resctrl::create(group, config);
    BOOST_REQUIRE(sys::status_at(fd(), "gold/mon_groups/box"));
    write("gold/mon_groups/box/tasks", "");
    write("gold/mon_groups/box/mon_data/mon_L3_00/llc_occupancy", "4096\n");
    resctrl::add(group, 42);
    BOOST_CHECK_EQUAL(sys::read_file(fd(), "gold/tasks"), "42");
    BOOST_CHECK_EQUAL(sys::read_file(fd(), "gold/mon_groups/box/tasks"), "42");

    json::Writer out;
    out.object([&] { resctrl::write_statistics(out, group); });
    BOOST_CHECK_EQUAL(out.text(),
                      R"({"schemata":["L3:0=f"],"cmt_stats":[{"llc_occupancy":4096}]})");
}

BOOST_AUTO_TEST_SUITE_END()
