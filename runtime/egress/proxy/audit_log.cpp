#include "runtime/egress/proxy/audit_log.hpp"

#include <algorithm>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::egress {

void AuditLog::write(const Event& event) {
    count(event);
    if (!event.decision.passes() && !admit_denial()) {
        ++counters_.skipped_denials;
        return;
    }
    // This blocks while the pipe is full, so no line is dropped here. It fails only once the
    // monitor has exited, and then the proxy exits too.
    log::attempt([&] { sys::write_all(pipe_, event.encode_body(), "the log's pipe"); });
}

void AuditLog::count(const Event& event) {
    const std::string_view kind = event.method.empty() ? std::string_view(event.kind) : "request";
    const size_t index = std::ranges::find(Counters::kinds, kind) - std::begin(Counters::kinds);
    if (event.open || index == std::size(Counters::kinds)) return;
    ++counters_.decisions[index][static_cast<size_t>(event.decision.verdict)];
    counters_.sent += event.sent;
    counters_.received += event.received;
}

bool AuditLog::admit_denial() {
    if (const std::int64_t now = sys::monotonic_ms(); now >= second_ends_ms_) {
        second_ends_ms_ = now + 1000;
        denials_this_second_ = 0;
    }
    return ++denials_this_second_ <= limits::denials_per_second;
}

}  // namespace stockade::egress
