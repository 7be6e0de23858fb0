#include "runtime/cgroup/oom_watch.hpp"

#include <sys/eventfd.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::cgroup {

OomWatch::OomWatch(const Cgroup& cgroup)
    : cgroup_(cgroup), memory_(cgroup.location().find("memory")) {
    if (memory_ == nullptr) return;
    if (memory_->is_v2()) {
        source_ = sys::open_if_exists(FdRef::cwd(), memory_->file("memory.events"), O_RDONLY);
        kills_seen_ = cgroup.oom_kills();
        return;
    }
    source_.reset(sys::check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
    const Fd control = sys::open_at(FdRef::cwd(), memory_->file("memory.oom_control"), O_RDONLY);
    sys::write_control(FdRef::cwd(), memory_->file("cgroup.event_control"),
                       fmt::format("{} {}", source_.get(), control.get()));
}

pollfd OomWatch::poll_entry() const {
    if (!source_) return {.fd = -1};
    return {.fd = source_.get(), .events = static_cast<short>(memory_->is_v2() ? POLLPRI : POLLIN)};
}

bool OomWatch::has_run_out() {
    if (!source_) return false;
    if (!memory_->is_v2()) {
        // The eventfd also fires when the cgroup is removed.
        eventfd_t count = 0;
        return ::eventfd_read(source_.get(), &count) == 0 &&
               sys::status_at(FdRef::cwd(), memory_->path).has_value();
    }
    // poll reports the file until it is read, and for ever once the cgroup is removed.
    char ignored[256];
    if (::pread(source_.get(), ignored, sizeof ignored, 0) < 0) source_.reset();
    const std::uint64_t kills = cgroup_.oom_kills();
    return kills > std::exchange(kills_seen_, kills);
}

}  // namespace stockade::cgroup
