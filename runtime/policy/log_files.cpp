#include "runtime/policy/log_files.hpp"

#include <algorithm>
#include <climits>

#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::policy {
namespace {

constexpr std::string_view older_suffix = ".1";

std::string_view suffix_of(LogKind kind) {
    return kind == LogKind::egress ? ".egress.jsonl" : ".landlock.jsonl";
}

std::string_view without_older_suffix(std::string_view name) {
    if (name.ends_with(older_suffix)) name.remove_suffix(older_suffix.size());
    return name;
}

// The file names of the folder's logs, also of those that have only their older file left.
std::vector<std::string> log_names(const std::string& log_dir, LogKind kind) {
    const Fd folder = sys::open_if_exists(FdRef::cwd(), log_dir, O_RDONLY | O_DIRECTORY);
    if (!folder) return {};
    std::vector<std::string> names;
    for (const std::string& file : sys::list_directory(folder)) {
        const std::string_view name = without_older_suffix(file);
        if (name.ends_with(suffix_of(kind))) names.emplace_back(name);
    }
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return names;
}

}  // namespace

std::string log_path(const std::string& log_dir, const std::string& id, LogKind kind) {
    // An ID may be as long as a file name, which leaves no room for the suffixes.
    const size_t longest = NAME_MAX - suffix_of(kind).size() - older_suffix.size();
    constexpr size_t kept = 200;
    const std::string stem =
        id.size() <= longest ? id : id.substr(0, kept) + "~" + text::short_digest(id);
    return sys::join_path(log_dir, stem + std::string(suffix_of(kind)));
}

std::string older_log_path(const std::string& path) {
    return path + std::string(older_suffix);
}

bool is_log_file(std::string_view name) {
    name = without_older_suffix(name);
    return name.ends_with(suffix_of(LogKind::egress)) ||
           name.ends_with(suffix_of(LogKind::landlock));
}

std::string find_log(const std::string& log_dir, const std::string& id, LogKind kind) {
    if (id.find('/') != std::string::npos) return {};
    std::vector<std::string> names = log_names(log_dir, kind);
    std::string exact = log_path(log_dir, id, kind);
    if (std::ranges::binary_search(names, sys::base_name(exact))) return exact;
    // Engines show 12 characters of an ID. Fewer would let "web" quietly mean "web2".
    constexpr size_t short_id = 12;
    std::erase_if(names, [&](const std::string& name) { return !name.starts_with(id); });
    if (id.size() < short_id || names.empty()) return {};
    if (names.size() > 1) throw Error("more than one container's ID starts with '{}'", id);
    return sys::join_path(log_dir, names.front());
}

std::vector<std::string> list_logs(const std::string& log_dir, LogKind kind) {
    std::vector<std::string> paths;
    for (const std::string& name : log_names(log_dir, kind)) {
        std::string path = sys::join_path(log_dir, name);
        const auto status = sys::status_at(FdRef::cwd(), path);
        if (!status || S_ISREG(status->st_mode)) paths.push_back(std::move(path));
    }
    return paths;
}

}  // namespace stockade::policy
