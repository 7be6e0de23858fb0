#include "oci/lifecycle/service_manager.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "bundle/spec/spec.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr const char* notify_folder = "notify";
constexpr const char* notify_socket = "notify/notify.sock";

// The manager may look for the sender's unit only when it reads the message, so we outlive that.
void await_receipt(FdRef manager) {
    constexpr int patience_ms = 30'000;
    sys::Pipe barrier = sys::make_pipe();
    sys::send_message(manager, "BARRIER=1", barrier.writer);
    barrier.writer.reset();
    sys::await_readable(barrier.reader, patience_ms);
}

}  // namespace

int pass_on_activation(bundle::Spec& spec) {
    const std::string count = sys::environment("LISTEN_FDS");
    if (count.empty() || !spec.process) return 0;
    if (text::to_integer<pid_t>(sys::environment("LISTEN_PID")) != ::getpid()) return 0;
    const auto descriptors = text::to_integer<std::uint16_t>(count);
    if (!descriptors) throw Error("LISTEN_FDS: '{}' is not a number of descriptors", count);
    std::vector<std::string>& env = spec.process->env;
    env.insert(env.end(), {"LISTEN_FDS=" + count, "LISTEN_PID=1"});
    if (const std::string names = sys::environment("LISTEN_FDNAMES"); !names.empty()) {
        env.push_back("LISTEN_FDNAMES=" + names);
    }
    return *descriptors;
}

std::string offer_notification(bundle::Spec& spec, const std::string& folder) {
    std::string manager = sys::environment("NOTIFY_SOCKET");
    if (manager.empty() || !spec.process) return {};
    spec.mounts.push_back({.destination = sys::join_path("/run", notify_folder),
                           .source = sys::join_path(folder, notify_folder),
                           .options = {"bind", "nosuid", "noexec", "nodev", "ro"}});
    spec.process->env.push_back("NOTIFY_SOCKET=" + sys::join_path("/run", notify_socket));
    return manager;
}

void prepare_notification(const Container& container) {
    if (container.record().notify_socket.empty()) return;
    const FdRef folder = container.folder().fd();
    sys::make_directory(folder, notify_folder, 0755);
    sys::check(::fchmodat(folder.get(), notify_folder, 0755, 0), "open up '{}'", notify_folder);
}

ReadinessRelay::ReadinessRelay(const Container& container)
    : manager_(container.record().notify_socket) {
    if (manager_.empty()) return;
    // The container could make its mount writable, and put a link in the socket's place.
    const Fd folder = sys::open_directory(container.folder().fd(), notify_folder);
    const std::string name = sys::base_name(notify_socket);
    sys::remove_file(folder, name);
    const mode_t saved = ::umask(0);
    socket_ = sys::bind_unix(folder, name, SOCK_DGRAM);
    ::umask(saved);
}

void ReadinessRelay::relay(pid_t main_pid) {
    char buffer[4096];
    const ssize_t size = ::recv(socket_.get(), buffer, sizeof buffer, MSG_DONTWAIT);
    const auto lines = text::split({buffer, size > 0 ? static_cast<size_t>(size) : 0}, '\n');
    if (std::ranges::find(lines, "READY=1") == lines.end()) return;
    socket_.reset();
    in_context("NOTIFY_SOCKET", [&] {
        const Fd manager = sys::connect_unix(manager_, SOCK_DGRAM);
        sys::send_message(manager, "READY=1\n");
        sys::send_message(manager, fmt::format("MAINPID={}\n", main_pid));
        if (main_pid != ::getpid()) await_receipt(manager);
    });
}

void ReadinessRelay::await(const Container& container) {
    if (!socket_) return;
    const sys::Process init = container.init();
    while (socket_) {
        pollfd watched[] = {{socket_.get(), POLLIN, 0}, {init.pidfd().get(), POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(watched, 2, init ? -1 : 0); }), "poll");
        if (watched[0].revents == 0) return;
        relay(container.record().init.pid);
    }
}

}  // namespace stockade::oci
