#pragma once

#include <functional>

#include "runtime/snapshot/budget.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/store.hpp"

namespace stockade::snapshot {

// A snapshot layer that is being written in tmp/. It is removed unless it is published.
class Draft {
public:
    // Call it without the store's lock. Throws if the name is taken; an empty one publishes it
    // without a name. `effort` is how long it may collect garbage to make room.
    Draft(const Store& store, std::string name, Effort effort = Effort::full);

    // Where "fs", "volumes", "baselines" and "criu" go.
    FdRef folder() const { return scratch_.folder(); }
    std::string path() const { return store_.path_of(scratch_.path()); }

    // Runs `write` with access to the files. It must charge for all that it adds to folder().
    void fill(const std::function<void(Budget&)>& write);

    // Charges for a folder that another program wrote.
    void charge_for(const std::string& name);

    // These return the new id. publish() fills in the record's time and size.
    std::string publish(Layer layer);
    // Takes a stopped container's writes by rename, and puts the container on the new snapshot.
    std::string publish_writes_of(const Work& work);

private:
    void claim_room();
    void write_records(Layer layer);

    const Store& store_;
    std::string name_;
    Effort effort_;
    // With maxBytes, drafts are published one at a time, so that two do not count on the same room.
    Fd quota_lock_;
    std::optional<std::uint64_t> room_;
    Scratch scratch_;
    std::optional<std::uint64_t> size_;
};

// Completes or undoes a publish_writes_of() that was interrupted. The caller holds the store's
// lock.
void recover_interrupted_save(const Store& store);

}  // namespace stockade::snapshot
