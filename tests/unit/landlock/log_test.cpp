// The Landlock log on disk.
#include <boost/test/unit_test.hpp>

#include "runtime/landlock/log/log_file.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::landlock;

BOOST_AUTO_TEST_CASE(a_line_of_format_1_is_read_and_written_back_unchanged) {
    const std::string stored =
        sys::read_file(FdRef::cwd(), FIXTURES "/format-1/landlock-log.jsonl");
    std::string written;
    policy::LogLines lines(FIXTURES "/format-1/landlock-log.jsonl");
    read_denials(lines, [&](const Denial& denial) { written += denial.encode(); });
    BOOST_TEST(written == stored);
    const std::string later = test::error_of([] { Denial::decode(R"({"version":2})", "log"); });
    BOOST_TEST(later.find("later release") != std::string::npos, later);
}

BOOST_AUTO_TEST_CASE(a_reader_that_keeps_up_sees_each_line_once_across_rotations) {
    constexpr std::uint64_t limit = 1024;
    for (const int lines_between_reads : {1, 3, 7}) {
        const test::TempDir logs;
        const Fd folder = sys::open_directory(FdRef::cwd(), logs.path());
        policy::LogLines lines(logs.path() + "/job.landlock.jsonl");
        int expected = 0;
        for (std::uint16_t port = 0; port < 84; ++port) {
            const Denial written{.time = fmt::format("{:02}", port), .port = port};
            append_to_log(folder, "job.landlock.jsonl", written.encode(), limit);
            if ((port + 1) % lines_between_reads != 0) continue;
            read_denials(lines,
                         [&](const Denial& denial) { BOOST_TEST(*denial.port == expected++); });
        }
        BOOST_TEST(expected == 84);
        std::uint64_t size = 0;
        for (const std::string& name : sys::list_directory(folder))
            size += sys::status_at(folder, name)->st_size;
        BOOST_TEST(size <= limit);
    }
}
