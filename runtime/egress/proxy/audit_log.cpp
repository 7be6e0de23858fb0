#include "runtime/egress/proxy/audit_log.hpp"

#include <sys/sendfile.h>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::egress {

AuditLog::AuditLog(Loop& loop, std::string owner, Fd current, Fd older, std::uint64_t max_bytes)
    : loop_(loop),
      owner_(std::move(owner)),
      current_(std::move(current)),
      older_(std::move(older)),
      max_bytes_(max_bytes),
      size_(sys::status_of(current_).st_size) {}

AuditLog::~AuditLog() {
    report_skipped();
}

void AuditLog::write(Event event) {
    if (!event.decision.passes()) {
        if (denials_this_second_ == limits::denials_per_second) {
            ++skipped_;
            return;
        }
        if (++denials_this_second_ == 1) second_ = end_second_later();
    }
    append(std::move(event));
}

Task<> AuditLog::end_second_later() {
    co_await loop_.until(after_ms(1000));
    denials_this_second_ = 0;
    report_skipped();
}

void AuditLog::report_skipped() {
    if (skipped_ == 0) return;
    append({.kind = "skipped", .decision = {Verdict::deny}, .skipped = std::exchange(skipped_, 0)});
}

void AuditLog::append(Event event) {
    event.time = sys::timestamp(sys::Precision::nanoseconds);
    event.container = owner_;
    const std::string line = event.encode();
    if (size_ + line.size() > max_bytes_ / 2) rotate();
    const ssize_t written = ::write(current_.get(), line.data(), line.size());
    if (written == std::ssize(line)) {
        size_ += line.size();
    } else if (written > 0) {
        // Half a line would spoil the next one too.
        log::attempt([&] { sys::check(::ftruncate(current_.get(), off_t(size_)), "cut the log"); });
    }
}

void AuditLog::rotate() {
    log::attempt([&] {
        sys::check(::ftruncate(older_.get(), 0), "empty the older log");
        sys::check(::lseek(older_.get(), 0, SEEK_SET), "rewind the older log");
        off_t offset = 0;
        while (sys::check(::sendfile(older_.get(), current_.get(), &offset, size_), "copy") > 0) {
        }
    });
    if (::ftruncate(current_.get(), 0) == 0) size_ = 0;
}

}  // namespace stockade::egress
