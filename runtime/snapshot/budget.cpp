#include "runtime/snapshot/budget.hpp"

#include "runtime/snapshot/progress.hpp"
#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

void Budget::charge(std::uint64_t bytes) {
    spent_ += (bytes + block_size - 1) / block_size * block_size;
    if (room_ && spent_ > *room_) {
        throw Error(
            "the snapshot needs more than the {} that snapshots.maxBytes leaves; "
            "'stockade snapshot rm' makes room",
            describe_size(*room_));
    }
}

}  // namespace stockade::snapshot
