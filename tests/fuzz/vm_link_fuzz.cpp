// Whatever a guest sends, and however it is cut up, the stand-in's end of the link either refuses
// it or passes on no more than it has asked for.
#include <sys/socket.h>

#include <csignal>

#include "runtime/sys/file.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/vm/sessions.hpp"
#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    using namespace stockade;
    std::signal(SIGPIPE, SIG_IGN);
    return fuzz::run(data, size, [](std::string_view bytes) {
        if (bytes.empty()) return;
        const size_t piece = static_cast<unsigned char>(bytes[0]) + size_t{1};
        sys::SocketPair link = sys::make_socket_pair();
        std::optional<vm::Sessions> sessions;
        vm::Relay relay(std::move(link.first), vm::max_guest_payload, [&](const vm::Frame& frame) {
            fuzz::require(frame.payload.size() <= vm::max_guest_payload);
            sessions->take(frame);
        });
        sessions.emplace(relay);

        // Session 1 has asked for an exec, and the first process has both kinds of stream.
        sys::SocketPair command = sys::make_socket_pair();
        sys::check(::fcntl(command.first.get(), F_SETFL, O_NONBLOCK), "set up a connection");
        sessions->add(std::move(command.first));
        const Fd output = sys::make_memory_file("output", "");
        sys::send_message(command.second, vm::encode({vm::Frame::Kind::attach, 1}), output);
        sys::send_message(command.second,
                          vm::encode({vm::Frame::Kind::request, std::uint8_t(vm::Operation::exec)}),
                          sys::make_memory_file("request", "{}"));
        relay.add_source(vm::init_session, 0, sys::make_memory_file("input", "some input"));
        relay.add_sink(vm::init_session, 1, Fd(::dup(output.get())));

        const auto serve = [&] {
            vm::Poller poller;
            sessions->watch(poller);
            relay.watch(poller);
            poller.run(0);
        };
        serve();
        for (size_t at = 1; at < bytes.size(); at += piece) {
            serve();
            relay.receive(bytes.substr(at, piece));
        }
        fuzz::require(static_cast<size_t>(sys::status_of(output).st_size) < bytes.size());
    });
}
