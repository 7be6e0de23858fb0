#include "runtime/sys/child_task.hpp"

#include <boost/test/unit_test.hpp>
#include <csignal>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "tests/unit/support/errors.hpp"

using namespace stockade;
using test::error_of;
using Result = sys::ChildTask::Result;

BOOST_AUTO_TEST_SUITE(child_tasks)

BOOST_AUTO_TEST_CASE(long_text_and_descriptors_come_back) {
    const std::string text(1 << 20, 'x');
    sys::ChildTask task([&](FdRef) {
        Result result{.text = text};
        result.descriptors.push_back(sys::make_memory_file("file", "content"));
        return result;
    });
    const Result result = task.finish();
    BOOST_CHECK(result.text == text);
    BOOST_CHECK_EQUAL(sys::read_all(result.descriptors.at(0), "file"), "content");
}

BOOST_AUTO_TEST_CASE(an_error_keeps_its_message_and_number) {
    BOOST_CHECK_EXCEPTION(sys::run_in_child([]() -> std::string { throw SysError(EXDEV, "move"); }),
                          SysError, [](const SysError& error) {
                              return error.number() == EXDEV &&
                                     error.what() == std::string("move: invalid cross-device link");
                          });
    BOOST_CHECK_EQUAL(sys::failure_in_child([] { throw Error("5 is odd"); }), "5 is odd");
    BOOST_CHECK_EQUAL(sys::failure_in_child([] {}), "");
}

BOOST_AUTO_TEST_CASE(a_child_that_sends_nothing_has_failed) {
    BOOST_CHECK_EQUAL(sys::failure_in_child([] { ::_exit(0); }),
                      "a child process ended without a result, with exit status 0");
    BOOST_CHECK_EQUAL(sys::failure_in_child([] { ::kill(::getpid(), SIGKILL); }),
                      "a child process ended without a result, with signal SIGKILL");
}

BOOST_AUTO_TEST_CASE(the_work_does_not_start_if_its_preparation_fails) {
    sys::Pipe trace = sys::make_pipe();
    const auto work = [&](FdRef) {
        sys::write_all(trace.writer, "started", "a pipe");
        return Result();
    };
    const auto refuse = [](const sys::Process&) { throw Error("no"); };
    BOOST_CHECK_EQUAL(error_of([&] { sys::ChildTask(work, {.before_work = refuse}); }), "no");
    trace.writer.reset();
    BOOST_CHECK_EQUAL(sys::read_all(trace.reader, "a pipe"), "");
}

BOOST_AUTO_TEST_SUITE_END()
