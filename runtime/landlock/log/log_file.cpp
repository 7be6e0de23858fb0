#include "runtime/landlock/log/log_file.hpp"

#include <cstdio>

#include "runtime/policy/log_files.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::landlock {
namespace {

bool is_at(FdRef file, FdRef directory, const std::string& name) {
    const auto named = sys::status_at(directory, name);
    return named && sys::same_file(*named, sys::status_of(file));
}

}  // namespace

// The file is opened for each line, so that the node's clean-up of old logs may remove it.
void append_to_log(FdRef log_dir, const std::string& name, std::string_view line,
                   std::uint64_t max_bytes) {
    const std::uint64_t max_file_bytes = max_bytes / 2;
    if (line.size() > max_file_bytes) return;
    for (;;) {
        constexpr int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK;
        const Fd file = sys::open_at(log_dir, name, flags, 0600);
        sys::lock(file);
        // Another writer may have renamed it while we waited for the lock.
        if (!is_at(file, log_dir, name)) continue;
        const off_t size = sys::status_of(file).st_size;
        if (size + line.size() > max_file_bytes) {
            const std::string older = policy::older_log_path(name);
            sys::check(::renameat(log_dir.get(), name.c_str(), log_dir.get(), older.c_str()),
                       "rename '{}'", name);
            continue;
        }
        // On a full disk, part of a line would spoil the next one too.
        if (::write(file.get(), line.data(), line.size()) != std::ssize(line)) {
            sys::check(::ftruncate(file.get(), size), "shorten '{}'", name);
        }
        return;
    }
}

void read_denials(policy::LogLines& lines, const std::function<void(const Denial&)>& visit) {
    while (const auto line = lines.next()) {
        Denial denial;
        try {
            denial = Denial::decode(*line, lines.path());
        } catch (const NewerFormat&) {
            throw;
        } catch (const Error& damage) {
            log::warn("a line is left out: {}", damage.what());
            continue;
        }
        visit(denial);
    }
}

}  // namespace stockade::landlock
