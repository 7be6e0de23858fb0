#include "hooks/output.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::hooks {
namespace {

constexpr size_t tail_size = 1024;
constexpr size_t chunk_size = 4096;

// Without a reader, SIGPIPE would kill the remaining writers. The new process exits after them.
void discard_in_background(FdRef pipe) {
    if (sys::fork_process()) return;
    try {
        // An engine waits for our streams to close, and one descriptor holds the container's lock.
        const int kept = pipe.get();
        sys::close_descriptors(0, {&kept, 1});
        sys::check(::setsid(), "start a session");
        sys::check(::chdir("/"), "enter '/'");
        sys::reset_signals();
    } catch (const std::exception&) {
        ::_exit(1);
    }
    char chunk[chunk_size];
    while (::read(pipe.get(), chunk, sizeof chunk) > 0) {
    }
    ::_exit(0);
}

std::string read_tail(FdRef file) {
    std::string tail(tail_size, '\0');
    const off_t start = std::max<off_t>(sys::status_of(file).st_size - std::ssize(tail), 0);
    tail.resize(
        sys::check(::pread(file.get(), tail.data(), tail.size(), start), "read its output"));
    return tail;
}

}  // namespace

Output::Output(bool in_container) {
    if (in_container) {
        file_ = sys::make_memory_file("hook-output", {});
        sys::check(::fcntl(file_.get(), F_SETFL, O_APPEND), "make a memory file");
        writer_.reset(sys::check(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
    } else {
        sys::Pipe ends = sys::make_pipe();
        pipe_ = std::move(ends.reader);
        writer_ = std::move(ends.writer);
    }
}

void Output::read_some() {
    char chunk[chunk_size];
    const ssize_t count = sys::retry([&] { return ::read(pipe_.get(), chunk, sizeof chunk); });
    if (count <= 0) return pipe_.reset();
    tail_.append(chunk, count);
    if (tail_.size() > tail_size) tail_.erase(0, tail_.size() - tail_size);
}

std::string_view Output::finish() {
    if (file_) tail_ = read_tail(file_);
    // Reads no more than the pipe's capacity, since a remaining writer may never stop.
    constexpr int pipe_chunks = 16;
    for (int i = 0; i < pipe_chunks && pipe_ && sys::await_readable(pipe_, 0); ++i) read_some();
    if (pipe_) discard_in_background(pipe_);
    return text::trim(tail_);
}

}  // namespace stockade::hooks
