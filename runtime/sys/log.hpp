#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::log {

enum class Level : char { debug, warning, error };

enum class Format {
    plain,  // "stockade: MESSAGE"
    text,   // runc's time="…" level=… msg="…"; plain on a terminal
    json,   // runc's {"level":…,"msg":…,"time":…}
};

struct Settings {
    Fd file;  // Empty: standard error.
    Format format = Format::plain;
    bool debug = false;
    // Podman reads the log of a failed command as one JSON object, so a warning may only be
    // written once the command is known to have succeeded.
    bool defer_warnings = false;
};

void configure(Settings settings);
bool debugging();

// Writes the deferred warnings, and defers no more.
void flush_warnings();

// In a forked child: passes every record to `receiver` and forgets the parent's file.
void divert(void (*receiver)(void* context, Level, std::string_view), void* context);

// An error also goes to standard error when there is a log file, and drops the deferred warnings.
void write(Level level, std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
    if (debugging()) write(Level::debug, fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
    write(Level::warning, fmt::vformat(format, fmt::make_format_args(args...)));
}

// Runs a step whose failure is only a warning, such as a clean-up. Returns whether it worked.
template <class Action>
bool attempt(const Action& action) {
    try {
        action();
        return true;
    } catch (const std::exception& error) {
        write(Level::warning, error.what());
        return false;
    }
}

}  // namespace stockade::log
