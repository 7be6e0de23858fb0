#include "runtime/sys/log.hpp"

#include <vector>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::log {
namespace {

struct State {
    Settings settings;
    std::vector<std::string> deferred;
    void (*receiver)(void*, Level, std::string_view) = nullptr;
    void* context = nullptr;
};

State& state() {
    static State instance;
    return instance;
}

std::string_view name_of(Level level) {
    if (level == Level::debug) return "debug";
    return level == Level::warning ? "warning" : "error";
}

std::string quoted(std::string_view message) {
    std::string result = "\"";
    for (const char c : message) {
        if (c == '"' || c == '\\') result += '\\';
        result += c;
    }
    return result + '"';
}

std::string render(Format format, Level level, std::string_view message) {
    if (format == Format::plain) {
        if (level == Level::error) return fmt::format("stockade: {}\n", message);
        return fmt::format("stockade: {}: {}\n", name_of(level), message);
    }
    const std::string time = sys::timestamp(sys::Precision::seconds);
    if (format == Format::text) {
        return fmt::format("time=\"{}\" level={} msg={}\n", time, name_of(level), quoted(message));
    }
    json::Writer out;
    out.object(
        [&] { out.field("level", name_of(level)).field("msg", message).field("time", time); });
    return out.line();
}

// A failed write is ignored, since there is nowhere to report it.
void write_line(int fd, const std::string& line) {
    sys::retry([&] { return ::write(fd, line.data(), line.size()); });
}

// A message may quote an input of megabytes. Its start names the place, and its end the cause.
std::string shortened(std::string_view message) {
    constexpr size_t kept = 2048;
    if (message.size() <= 2 * kept) return std::string(message);
    return fmt::format("{}[...]{}", message.substr(0, kept), message.substr(message.size() - kept));
}

void emit(Level level, std::string_view message) {
    const Settings& settings = state().settings;
    const std::string line = text::printable(shortened(message));
    if (settings.file) {
        const Format format = settings.format == Format::json ? Format::json : Format::text;
        write_line(settings.file.get(), render(format, level, line));
        if (level == Level::error) write_line(STDERR_FILENO, line + '\n');
        return;
    }
    const bool for_person = settings.format == Format::text && ::isatty(STDERR_FILENO) == 1;
    write_line(STDERR_FILENO, render(for_person ? Format::plain : settings.format, level, line));
}

}  // namespace

void configure(Settings settings) {
    state().settings = std::move(settings);
}

bool debugging() {
    return state().settings.debug;
}

void flush_warnings() {
    state().settings.defer_warnings = false;
    for (const std::string& message : std::exchange(state().deferred, {})) {
        emit(Level::warning, message);
    }
}

void divert(void (*receiver)(void*, Level, std::string_view), void* context) {
    state().settings.file.reset();
    state().receiver = receiver;
    state().context = context;
}

void write(Level level, std::string_view message) {
    if (state().receiver != nullptr) {
        state().receiver(state().context, level, message);
    } else if (level == Level::warning && state().settings.defer_warnings) {
        state().deferred.emplace_back(message);
    } else {
        if (level == Level::error) state().deferred.clear();
        emit(level, message);
    }
}

}  // namespace stockade::log
