#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

namespace stockade {

// The base of all our errors. The message is one line that starts in lower case.
class Error : public std::runtime_error {
public:
    template <class... Args>
    explicit Error(fmt::format_string<Args...> format, Args&&... args)
        : std::runtime_error(fmt::vformat(format, fmt::make_format_args(args...))) {}
};

// The text of an errno value. Engines match these phrases, and only in lower case.
std::string describe_errno(int number);

// A failed system call, as "OPERATION 'OPERAND': CAUSE".
class SysError : public Error {
public:
    template <class... Args>
    SysError(int number, fmt::format_string<Args...> operation, Args&&... args)
        : SysError(fmt::vformat(operation, fmt::make_format_args(args...)), number) {}
    SysError(const std::string& operation, int number);

    int number() const { return number_; }

private:
    int number_;
};

// Runs `action`; its error is rethrown as "CONTEXT: MESSAGE".
template <class Action>
auto in_context(std::string_view context, const Action& action) {
    try {
        return action();
    } catch (const Error& error) {
        throw Error("{}: {}", context, error.what());
    }
}

namespace sys {

[[noreturn]] void throw_errno(fmt::string_view operation, fmt::format_args args);

// Returns the result of a system call, or throws SysError if it is negative.
template <class Result, class... Args>
Result check(Result result, fmt::format_string<Args...> operation, Args&&... args) {
    if (result < 0) [[unlikely]] {
        throw_errno(operation, fmt::make_format_args(args...));
    }
    return result;
}

// Repeats a system call for as long as a signal interrupts it.
template <class Call>
auto retry(const Call& call) {
    for (;;) {
        const auto result = call();
        if (result >= 0 || errno != EINTR) return result;
    }
}

}  // namespace sys
}  // namespace stockade
