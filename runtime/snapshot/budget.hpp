#pragma once

#include <cstdint>
#include <optional>

namespace stockade::snapshot {

// Counts what a new snapshot layer takes in the store, before it is written.
class Budget {
public:
    // Absent: no limit.
    explicit Budget(std::optional<std::uint64_t> room) : room_(room) {}

    // Throws if the bytes, in whole blocks, exceed the room that `snapshots.maxBytes` leaves.
    void charge(std::uint64_t bytes);
    std::uint64_t spent() const { return spent_; }

private:
    std::optional<std::uint64_t> room_;
    std::uint64_t spent_ = 0;
};

}  // namespace stockade::snapshot
