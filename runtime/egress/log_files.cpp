#include "runtime/egress/log_files.hpp"

#include <algorithm>

#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::egress {
namespace {

constexpr std::string_view suffix = ".egress.jsonl";
constexpr std::string_view older_suffix = ".1";

// The file names of the folder's logs, also of those that have only their older file left.
std::vector<std::string> log_names(const std::string& log_dir) {
    const Fd folder = sys::open_if_exists(FdRef::cwd(), log_dir, O_RDONLY | O_DIRECTORY);
    if (!folder) return {};
    std::vector<std::string> names;
    for (std::string& name : sys::list_directory(folder)) {
        if (name.ends_with(older_suffix)) name.resize(name.size() - older_suffix.size());
        if (name.ends_with(suffix)) names.push_back(std::move(name));
    }
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return names;
}

}  // namespace

std::string log_path(const std::string& log_dir, const std::string& id) {
    // An ID may be as long as a file name, which leaves no room for the suffixes.
    constexpr size_t longest = 255 - suffix.size() - older_suffix.size();
    constexpr size_t kept = 200;
    const std::string stem =
        id.size() <= longest ? id : id.substr(0, kept) + "~" + text::short_digest(id);
    return sys::join_path(log_dir, stem + std::string(suffix));
}

std::string older_log_path(const std::string& path) {
    return path + std::string(older_suffix);
}

void link_log(const std::string& path, const std::string& target) {
    if (path == target) return;
    sys::make_directories(sys::parent_of(path), 0700);
    sys::remove_file(FdRef::cwd(), path);
    sys::check(::symlink(target.c_str(), path.c_str()), "link '{}'", path);
}

void remove_empty_log(const std::string& path) {
    for (const std::string& file : {older_log_path(path), path}) {
        const auto status = sys::status_at(FdRef::cwd(), file);
        if (status && S_ISREG(status->st_mode) && status->st_size == 0) {
            sys::remove_file(FdRef::cwd(), file);
        }
    }
}

std::string find_log(const std::string& log_dir, const std::string& id) {
    std::vector<std::string> names = log_names(log_dir);
    std::string exact = log_path(log_dir, id);
    if (std::ranges::binary_search(names, sys::base_name(exact))) return exact;
    // Engines show 12 characters of an ID. Fewer would let "web" quietly mean "web2".
    constexpr size_t short_id = 12;
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(id); });
    if (id.size() < short_id || names.empty()) return {};
    if (names.size() > 1) throw Error("more than one container's ID starts with '{}'", id);
    return sys::join_path(log_dir, names.front());
}

std::vector<std::string> list_logs(const std::string& log_dir) {
    std::vector<std::string> paths;
    for (const std::string& name : log_names(log_dir)) {
        std::string path = sys::join_path(log_dir, name);
        const auto status = sys::status_at(FdRef::cwd(), path);
        if (!status || S_ISREG(status->st_mode)) paths.push_back(std::move(path));
    }
    return paths;
}

}  // namespace stockade::egress
