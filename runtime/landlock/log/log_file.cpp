#include "runtime/landlock/log/log_file.hpp"

#include <cstdio>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

constexpr std::string_view suffix = ".landlock.jsonl";

std::string older_of(const std::string& name) {
    return name + ".1";
}

bool is_at(FdRef file, FdRef directory, const std::string& name) {
    const auto named = sys::status_at(directory, name);
    return named && sys::same_file(*named, sys::status_of(file));
}

Fd open_to_read(const std::string& path) {
    return sys::open_if_exists(FdRef::cwd(), path, O_RDONLY | O_NONBLOCK);
}

}  // namespace

std::string log_name(const std::string& id) {
    return id + std::string(suffix);
}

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
            sys::check(
                ::renameat(log_dir.get(), name.c_str(), log_dir.get(), older_of(name).c_str()),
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

std::string find_log(const std::string& log_dir, const std::string& id) {
    const Fd folder = sys::open_if_exists(FdRef::cwd(), log_dir, O_RDONLY | O_DIRECTORY);
    if (!folder) return {};
    // A shorter prefix would let "web" quietly mean "web2".
    constexpr size_t short_id = 12;
    std::vector<std::string> found;
    for (const std::string& name : sys::list_directory(folder)) {
        if (name == log_name(id)) return sys::join_path(log_dir, name);
        if (id.size() >= short_id && name.starts_with(id) && name.ends_with(suffix))
            found.push_back(name);
    }
    if (found.size() > 1) throw Error("more than one container's ID starts with '{}'", id);
    return found.empty() ? std::string() : sys::join_path(log_dir, found.front());
}

LogReader::LogReader(std::string path) : path_(std::move(path)) {}

void LogReader::read_open_file(const std::function<void(const Denial&)>& visit) {
    for (char buffer[64 << 10]; file_;) {
        const size_t size =
            sys::check(::read(file_.get(), buffer, sizeof buffer), "read '{}'", path_);
        if (size == 0) return;
        unfinished_.append(buffer, size);
        const size_t end = unfinished_.rfind('\n') + 1;
        for (const std::string_view line : text::words({unfinished_.data(), end}, "\n")) {
            Denial denial;
            try {
                denial = Denial::decode(line, path_);
            } catch (const NewerFormat&) {
                throw;
            } catch (const Error& damage) {
                log::warn("a line is left out: {}", damage.what());
                continue;
            }
            visit(denial);
        }
        unfinished_.erase(0, end);
    }
}

void LogReader::read(const std::function<void(const Denial&)>& visit) {
    // These are opened in this order, so that a rename in between loses no line.
    Fd current = open_to_read(path_);
    Fd older = open_to_read(older_of(path_));
    const auto is_open = [&](FdRef file) {
        return file && file_ && sys::same_file(sys::status_of(file), sys::status_of(file_));
    };
    read_open_file(visit);
    if (is_open(current)) return;
    for (Fd* next : {&older, &current}) {
        if (!*next || is_open(*next)) continue;
        file_ = std::move(*next);
        unfinished_.clear();
        read_open_file(visit);
    }
}

}  // namespace stockade::landlock
