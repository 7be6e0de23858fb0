#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "runtime/egress/judge.hpp"

namespace stockade::egress {

// What the proxy has done since its network namespace got a policy, across restarts.
struct Counters {
    // Those of the log, and "request" for the lines that have a method.
    static constexpr std::string_view kinds[] = {"dns", "tcp", "tls", "http", "request"};
    static constexpr Verdict verdicts[] = {Verdict::allow, Verdict::audit, Verdict::deny};

    // By the index in `kinds`, then by the index in `verdicts`.
    std::array<std::array<std::uint64_t, std::size(verdicts)>, std::size(kinds)> decisions{};
    std::uint64_t sent = 0;  // Bytes, counted when a connection ends.
    std::uint64_t received = 0;
    std::uint64_t skipped_denials = 0;   // They came too fast to be logged.
    std::uint64_t open_connections = 0;  // Their last line is still to be written.
};

}  // namespace stockade::egress
