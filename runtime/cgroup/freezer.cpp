#include "runtime/cgroup/freezer.hpp"

#include <poll.h>

#include "runtime/cgroup/files.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::cgroup::freezer {
namespace {

bool freeze_v1(const Directory& directory, std::int64_t deadline) {
    constexpr int attempts_between_thaws = 50;
    const std::string file = directory.file("freezer.state");
    for (int attempt = 1; sys::monotonic_ms() < deadline; ++attempt) {
        // A process that waits for a frozen one, as after vfork, cannot freeze until both have run
        // again.
        if (attempt % attempts_between_thaws == 0) {
            thaw(directory);
            sys::sleep_ms(1);
        }
        sys::write_control(FdRef::cwd(), file, "FROZEN");
        if (sys::read_file(FdRef::cwd(), file) == "FROZEN\n") return true;
        sys::sleep_ms(1);  // v1 has no event to wait for.
    }
    return false;
}

bool freeze_v2(const Directory& directory, std::int64_t deadline) {
    const std::string path = directory.file("cgroup.events");
    sys::write_control(FdRef::cwd(), directory.file("cgroup.freeze"), "1");
    for (;;) {
        const Fd events = sys::open_at(FdRef::cwd(), path, O_RDONLY);
        if (keyed_number(sys::read_all(events, path), "frozen") == 1) return true;
        const auto left = static_cast<int>(deadline - sys::monotonic_ms());
        if (left <= 0) return false;
        pollfd change{.fd = events.get(), .events = POLLPRI};
        sys::check(sys::retry([&] { return ::poll(&change, 1, left); }), "wait for '{}'", path);
    }
}

}  // namespace

bool is_available(const Directory& directory) {
    return directory.is_v2() || directory.governs("freezer");
}

bool freeze(const Directory& directory, int timeout_ms) {
    const std::int64_t deadline = sys::monotonic_ms() + timeout_ms;
    Undo half_frozen([&] { thaw(directory); });
    if (!(directory.is_v2() ? freeze_v2 : freeze_v1)(directory, deadline)) return false;
    half_frozen.commit();
    return true;
}

void thaw(const Directory& directory) {
    if (directory.is_v2()) {
        write_if_present(directory.file("cgroup.freeze"), "0");
    } else {
        write_if_present(directory.file("freezer.state"), "THAWED");
    }
}

bool is_frozen(const Directory& directory) {
    if (directory.is_v2()) return try_read(directory.file("cgroup.freeze")) == "1\n";
    return try_read(directory.file("freezer.state")).value_or("THAWED\n") != "THAWED\n";
}

bool has_frozen_ancestor(const Directory& directory) {
    return !directory.is_v2() && try_read(directory.file("freezer.parent_freezing")) == "1\n";
}

}  // namespace stockade::cgroup::freezer
