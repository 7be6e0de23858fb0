#pragma once

#include <string>
#include <string_view>

#include "runtime/egress/address.hpp"
#include "runtime/egress/proxy/loop.hpp"

namespace stockade::egress {

// A byte stream in both directions. A failure, or a deadline that passes, is an Error.
class Stream {
public:
    Stream() = default;
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    virtual ~Stream() = default;

    // Appends to `input`; false at the end of the stream. It always yields to the event loop, so
    // that a fast peer cannot starve the others.
    virtual Task<bool> read(Deadline deadline) = 0;
    // `bytes` must last until the task is done.
    virtual Task<> write(std::string_view bytes) = 0;
    // Tells the peer that nothing more will be written.
    virtual Task<> finish() = 0;
    // Fails the connection at once, and wakes whoever waits on it.
    virtual void abort() = 0;
    // Passes everything on to `sink`, unread, up to the end of the stream.
    virtual Task<> copy_to(Stream& sink);

    std::string input;  // Read, and not yet used.
};

// Copies in both directions until both have ended. A failure of either aborts the two streams.
Task<> join_streams(Stream& first, Stream& second);

// What the sockets of one proxy share.
struct Network {
    Network(Loop& event_loop, std::uint32_t packet_mark);

    // A socket whose packets the firewall lets out; empty, with errno set, on failure.
    Fd outbound_socket(int family, int type) const;

    Loop& loop;
    std::uint32_t mark;  // 0: none is needed.
    // Both are empty whenever a task waits, so a connection costs no pipe and no buffer.
    Fd pipe_reader;
    Fd pipe_writer;
    std::string scratch;
};

class TcpStream final : public Stream {
public:
    TcpStream(Network& network, Fd socket);
    static Task<std::unique_ptr<TcpStream>> connect(Network& network, Endpoint target,
                                                    Deadline deadline);

    Task<bool> read(Deadline deadline) override;
    Task<> write(std::string_view bytes) override;
    Task<> finish() override;
    void abort() override;
    Task<> copy_to(Stream& sink) override;

    // Whether there is something to read, or the end, by the deadline.
    Wait readable(Deadline deadline) { return watch_.readable(deadline); }
    std::uint64_t bytes_read() const { return bytes_read_; }
    std::uint64_t bytes_written() const { return bytes_written_; }

private:
    std::string splice_out(size_t count);

    Network& network_;
    Fd socket_;
    Watch watch_;
    std::uint64_t bytes_read_ = 0;
    std::uint64_t bytes_written_ = 0;
};

}  // namespace stockade::egress
