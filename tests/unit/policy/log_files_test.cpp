// How logs are named and found.
#include "runtime/policy/log_files.hpp"

#include <boost/test/unit_test.hpp>

#include "runtime/sys/path.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::policy;

BOOST_AUTO_TEST_CASE(a_log_is_found_by_its_id_or_as_engines_shorten_it) {
    const test::TempDir logs;
    for (const std::string id : {"web2", "0123456789abc", "ba9876543210a", "ba9876543210b"}) {
        logs.write(id + ".landlock.jsonl", "");
    }
    const auto find = [&](const char* id) { return find_log(logs.path(), id, LogKind::landlock); };
    BOOST_TEST(find("web2").ends_with("/web2.landlock.jsonl"));
    BOOST_TEST(find("0123456789ab").ends_with("abc.landlock.jsonl"));
    for (const char* id : {"web", "", "../web2"}) BOOST_TEST(find(id).empty(), id);
    BOOST_TEST(test::error_of([&] { find("ba9876543210"); }).starts_with("more"));
    BOOST_TEST(find_log(logs.path(), "web2", LogKind::egress).empty());
}

BOOST_AUTO_TEST_CASE(a_log_is_found_with_the_longest_id_and_by_its_older_file_alone) {
    const test::TempDir logs;
    for (const LogKind kind : {LogKind::egress, LogKind::landlock}) {
        for (size_t size = 236; size <= 255; ++size) {
            const std::string id(size, 'a');
            const std::string path = log_path(logs.path(), id, kind);
            logs.write(sys::base_name(older_log_path(path)), "");
            BOOST_TEST(find_log(logs.path(), id, kind) == path);
        }
    }
}
