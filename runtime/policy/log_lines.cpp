#include "runtime/policy/log_lines.hpp"

#include <algorithm>

#include "runtime/policy/log_files.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::policy {
namespace {

constexpr size_t usual_piece = size_t{16} << 10;
constexpr size_t longest_line = size_t{256} << 10;  // An egress notice has two policies.
constexpr std::string_view line_start = R"({"version":)";

std::string read_at(FdRef file, size_t offset, size_t limit) {
    std::string bytes(limit, '\0');
    const ssize_t size = ::pread(file.get(), bytes.data(), limit, static_cast<off_t>(offset));
    bytes.resize(sys::check(size, "read the log"));
    return bytes;
}

// Whole lines from `offset` on. Bytes that are too many to be a line count as one.
std::string read_lines(FdRef file, size_t offset) {
    std::string bytes = read_at(file, offset, usual_piece);
    if (bytes.size() == usual_piece && bytes.find('\n') == bytes.npos) {
        bytes = read_at(file, offset, longest_line);
    }
    const size_t end = bytes.rfind('\n') + 1;
    if (end > 0 || bytes.size() < longest_line) bytes.resize(end);
    return bytes;
}

struct LogFile {
    explicit LogFile(const std::string& path)
        : fd(sys::open_if_exists(FdRef::cwd(), path, O_RDONLY | O_NONBLOCK)) {
        if (!fd || !S_ISREG(sys::status_of(fd).st_mode)) return;
        constexpr size_t through_the_time = 64;
        start = read_at(fd, 0, through_the_time);
        if (const size_t end = start.find('\n'); end != start.npos) {
            start.resize(end + 1);
        } else if (start.size() < through_the_time) {
            start.clear();
        }
    }

    Fd fd;
    std::string start;  // Empty if it has no line yet.
};

}  // namespace

LogLines::LogLines(const std::string& path) : path_(path) {
    if (const auto status = sys::status_at(FdRef::cwd(), path);
        status && S_ISLNK(status->st_mode)) {
        path_ = sys::read_link(FdRef::cwd(), path);
    }
}

bool LogLines::fill() {
    // In this order, a rotation in between shows the same file twice rather than hiding one.
    const LogFile current(path_);
    const LogFile older(older_log_path(path_));
    const auto take = [&](const LogFile& file) {
        if (file.start.empty()) return false;
        if (file.start != start_) offset_ = 0;
        start_ = file.start;
        buffer_ = read_lines(file.fd, offset_);
        used_ = 0;
        offset_ += buffer_.size();
        return !buffer_.empty();
    };
    // Starts sort by time, so an older file that sorts before ours has been read already.
    const bool is_in_current = !start_.empty() && current.start == start_;
    return (!is_in_current && older.start >= start_ && take(older)) || take(current);
}

std::optional<std::string_view> LogLines::next() {
    while (used_ < buffer_.size() || fill()) {
        std::string_view line = std::string_view(buffer_).substr(used_);
        line = line.substr(0, std::min(line.find('\n'), line.size() - 1) + 1);
        // A crash can leave a line without its end, and the next one directly after it.
        line = line.substr(0, line.find(line_start, 1));
        used_ += line.size();
        if (line.find_first_not_of("\r\n") != line.npos) return line;
    }
    return std::nullopt;
}

void LogLines::shrink() {
    offset_ -= buffer_.size() - used_;
    std::string().swap(buffer_);
    used_ = 0;
}

}  // namespace stockade::policy
