#include "oci/state/roots.hpp"

#include <algorithm>

#include "oci/state/folder.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// Below /run, or below a user's runtime folder. Each of these contains one state folder for each
// of the engine's namespaces.
constexpr std::string_view namespaced_folders[] = {
    "containerd/runc",      // ctr, nerdctl
    "containerd/stockade",  // Kubernetes, as `stockade setup` configures containerd
    "docker/runtime-runc",
    "docker/runtime-stockade",
};
constexpr std::string_view cri_o_default = "runc";

// Another user's records are not to be trusted, least of all by root.
bool is_own_folder(const std::string& path) {
    struct stat status{};
    return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
           status.st_uid == ::geteuid() && ::access(path.c_str(), R_OK | X_OK) == 0;
}

// Only an id that an engine made up is shortened. "deploy-job-1" must not mean "deploy-job-12".
bool is_short_for(std::string_view given, std::string_view id) {
    constexpr size_t shown = 12;
    constexpr size_t whole = 64;
    return given.size() >= shown && id.size() == whole && id.starts_with(given) &&
           id.find_first_of("_+-.") == id.npos;
}

}  // namespace

std::vector<std::string> state_roots(const Settings& settings) {
    std::vector<std::string> roots{settings.root};
    if (!settings.root_is_default) return roots;
    const std::string runtime_dir = sys::parent_of(settings.root);
    const auto add = [&](std::string path) {
        if (is_own_folder(path)) roots.push_back(std::move(path));
    };
    for (const std::string_view folder : namespaced_folders) {
        const std::string parent = sys::join_path(runtime_dir, folder);
        if (!is_own_folder(parent)) continue;
        for (const std::string& name :
             sys::list_directory(sys::open_directory(FdRef::cwd(), parent))) {
            add(sys::join_path(parent, name));
        }
    }
    add(sys::join_path(runtime_dir, cri_o_default));
    return roots;
}

std::vector<std::string> own_containers(const std::string& root) {
    std::vector<std::string> ids = Folder::list(root);
    std::erase_if(ids, [&](const std::string& id) {
        const std::string mark = fmt::format("{}/{}/{}", root, id, file::spare_state);
        return ::access(mark.c_str(), F_OK) < 0;
    });
    return ids;
}

std::optional<ContainerPlace> find_container(const Settings& settings, const std::string& given) {
    std::vector<ContainerPlace> exact;
    std::vector<ContainerPlace> longer;
    for (const std::string& root : state_roots(settings)) {
        const bool is_first = root == settings.root;
        for (std::string& id : is_first ? Folder::list(root) : own_containers(root)) {
            if (id == given && is_first) return ContainerPlace{root, id};
            if (id == given || is_short_for(given, id)) {
                (id == given ? exact : longer).push_back({root, std::move(id)});
            }
        }
    }
    const std::vector<ContainerPlace>& found = exact.empty() ? longer : exact;
    if (found.size() < 2) return found.empty() ? std::nullopt : std::optional(found.front());
    std::vector<std::string> names;
    names.reserve(found.size());
    for (const auto& [root, id] : found) {
        names.push_back(settings.root_is_default ? fmt::format("{} (--root {})", id, root) : id);
    }
    throw Error("'{}' could be any of {}", given, text::join(names, ", "));
}

}  // namespace stockade::oci
