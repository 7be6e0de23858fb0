#include "oci/lifecycle/delete.hpp"

#include <csignal>

#include "oci/executor/executor.hpp"
#include "oci/executor/occasion.hpp"
#include "oci/extensions/extension.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::oci {
namespace {

// Nothing if both copies of the state are missing or damaged.
std::optional<Record> salvage_record(const Folder& folder) {
    for (const char* name : {file::state, file::spare_state}) {
        try {
            if (auto record = Container::read_record(folder, name)) return record;
        } catch (const NewerFormat&) {
            throw;
        } catch (const SysError&) {
            throw;
        } catch (const Error& damage) {
            log::warn("{}; the container's processes may not all be found", damage.what());
        }
    }
    return std::nullopt;
}

void force_delete(Folder folder) {
    // The command that holds the lock may be waiting for a hook that never ends. Killing init ends
    // that.
    if (folder.is_busy()) {
        if (const auto record = salvage_record(folder)) {
            if (const sys::Process init = sys::find_process(record->init)) init.signal(SIGKILL);
        }
    }
    folder.lock();
    if (folder.is_gone()) return;
    auto record = salvage_record(folder);
    if (!record) return folder.remove();
    Container container(std::move(folder), std::move(*record));
    destroy(container);
}

}  // namespace

void delete_container(const Settings& settings, const std::string& id, bool force) {
    if (force) {
        if (auto folder = Folder::find(settings.root, id)) force_delete(std::move(*folder));
        return;
    }
    Container container = Container::open(settings.root, id, Access::change);
    // The spec allows only a stopped one, but containerd deletes a created one without --force.
    if (const Status status = container.status();
        status == Status::running || status == Status::paused) {
        throw Error("cannot delete container {} that is not stopped: {}", id, name_of(status));
    }
    destroy(container);
}

// The folder goes last, so that an attempt that fails or is killed can be repeated.
void destroy(Container& container) {
    std::vector<hooks::Hook> poststop;
    if (container.record().has_later_hooks) {
        log::attempt([&] { poststop = container.spec().hooks.poststop; });
    }
    executor_of(container.record()).end(container);
    for (const Extension* extension : all_extensions()) {
        if (extension->release == nullptr || !container.record().uses(extension->name)) continue;
        log::attempt([&] { in_context(extension->name, [&] { extension->release(container); }); });
    }
    container.folder().remove();
    if (poststop.empty()) return;
    hooks::run_regardless(poststop, occasion_for(container, "poststop", Status::stopped, 0));
}

void destroy_if_present(Container& container) {
    container.folder().lock();
    if (!container.folder().is_gone()) destroy(container);
}

}  // namespace stockade::oci
