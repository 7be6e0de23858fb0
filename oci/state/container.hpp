#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "oci/state/folder.hpp"
#include "oci/state/record.hpp"

namespace stockade::bundle {
struct Spec;
}
namespace stockade::jail {
struct Report;
}

namespace stockade::oci {

enum class Status { creating, created, running, paused, stopped };
std::string_view name_of(Status status);

// `change` waits for the container's lock.
enum class Access { look, change };

// A container as it is stored, and as the kernel says it is now.
class Container {
public:
    Container(Folder folder, Record record);
    // Throws "container does not exist", the words that engines look for.
    static Container open(const std::string& root, const std::string& id, Access access);
    // Nothing if the folder has no state file, as after a create that was killed early.
    static std::optional<Record> read_record(const Folder& folder, const char* name = file::state);

    const std::string& id() const { return record_.id; }
    const Record& record() const { return record_; }
    Record& record() { return record_; }
    void save() const;

    // The state folder that contains its own.
    std::string root() const;
    const Folder& folder() const { return folder_; }
    Folder& folder() { return folder_; }
    cgroup::Cgroup& cgroup() const;

    // Empty once it has ended.
    sys::Process init() const { return sys::find_process(record_.init); }
    // Never stored: derived from the process, the start FIFO and the freezer.
    Status status() const { return status(init()); }
    Status status(const sys::Process& init) const;

    // The config as it was at create.
    bundle::Spec spec() const;

    // Whether its program was executed, as opposed to never started or failing to start.
    bool has_run() const;

    jail::Report report() const;
    // Absent for a container that the first release created.
    std::optional<std::vector<std::string>> external_mounts() const;
    // `external_mounts` is the destinations that a checkpoint must name to CRIU.
    void save_report(const jail::Report& report,
                     const std::vector<std::string>& external_mounts) const;

    // The members of the spec's state object.
    void write_state(json::Writer& out, Status status, pid_t pid) const;

private:
    Folder folder_;
    Record record_;
    mutable std::optional<cgroup::Cgroup> cgroup_;
};

}  // namespace stockade::oci
