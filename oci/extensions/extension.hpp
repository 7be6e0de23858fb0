// What Stockade adds to the runtime spec. Each extension is one constant, in a folder of its own,
// and the commands know it only through the list in list.cpp.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "oci/diagnosis.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/extensions/setup.hpp"

namespace stockade {
struct JailConfig;
}
namespace stockade::jail {
struct Plan;
}
namespace stockade::library {
class JailSetup;
}
namespace stockade::sys {
struct ThreadStatus;
}

namespace stockade::oci {

// A function that an entry cannot leave out: there is no default, and null does not convert.
template <class Function>
class Required {
public:
    constexpr Required(Function& function) : function_(&function) {}

    template <class... Args>
    auto operator()(Args&&... args) const {
        return function_(std::forward<Args>(args)...);
    }

private:
    Function* function_;
};

// How an extension is asked for, by io.stockade.KEY and in the operator config.
struct Annotation {
    std::string_view key;        // Empty if it has no annotation.
    bool per_container = false;  // In a pod, KEY.CONTAINER takes precedence.
    bool has_floor = false;      // floor.KEY
    bool has_profiles = false;   // profiles.NAME.KEY
    // The value that a pod's sandbox container gets if the pod's annotations are malformed. Empty
    // if neither the annotation nor the floor applies to a sandbox.
    std::string_view sandbox_fallback;
};

enum class CriuUse { dump, dump_and_delete, restore };

// Saved processes keep the protections that they had, whatever the config that restores them says.
// Each phrase is stored, and reads well after "the config asks for".
struct CheckpointTerms {
    std::vector<std::string> required;  // The processes must have been saved with these,
    std::vector<std::string> excluded;  // and without these.
};

// A way to learn that a started program is ready.
class Readiness {
public:
    Readiness() = default;
    Readiness(const Readiness&) = delete;
    Readiness& operator=(const Readiness&) = delete;
    virtual ~Readiness() = default;

    // Readable when there is a message. Empty once the program is ready.
    virtual FdRef socket() const = 0;
    // Takes one message. `main_pid` is the process that stands for the container from then on.
    virtual void relay(pid_t main_pid) = 0;
};

// What `inspect` knows of a container.
struct Inspected {
    const Container& container;
    const jail::Report& report;
    FdRef process;  // Init's folder in procfs; empty once it has ended.
    const sys::ThreadStatus& status;
};

struct InspectedLayer {
    std::string name;
    bool in_force = false;
    std::string detail;  // For people.
    // For programs: writes more members of the layer's JSON object.
    std::function<void(json::Writer&)> facts;
};

// One row of `inspect`.
struct Examiner {
    const char* name = nullptr;
    InspectedLayer (*examine)(const Inspected&) = nullptr;
    bool needs_process = true;
};

// The functions are called for every container, so each returns quickly for one that does not use
// the extension. Those that are null are skipped.
struct Extension {
    std::string_view name;
    Annotation annotation;
    // It confines processes through their own kernel. For a container in a VM the host then leaves
    // it out, and the guest's runtime gets its policies and its sections of the operator config.
    bool applies_in_guest = false;

    // Its keys at the top of the operator config, and a check of them and of its floor, which
    // runs whenever there is such a file.
    std::span<const std::string_view> sections;
    void (*check_config)(const policy::OperatorConfig&) = nullptr;
    // Throws if its policies are malformed or lack a grant.
    void (*check_policies)(const Policies&) = nullptr;

    // Adds to the plan of a new container, and makes nothing. It adds its name to the record's
    // `extensions` if it will have something to release. The result may be null.
    Required<std::unique_ptr<Setup>(Prepared&)> plan_create;
    // Gives a later process what the first one has.
    Required<std::unique_ptr<Setup>(const Container&, const Policies&, jail::Plan&)> plan_exec;
    // Throws if the container would not come back from CRIU as it is now.
    Required<CheckpointTerms(const Container&, const Policies&, CriuUse)> checkpoint;

    // Throws if the program must not start after all.
    void (*check_start)(const Container&) = nullptr;
    // Called before the program starts. The first result that is not null is used.
    std::unique_ptr<Readiness> (*listen_for_readiness)(const Container&) = nullptr;
    // Once the processes have ended, however far create got. A failure is only a warning.
    void (*release)(const Container&) = nullptr;

    // `stockade jail --KEY WORDS`. It changes the config, or returns what the library cannot do.
    std::unique_ptr<library::JailSetup> (*plan_jail)(const Settings&, const std::string& words,
                                                     JailConfig&) = nullptr;

    Examiner inspect;
    Check doctor;
    // For `doctor`: throws for a part of the config that would fail a container that used it.
    void (*try_config)(const policy::OperatorConfig&) = nullptr;
    // Writes members of the "annotations" of `features`.
    void (*write_features)(json::Writer&) = nullptr;
};

std::span<const Extension* const> all_extensions();

// Whether this runtime is the one to apply `extension` to the container.
inline bool applies_here(const Extension& extension, const Record& record) {
    return !(record.in_vm && extension.applies_in_guest);
}

// For an extension that has nothing to add to a later process.
inline std::unique_ptr<Setup> nothing_for_exec(const Container&, const Policies&, jail::Plan&) {
    return nullptr;
}

}  // namespace stockade::oci
