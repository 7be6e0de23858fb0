#include "runtime/sys/path.hpp"

#include <boost/test/unit_test.hpp>

#include "runtime/sys/file.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using test::error_of;

BOOST_FIXTURE_TEST_SUITE(paths, test::TempDir)

BOOST_AUTO_TEST_CASE(open_beneath_refuses_a_link_that_leaves_the_directory) {
    make_directory("shared/inside");
    make_directory("private");
    link("shared/stays", "inside");
    link("shared/leaves", "../private");
    const Fd shared = sys::open_directory(fd(), "shared");

    BOOST_CHECK(sys::open_beneath(shared, "stays", O_RDONLY));
    BOOST_CHECK_EQUAL(error_of([&] { sys::open_beneath(shared, "leaves", O_RDONLY); }),
                      "open 'leaves' beneath its directory: invalid cross-device link");
}

BOOST_AUTO_TEST_CASE(a_dangling_link_has_its_target_made_inside_the_root) {
    const std::string canary = make_directory("canary");
    link("root/absolute", canary + "/a");
    link("root/etc/relative", "../../../canary/b");
    const Fd root = sys::open_directory(fd(), "root");

    sys::make_directories_in_root(root, "/absolute/deeper");
    sys::make_file_in_root(root, "/etc/relative");

    BOOST_CHECK(sys::list_directory(sys::open_directory(fd(), "canary")).empty());
    BOOST_CHECK(sys::status_at(root, "." + canary + "/a/deeper"));
    BOOST_CHECK(sys::status_at(root, "canary/b"));
}

BOOST_AUTO_TEST_CASE(a_loop_of_links_is_an_error) {
    link("a", "b");
    link("b", "a");
    BOOST_CHECK_EQUAL(error_of([&] { sys::make_file_in_root(fd(), "a"); }),
                      "open 'a': too many levels of symbolic links");
}

BOOST_AUTO_TEST_CASE(only_a_regular_file_is_opened_for_reading) {
    write("file", "x");
    BOOST_REQUIRE_EQUAL(::mkfifoat(fd().get(), "fifo", 0600), 0);
    BOOST_CHECK(sys::open_regular_in_root(fd(), "/file"));
    BOOST_CHECK(!sys::open_regular_in_root(fd(), "/fifo"));
}

BOOST_AUTO_TEST_CASE(remove_tree_follows_no_link) {
    write("kept/file", "x");
    write("tree/a/b/c/file", "x");
    write("tree/d/file", "x");
    link("tree/a/out", path() + "/kept");

    sys::remove_tree(fd(), "tree");

    BOOST_CHECK(!sys::status_at(fd(), "tree"));
    BOOST_CHECK(sys::status_at(fd(), "kept/file"));
}

BOOST_AUTO_TEST_CASE(text_operations) {
    BOOST_CHECK_EQUAL(sys::clean_path("a/./b//../../../c/"), "/c");
    BOOST_CHECK_EQUAL(sys::parent_of("/a//b/"), "/a");
    BOOST_CHECK_EQUAL(sys::parent_of("/a"), "/");
    BOOST_CHECK_EQUAL(sys::base_name("/a/b/"), "b");
    BOOST_CHECK(sys::is_within("/proc/sys", "/proc"));
    BOOST_CHECK(!sys::is_within("/process", "/proc"));
}

BOOST_AUTO_TEST_SUITE_END()
