#include "runtime/egress/monitor/log_writer.hpp"

#include <algorithm>
#include <cstdio>

#include "runtime/policy/log_files.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// Allocated beyond the end of the file, so that the last counts fit on a disk that stays full.
constexpr std::uint64_t reserve_bytes = 4096;

struct Content {
    std::uint64_t events = 0;
    std::uint64_t skipped = 0;  // The sum of its "skipped" lines, which are not among the events.
};

// A quote inside a JSON string is escaped, so the key cannot be forged.
Content examine(FdRef file) {
    constexpr std::string_view key = R"(,"skipped":)";
    Content content;
    std::string chunk(size_t{256} << 10, '\0');
    for (off_t offset = 0;;) {
        const ssize_t size = ::pread(file.get(), chunk.data(), chunk.size(), offset);
        std::string_view lines(chunk.data(), std::max<ssize_t>(size, 0));
        lines = lines.substr(0, lines.rfind('\n') + 1);
        if (lines.empty()) return content;
        offset += std::ssize(lines);
        for (std::string_view line : text::words(lines, "\n")) {
            const size_t start = line.find(key);
            content.events += start == line.npos ? 1 : 0;
            if (start == line.npos) continue;
            line.remove_prefix(start + key.size());
            const std::string_view digits = line.substr(0, line.find_first_of(",}"));
            content.skipped += text::to_integer<std::uint64_t>(digits).value_or(1);
        }
    }
}

}  // namespace

LogWriter::LogWriter(const Launch& launch)
    : path_(launch.log),
      max_file_bytes_(launch.log_max_bytes / 2),
      retention_(launch.log_retention),
      header_{.container = launch.owner, .labels = launch.labels} {
    if (path_.empty()) return;
    // An earlier container of this ID may have left a link to its pod's log.
    if (const auto old = sys::status_at(FdRef::cwd(), path_); old && S_ISLNK(old->st_mode)) {
        sys::remove_file(FdRef::cwd(), path_);
    }
    open();
}

LogWriter::~LogWriter() {
    is_closing_ = true;
    if (has_unlogged_counts()) log::attempt([&] { refresh(); });
}

void LogWriter::open() {
    file_.reset();
    sys::make_directories(sys::parent_of(path_), 0700);
    file_ = sys::open_at(FdRef::cwd(), path_, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW, 0600);
    allocated_ = size_ = sys::status_of(file_).st_size;
    ::fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, off_t(size_), reserve_bytes);
    // A crash may have left half a line, which would damage the next one too.
    char last = '\n';
    if (size_ > 0 && ::pread(file_.get(), &last, 1, off_t(size_ - 1)) == 1 && last != '\n') {
        size_ += ::write(file_.get(), "\n", 1) == 1 ? 1 : 0;
    }
}

void LogWriter::refresh() {
    if (path_.empty()) return;
    log::attempt([&] {
        if (!file_) return open();
        const struct stat ours = sys::status_of(file_);
        if (static_cast<std::uint64_t>(ours.st_size) < size_) allocated_ = ours.st_size;
        size_ = ours.st_size;
        const auto named = sys::status_at(FdRef::cwd(), path_);
        if (named && sys::same_file(*named, ours)) return;
        if (ours.st_nlink == 0) count_discarded("the log was removed");
        open();
    });
    log_counts();
}

void LogWriter::log_counts() {
    // write() may rotate, and so count further losses.
    for (const auto& [reason, lines] : std::exchange(unlogged_, {})) {
        const Event event{.kind = "skipped", .decision = denial(reason), .skipped = lines};
        if (!log::attempt([&] { write(complete(event.encode_body())); })) {
            unlogged_[reason] += lines;
        }
    }
}

void LogWriter::count_lost(std::uint64_t lines, const std::string& reason) {
    if (lines == 0 || path_.empty()) return;
    unlogged_[reason] += lines;
    lost_lines_ += lines;
}

// The counts that were in the file are logged again, but they are no new losses.
void LogWriter::count_discarded(const std::string& reason) {
    const Content content = examine(file_);
    count_lost(content.events, reason);
    if (content.skipped > 0) unlogged_[reason] += content.skipped;
}

std::string LogWriter::complete(std::string_view body) {
    header_.time = sys::timestamp(sys::Precision::nanoseconds);
    return header_.encode_with(body);
}

std::string LogWriter::append(std::string_view body) {
    std::string line = complete(body);
    try {
        if (!path_.empty()) write(line);
    } catch (const Error& error) {
        count_lost(1, error.what());
    }
    return line;
}

void LogWriter::prune_folder() {
    if (!path_.empty())
        log::attempt([&] { policy::prune_logs(sys::parent_of(path_), retention_); });
}

void LogWriter::rotate() {
    if (::rename(path_.c_str(), policy::older_log_path(path_).c_str()) == 0) {
        open();
        return prune_folder();
    }
    // The limit must hold, so the old lines give way to the new ones.
    const std::string reason = "rotate the log: " + describe_errno(errno);
    // Without this check, a file that cannot be emptied would be counted at every attempt.
    sys::check(::ftruncate(file_.get(), off_t(size_)), "rotate the log");
    count_discarded(reason);
    sys::check(::ftruncate(file_.get(), 0), "rotate the log");
    allocated_ = size_ = 0;
}

void LogWriter::write(std::string_view line) {
    if (!file_) open();
    if (!is_closing_ && size_ > 0 && size_ + line.size() > max_file_bytes_) rotate();
    if (!is_closing_ && size_ + line.size() + reserve_bytes > allocated_) {
        const std::uint64_t room = line.size() + 2 * reserve_bytes;
        // Some filesystems cannot allocate ahead. The write is tried there all the same.
        if (::fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, off_t(size_), off_t(room)) < 0 &&
            (errno == ENOSPC || errno == EDQUOT)) {
            throw SysError(errno, "write the log");
        }
        allocated_ = size_ + room;
    }
    const ssize_t written =
        sys::check(::write(file_.get(), line.data(), line.size()), "write the log");
    if (written < std::ssize(line)) {
        // Half a line would damage the next one too.
        sys::check(::ftruncate(file_.get(), off_t(size_)), "write the log");
        allocated_ = size_;
        throw SysError(ENOSPC, "write the log");
    }
    size_ += line.size();
}

}  // namespace stockade::egress
