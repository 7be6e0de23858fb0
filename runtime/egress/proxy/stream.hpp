#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/egress/address.hpp"
#include "runtime/egress/proxy/async.hpp"
#include "runtime/egress/proxy/socket_buffers.hpp"

namespace stockade::egress {

class TcpStream;

// A byte stream in both directions. One task may read while another writes. A failure is an Error.
class Stream {
public:
    Stream() = default;
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    virtual ~Stream() = default;

    // Appends to `input`; false at the end of the stream. It yields to the event loop before it
    // reads the socket, so that a fast peer cannot starve the others.
    virtual Task<bool> read() = 0;
    virtual Task<> write(std::string bytes) = 0;
    // Tells the peer that nothing more will be written.
    virtual Task<> finish() = 0;
    // Passes everything on to `sink`, unread, up to the end of the stream.
    virtual Task<> copy_to(Stream& sink);
    // The connection at the bottom.
    virtual TcpStream& socket() = 0;

    std::string take_input();

    std::string input;  // Read, and not yet used.
};

// Copies in both directions until both have ended. A failure of either aborts the two streams.
Task<> join_streams(Stream& first, Stream& second);

// Reads once. False also if the deadline passes or the connection fails.
Task<bool> read_until(TcpStream& stream, Deadline deadline);
// Sends a last answer, and waits a moment for the client to close.
Task<> answer_and_close(Stream& client, std::string answer);

// What the sockets of one proxy share.
struct Network {
    Network(const Executor& loop, std::uint32_t packet_mark);

    // A socket whose packets the firewall lets out; empty, with errno set, on failure.
    Fd outbound_socket(int family, int type) const;

    Executor executor;
    std::uint32_t mark;  // 0: none is needed.
    // Both are empty whenever a task waits, so a connection costs no pipe and no buffer.
    Fd pipe_reader;
    Fd pipe_writer;
    std::string scratch;
    BufferBudget buffer_budget;
};

class TcpStream final : public Stream {
public:
    enum class Peer {
        open,
        finished,  // One direction has ended. The peer may have left, or may wait for an answer.
        gone,
    };

    TcpStream(Network& network, Fd socket);

    // Starts to connect. Throws if that fails at once.
    static std::unique_ptr<TcpStream> connect(Network& network, const Endpoint& target);
    // 0 once it is connected, EALREADY until then, or the errno of its failure.
    int connect_result(const Endpoint& target);
    void call_when_connected(std::function<void()> action);

    Task<bool> read() override;
    Task<> write(std::string bytes) override;
    Task<> finish() override;
    Task<> copy_to(Stream& sink) override;
    TcpStream& socket() override { return *this; }

    // These three also affect a read that is under way.
    // After the deadline, reading fails with ETIMEDOUT.
    void set_deadline(Deadline deadline);
    // Reading acts as if the stream had ended.
    void stop_reading();
    // Resets the connection, so that the peer cannot take this for a clean end.
    void abort();

    void acknowledge_now();
    // Called once a second.
    void release_idle_buffers();
    Peer peer();
    bool is_aborted() const { return !descriptor_->is_open(); }
    std::uint64_t bytes_read() const { return bytes_read_; }
    std::uint64_t bytes_written() const { return bytes_written_; }

private:
    int fd() { return descriptor_->native_handle(); }
    bool may_read() const;
    std::string splice_out(size_t count);

    Network& network_;
    // Shared with the timer's handler, which may already be queued when the stream is destroyed.
    std::shared_ptr<Descriptor> descriptor_;
    SocketBuffers buffers_;
    Timer timer_;
    Deadline deadline_ = never;
    bool stopped_reading_ = false;
    bool probes_often_ = false;
    std::uint64_t bytes_read_ = 0;
    std::uint64_t bytes_written_ = 0;
};

}  // namespace stockade::egress
