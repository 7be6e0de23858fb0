#pragma once

#include "runtime/egress/event.hpp"
#include "runtime/egress/proxy/loop.hpp"

namespace stockade::egress {

// Appends events to two files that together stay under a size. The proxy sees no directory, so a
// full file is copied over the older one and emptied rather than renamed.
class AuditLog {
public:
    AuditLog(Loop& loop, std::string owner, Fd current, Fd older, std::uint64_t max_bytes);
    ~AuditLog();

    // Fills in the time and the container. A full disk loses the event, but stops no traffic.
    void write(Event event);

private:
    Task<> end_second_later();
    void report_skipped();
    void append(Event event);
    void rotate();

    Loop& loop_;
    std::string owner_;
    Fd current_;
    Fd older_;
    std::uint64_t max_bytes_;
    std::uint64_t size_;
    int denials_this_second_ = 0;
    std::uint64_t skipped_ = 0;
    Task<> second_;
};

}  // namespace stockade::egress
