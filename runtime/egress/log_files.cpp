#include "runtime/egress/log_files.hpp"

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr std::string_view suffix = ".egress.jsonl";

// Whole lines from `offset` on, up to about `limit` bytes.
std::string read_lines(FdRef file, size_t offset, size_t limit) {
    std::string bytes(limit, '\0');
    const ssize_t size = ::pread(file.get(), bytes.data(), limit, static_cast<off_t>(offset));
    bytes.resize(sys::check(size, "read the audit log"));
    bytes.resize(bytes.rfind('\n') + 1);
    return bytes;
}

std::string first_line_of(FdRef file) {
    constexpr size_t longest = 16 << 10;
    const std::string lines = file ? read_lines(file, 0, longest) : "";
    return lines.substr(0, lines.find('\n'));
}

}  // namespace

std::string log_path(const std::string& log_dir, const std::string& id) {
    return sys::join_path(log_dir, id + std::string(suffix));
}

std::string older_log_path(const std::string& path) {
    return path + ".1";
}

LogFiles open_log(const std::string& path) {
    sys::make_directories(sys::parent_of(path), 0700);
    if (const auto old = sys::status_at(FdRef::cwd(), path); old && S_ISLNK(old->st_mode)) {
        sys::remove_file(FdRef::cwd(), path);
    }
    constexpr int flags = O_CREAT | O_NOFOLLOW | O_NONBLOCK;
    return {sys::open_at(FdRef::cwd(), path, flags | O_RDWR | O_APPEND, 0600),
            sys::open_at(FdRef::cwd(), older_log_path(path), flags | O_WRONLY, 0600), path};
}

void link_log(const std::string& path, const std::string& target) {
    if (path == target) return;
    sys::make_directories(sys::parent_of(path), 0700);
    sys::remove_file(FdRef::cwd(), path);
    sys::check(::symlink(target.c_str(), path.c_str()), "link '{}'", path);
}

void prune_log(const std::string& path) {
    for (const std::string& file : {older_log_path(path), path}) {
        const auto status = sys::status_at(FdRef::cwd(), file);
        if (status && status->st_size == 0) sys::remove_file(FdRef::cwd(), file);
    }
}

std::string find_log(const std::string& log_dir, const std::string& id) {
    const Fd folder = sys::open_if_exists(FdRef::cwd(), log_dir, O_RDONLY | O_DIRECTORY);
    if (!folder || id.empty()) return {};
    std::vector<std::string> found;
    for (const std::string& name : sys::list_directory(folder)) {
        if (name == id + std::string(suffix)) return log_path(log_dir, id);
        if (name.starts_with(id) && name.ends_with(suffix)) found.push_back(name);
    }
    // Only as engines shorten their IDs: "web" must not quietly mean "web2".
    constexpr size_t short_id = 12;
    if (id.size() < short_id || found.empty()) return {};
    if (found.size() > 1) throw Error("more than one container's ID starts with '{}'", id);
    return sys::join_path(log_dir, found.front());
}

LogReader::LogReader(const std::string& path) : path_(path) {
    if (const auto status = sys::status_at(FdRef::cwd(), path);
        status && S_ISLNK(status->st_mode)) {
        path_ = sys::read_link(FdRef::cwd(), path);
    }
}

void LogReader::read(const std::function<void(const Event&)>& visit) {
    const auto visit_from = [&](FdRef file, size_t offset) {
        constexpr size_t piece = 256 << 10;
        for (std::string lines; file && !(lines = read_lines(file, offset, piece)).empty();) {
            offset += lines.size();
            for (const auto line : text::words(lines, "\n")) visit(Event::decode(line, path_));
        }
        return offset;
    };
    const Fd current = sys::open_if_exists(FdRef::cwd(), path_, O_RDONLY);
    const std::string first_line = first_line_of(current);
    if (!offset_ || (*offset_ > 0 && first_line != first_line_)) {
        const Fd older = sys::open_if_exists(FdRef::cwd(), older_log_path(path_), O_RDONLY);
        const bool is_what_we_read = offset_ && first_line_of(older) == first_line_;
        visit_from(older, is_what_we_read ? *offset_ : 0);
        offset_ = 0;
    }
    first_line_ = first_line;
    if (!first_line.empty()) offset_ = visit_from(current, *offset_);
}

}  // namespace stockade::egress
