// The watcher: a process outside the container that sees each watched system call and lets it
// continue. It decides nothing, so a fault in it cannot weaken a policy.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/landlock/watch/decoder.hpp"

namespace stockade::landlock {

// Something that the watcher tells about the calls. It runs in the watcher's process.
class Recorder {
public:
    Recorder() = default;
    Recorder(const Recorder&) = delete;
    Recorder& operator=(const Recorder&) = delete;
    virtual ~Recorder() = default;

    // The one descriptor that it needs. The watcher closes all others.
    virtual FdRef descriptor() const = 0;
    virtual bool is_finished() const { return false; }
    // Called before the call continues, so a record is complete as soon as the container ends.
    virtual void record(const Target& target, const Decoded& call) = 0;
    // Later calls will not be seen.
    virtual void record_gap(std::string_view cause) = 0;
};
using Recorders = std::vector<std::unique_ptr<Recorder>>;

// Starts a watcher for the `listener` of a watch_filter(). `name` is the name of its process. It
// exits with the last process under the filter.
void start_watcher(FdRef listener, const Recorders& recorders, const char* name);

}  // namespace stockade::landlock
