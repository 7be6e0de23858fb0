#include "runtime/policy/log_folder.hpp"

#include <algorithm>
#include <csignal>
#include <ctime>
#include <vector>

#include "runtime/policy/log_files.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::policy {
namespace {

// A folder with more logs than this is examined at most once a minute. The stamp file says when.
constexpr size_t many_logs = 100;
constexpr std::time_t pause_s = 60;
constexpr const char* stamp_file = ".pruned";
constexpr const char* journal_folder = "landlock";

struct Log {
    std::string path;
    std::uint64_t size = 0;
    std::time_t changed = 0;
};

std::vector<std::string> list_files(FdRef folder) {
    std::vector<std::string> paths = sys::list_directory(folder);
    std::erase_if(paths, [](const std::string& name) { return !is_log_file(name); });
    constexpr int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    if (const Fd journals = sys::open_if_exists(folder, journal_folder, flags)) {
        for (const std::string& name : sys::list_directory(journals)) {
            paths.push_back(sys::join_path(journal_folder, name));
        }
    }
    return paths;
}

// The kernel refuses a read lease on a file that is open for writing. So this also sees writers
// that take no lock, such as the proxies of an earlier release.
bool is_being_written(FdRef folder, const std::string& path) {
    const Fd file = sys::open_if_exists(folder, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!file) return false;
    // A writer that comes during the lease raises this signal. Unlike SIGIO, it is ignored.
    ::fcntl(file.get(), F_SETSIG, SIGURG);
    return ::fcntl(file.get(), F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
}

}  // namespace

void prune_logs(const std::string& log_dir, const LogRetention& retention) {
    const Fd folder = sys::open_if_exists(FdRef::cwd(), log_dir, O_RDONLY | O_DIRECTORY);
    if (!folder || (retention.total_bytes == 0 && retention.days == 0)) return;
    const std::time_t now = std::time(nullptr);
    const auto stamp = sys::status_at(folder, stamp_file);
    if (stamp && stamp->st_mtime <= now && now < stamp->st_mtime + pause_s) return;
    const std::vector<std::string> paths = list_files(folder);
    sys::remove_file(folder, stamp_file);
    // A full disk must not stop the pruning, so a failure is ignored.
    if (paths.size() > many_logs) ::mknodat(folder.get(), stamp_file, S_IFREG | 0600, 0);

    std::vector<Log> logs;
    std::vector<std::string> links;
    std::uint64_t total = 0;
    for (const std::string& path : paths) {
        const auto status = sys::status_at(folder, path);
        if (status && S_ISLNK(status->st_mode)) links.push_back(path);
        if (!status || !S_ISREG(status->st_mode)) continue;
        logs.push_back({path, static_cast<std::uint64_t>(status->st_size), status->st_mtime});
        total += logs.back().size;
    }
    std::ranges::stable_sort(logs, {}, &Log::changed);
    const std::time_t oldest = now - std::time_t{retention.days} * 24 * 60 * 60;
    for (const Log& log : logs) {
        const bool is_too_old = retention.days != 0 && log.changed < oldest;
        if (!is_too_old && (retention.total_bytes == 0 || total <= retention.total_bytes)) break;
        if (is_being_written(folder, log.path)) continue;
        sys::remove_file(folder, log.path);
        total -= log.size;
    }
    // The containers of a pod have links to its log.
    for (const std::string& link : links) {
        if (::faccessat(folder.get(), link.c_str(), F_OK, 0) < 0 && errno == ENOENT) {
            sys::remove_file(folder, link);
        }
    }
}

}  // namespace stockade::policy
