#include "oci/lifecycle/control.hpp"

#include "oci/executor/executor.hpp"
#include "oci/state/freeze.hpp"
#include "runtime/cgroup/resctrl.hpp"

namespace stockade::oci {

void pause(const Container& container) {
    const Fd lock = lock_freezer(container);
    if (const Status status = container.status();
        status != Status::running && status != Status::created) {
        throw Error("container not running: {} is {}", container.id(), name_of(status));
    }
    executor_of(container.record()).freeze(container);
}

void resume(const Container& container) {
    const Fd lock = lock_freezer(container);
    if (const Status status = container.status(); status != Status::paused) {
        throw Error("container not paused: {} is {}", container.id(), name_of(status));
    }
    executor_of(container.record()).thaw(container);
}

void update(const Container& container, cgroup::Resources resources,
            const cgroup::IntelRdt& shares) {
    if (!container.init()) throw Error("container not running");
    const auto& group = container.record().cgroup.resctrl;
    if (!group && !(shares.l3_cache_schema.empty() && shares.mem_bw_schema.empty())) {
        throw Error("container {} was created without linux.intelRdt", container.id());
    }
    executor_of(container.record()).update(container, std::move(resources));
    if (group) cgroup::resctrl::write_schemata(*group, shares);
}

std::vector<pid_t> list_processes(const Container& container) {
    return executor_of(container.record()).list(container);
}

std::optional<std::string> describe_processes(const Container& container) {
    const auto describe = executor_of(container.record()).describe_processes;
    return describe != nullptr ? std::optional(describe(container)) : std::nullopt;
}

}  // namespace stockade::oci
