#include "runtime/egress/log_reader.hpp"

#include <queue>

#include "runtime/sys/error.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::egress {
Event LogReader::decode(std::string_view line) {
    try {
        Event event = Event::decode(line, lines_.path());
        last_time_ = event.time;
        last_container_ = event.container;
        return event;
    } catch (const NewerFormat&) {
        throw;
    } catch (const Error&) {
        return {.time = last_time_,
                .container = last_container_,
                .kind = "skipped",
                .decision = denial("a damaged line in " + lines_.path()),
                .skipped = 1};
    }
}

const Event* LogReader::peek() {
    while (!next_) {
        const auto line = lines_.next();
        if (!line) return nullptr;
        next_ = decode(*line);
    }
    return &*next_;
}

void MergedLogs::read(const std::vector<std::string>& paths,
                      const std::function<void(const Event&)>& visit) {
    using Entry = std::pair<std::string, LogReader*>;  // With the time of its next event.
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
    // A log that cannot be read hides no other, and is reported once.
    const auto enqueue = [&](LogReader& reader) {
        const Event* next = nullptr;
        if (!log::attempt([&] { next = reader.peek(); })) failed_.insert(&reader);
        if (next != nullptr) queue.emplace(next->time, &reader);
        return next != nullptr;
    };
    // Only the logs that overlap in time have lines in memory at once.
    for (const std::string& path : paths) {
        LogReader& reader = readers_.try_emplace(path, path).first->second;
        if (!failed_.contains(&reader)) enqueue(reader);
        reader.shrink();
    }
    while (!queue.empty()) {
        LogReader& reader = *queue.top().second;
        queue.pop();
        visit(*reader.peek());
        reader.pop();
        if (!enqueue(reader)) reader.shrink();
    }
}

}  // namespace stockade::egress
