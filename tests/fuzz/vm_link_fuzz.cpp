// Whatever a guest sends, and however it is cut up, the stand-in's end of the link either refuses
// it or passes on no more than it has asked for. What it quotes of the console is one short line.
#include <sys/socket.h>

#include <csignal>

#include "runtime/sys/file.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/helper_watch.hpp"
#include "runtime/vm/sessions.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace {

using namespace stockade;

void read_as_console(std::string_view bytes) {
    Fd logs[vm::log_sources];
    logs[vm::console_log] = sys::make_memory_file("console", bytes);
    vm::HelperWatch helpers(logs);
    for (size_t done = 0; done < bytes.size(); done += 4096) {
        vm::Poller poller;
        helpers.watch(poller);
        poller.run(0);
    }
    const std::string line = helpers.with_console("failed");
    fuzz::require(line.size() < 2048 && line == text::printable(line));
}

// A command must be able to read all that the stand-in has passed on to it.
void read_as_command(FdRef connection) {
    std::string room(vm::header_size + vm::max_guest_payload, '\0');
    size_t layers = 0;
    for (ssize_t size = 0;
         (size = ::recv(connection.get(), room.data(), room.size(), MSG_DONTWAIT)) > 0;) {
        try {
            const vm::Frame frame =
                vm::decode({room.data(), static_cast<size_t>(size)}, vm::max_guest_payload).value();
            if (frame.kind != vm::Frame::Kind::layer) continue;
            vm::GuestLayer::decode(frame);
            fuzz::require(++layers <= vm::max_guest_layers);
        } catch (const Error&) {
            fuzz::require(false);
        }
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    std::signal(SIGPIPE, SIG_IGN);
    return fuzz::run(data, size, [](std::string_view bytes) {
        if (bytes.empty()) return;
        read_as_console(bytes);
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
        vm::make_non_blocking(command.first);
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
        read_as_command(command.second);
    });
}
