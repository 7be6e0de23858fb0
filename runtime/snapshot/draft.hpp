#pragma once

#include <functional>

#include "runtime/snapshot/progress.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// A snapshot in the making. Unless it is published, nothing of it stays.
class Draft {
public:
    // Call it without the store's lock. Throws if the name is taken.
    Draft(const Store& store, std::string name);

    // Where "fs" and "criu" go.
    FdRef folder() const { return scratch_.folder(); }
    std::string path() const { return store_.path_of(scratch_.path()); }

    // Runs `write` with access to the files. It must charge for all that it adds to folder().
    void fill(const std::function<void(Budget&)>& write);

    // Charges for a folder that another program wrote.
    void charge_for(const std::string& name);

    // These take the parent, owners and base from their argument, and return the new layer's id.
    std::string publish(Layer layer);
    // Takes a stopped container's writes by rename, and puts the container on the new layer.
    std::string publish_writes_of(const Work& work);

private:
    void describe(Layer layer);

    const Store& store_;
    std::string name_;
    Fd turn_;  // Under a limit one draft is made at a time, so that the room is not spent twice.
    std::optional<std::uint64_t> room_;
    Scratch scratch_;
    std::optional<std::uint64_t> size_;
};

// Completes or takes back a publish_writes_of() that was cut short. The lock must be held.
void settle_intent(const Store& store);

}  // namespace stockade::snapshot
