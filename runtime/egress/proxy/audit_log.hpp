#pragma once

#include <memory>

#include "runtime/egress/counters.hpp"
#include "runtime/egress/event.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// The proxy's end of the log. It counts each event and sends it to the monitor, which has the
// files.
class AuditLog {
public:
    struct Decrement {
        void operator()(std::uint64_t* count) const { --*count; }
    };
    using Pending = std::unique_ptr<std::uint64_t, Decrement>;

    // `counters` is in memory that the monitor shares.
    AuditLog(FdRef pipe, Counters& counters) : pipe_(pipe), counters_(counters) {}

    void write(const Event& event);

    // A connection keeps the result until it has written its last line. If the proxy is killed
    // first, the monitor counts that line as lost.
    [[nodiscard]] Pending expect() { return Pending(&++counters_.open_connections); }

private:
    void count(const Event& event);
    bool admit_denial();

    FdRef pipe_;
    Counters& counters_;
    std::int64_t second_ends_ms_ = 0;
    int denials_this_second_ = 0;
};

}  // namespace stockade::egress
