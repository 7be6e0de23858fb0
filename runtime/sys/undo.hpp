#pragma once

#include <utility>

#include "runtime/sys/log.hpp"

namespace stockade {

// Runs an action at the end of the scope unless commit() was called. Its failure is a warning.
template <class Action>
class Undo {
public:
    explicit Undo(Action action) : action_(std::move(action)) {}
    Undo(const Undo&) = delete;
    Undo& operator=(const Undo&) = delete;
    ~Undo() {
        if (!committed_) log::attempt(action_);
    }

    void commit() { committed_ = true; }

private:
    Action action_;
    bool committed_ = false;
};

}  // namespace stockade
