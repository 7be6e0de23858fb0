#include "runtime/snapshot/damage.hpp"

#include "runtime/snapshot/collect.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

bool is_damaged(const std::function<void()>& read) {
    try {
        read();
        return false;
    } catch (const NewerFormat& error) {
        log::warn("{}", error.what());
        return false;
    } catch (const SysError& error) {
        // Any other failure, such as a lack of memory, says nothing about the record.
        for (const int number : {ENOENT, EISDIR, ENOTDIR, EIO, EUCLEAN, EBADMSG, EFBIG}) {
            if (error.number() == number) return true;
        }
        throw;
    } catch (const Error&) {
        return true;
    }
}

}  // namespace

std::optional<Backup> Backup::read(const Store& store, const std::string& folder) {
    try {
        const std::string target = sys::read_link(store.folder(), folder + "/backup");
        const size_t colon = target.find(':');
        const std::string parent = target.substr(0, colon);
        if (colon != std::string::npos && (parent.empty() || is_layer_id(parent))) {
            return Backup{parent, target.substr(colon + 1)};
        }
    } catch (const SysError& error) {
        log::debug("{}", error.what());
    }
    return std::nullopt;
}

void Backup::write(const Store& store, const std::string& folder) const {
    const std::string path = folder + "/backup";
    sys::remove_file(store.folder(), path);
    sys::check(::symlinkat((parent + ":" + owner).c_str(), store.folder().get(), path.c_str()),
               "create '{}'", store.path_of(path));
}

std::optional<Backup> backup_in_use(const Store& store, const std::string& key) {
    auto backup = Backup::read(store, "work/" + key);
    if (backup && !Work{.key = key, .state_dir = backup->owner}.is_in_use()) backup.reset();
    return backup;
}

std::string damage_advice(const Store& store) {
    const std::string& name = store.options().pod_namespace;
    return fmt::format("'stockade snapshot rm --damaged{}' removes it",
                       name.empty() ? "" : " --namespace " + name);
}

bool skip_if_damaged(const Store& store, const std::function<void()>& read) {
    try {
        read();
        return true;
    } catch (const NewerFormat& error) {
        log::warn("{}", error.what());
    } catch (const Error& error) {
        log::warn("{}; {}", error.what(), damage_advice(store));
    }
    return false;
}

std::vector<std::string> remove_damaged(const Store& store) {
    const Store::Lock lock(store);
    std::vector<std::string> removed;
    for (const std::string& name : store.list("names")) {
        if (!is_damaged([&] { store.chain(name); })) continue;
        removed.push_back("names/" + name);
        sys::remove_tree(store.folder(), removed.back());
    }
    for (const std::string& key : store.list("work")) {
        if (!is_damaged([&] { store.find_work(key); })) continue;
        if (const auto backup = backup_in_use(store, key)) {
            log::warn("the damaged record of container '{}' stays until that is deleted",
                      sys::base_name(backup->owner));
            continue;
        }
        removed.push_back("work/" + key);
        move_to_trash(store, removed.back(), "tmp/" + sys::random_hex(16));
    }
    store.flush("names");
    return removed;
}

}  // namespace stockade::snapshot
