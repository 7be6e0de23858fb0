#include "runtime/cgroup/systemd_link.hpp"

#include <csignal>

#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::systemd {

Link::Link(bool user_bus) : errors_(sys::make_memory_file("errors", "")) {
    const std::string name = "stockade-systemd";
    sys::SocketPair sockets = sys::make_socket_pair();
    companion_ = sys::spawn({.path = sys::companion_path(name),
                             .args = {name, user_bus ? "user" : "system"},
                             .descriptors = {sockets.second, errors_, errors_}});
    socket_ = std::move(sockets.first);
}

// Closing the socket would not end the companion, since a child of ours may have a copy.
Link::~Link() {
    if (!companion_) return;
    log::attempt([this] {
        companion_.signal(SIGKILL);
        companion_.reap();
    });
}

std::string Link::call(const std::vector<std::string>& words) {
    std::string request;
    for (const std::string& word : words) {
        if (word.find('\0') != std::string::npos) throw Error("systemd: a value holds a NUL");
        request.append(word).push_back('\0');
    }
    try {
        sys::send_message(socket_, "?", sys::make_memory_file("request", request));
    } catch (const SysError& error) {
        if (error.number() != EPIPE) throw;
        throw_exit();
    }
    char reply[max_reply_size];
    const size_t size = sys::receive_message(socket_, reply).size;
    if (size == 0) throw_exit();
    std::string text(reply + 1, size - 1);
    if (reply[0] != success) throw Refusal("systemd: {}", text);
    return text;
}

void Link::throw_exit() {
    socket_.reset();
    const int status = std::exchange(companion_, {}).reap();
    sys::check(::lseek(errors_.get(), 0, SEEK_SET), "rewind the errors of stockade-systemd");
    const std::string output = sys::read_all(errors_, "the errors of stockade-systemd");
    const std::string cause(text::trim(output));
    throw Error("systemd: {}", cause.empty() ? sys::describe_exit(status) : cause);
}

}  // namespace stockade::cgroup::systemd
