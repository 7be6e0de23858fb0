// sd_notify for a systemd service that is a container: the program gets a socket of its own.
#include <sys/mount.h>
#include <sys/socket.h>

#include <algorithm>

#include "oci/extensions/extension.hpp"
#include "oci/extensions/prepared.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr const char* notify_folder = "notify";
constexpr const char* notify_socket = "notify/notify.sock";

// The manager may look for the sender's unit only when it reads the message, so we must not exit
// before.
void await_receipt(FdRef manager) {
    constexpr int patience_ms = 30'000;
    sys::Pipe barrier = sys::make_pipe();
    sys::send_message(manager, "BARRIER=1", barrier.writer);
    barrier.writer.reset();
    sys::await_readable(barrier.reader, patience_ms);
}

class NotifySetup final : public Setup {
public:
    void acquire(const Container& container, Prepared&) override {
        const FdRef folder = container.folder().fd();
        sys::make_directory(folder, notify_folder, 0755);
        sys::check(::fchmodat(folder.get(), notify_folder, 0755, 0), "open up '{}'", notify_folder);
    }
};

// Passes on the program's READY=1, and nothing else that it sends.
class Relay final : public Readiness {
public:
    explicit Relay(const Container& container) : manager_(container.record().notify_socket) {
        // The container could make its mount writable, and put a link in the socket's place.
        const Fd folder = sys::open_directory(container.folder().fd(), notify_folder);
        const std::string name = sys::base_name(notify_socket);
        sys::remove_file(folder, name);
        const mode_t saved = ::umask(0);
        socket_ = sys::bind_unix(folder, name, SOCK_DGRAM);
        ::umask(saved);
    }

    FdRef socket() const override { return socket_; }

    void relay(pid_t main_pid) override {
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

private:
    std::string manager_;
    Fd socket_;
};

std::unique_ptr<Setup> plan_create(Prepared& prepared) {
    std::string manager = sys::environment("NOTIFY_SOCKET");
    if (manager.empty() || !prepared.plan.program) return nullptr;
    constexpr auto inert =
        MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
    prepared.plan.root.value().mounts.push_back(
        {.kind = jail::Mount::Kind::bind,
         .origin = "NOTIFY_SOCKET",
         .source = sys::join_path(prepared.folder, notify_folder),
         .destination = sys::join_path("/run", notify_folder),
         .attributes = {.set = inert}});
    std::vector<std::string>& env = prepared.plan.program->env;
    std::erase_if(env, [](const std::string& each) { return each.starts_with("NOTIFY_SOCKET="); });
    env.push_back("NOTIFY_SOCKET=" + sys::join_path("/run", notify_socket));
    prepared.record.notify_socket = std::move(manager);
    return std::make_unique<NotifySetup>();
}

// Processes that were saved with the socket's mount cannot come back without it. The reverse works.
CheckpointTerms checkpoint(const Container& container, const Policies&, CriuUse use) {
    const std::vector<std::string> phrases{"a service manager's NOTIFY_SOCKET"};
    if (container.record().notify_socket.empty()) return {.excluded = phrases};
    return use == CriuUse::restore ? CheckpointTerms() : CheckpointTerms{.required = phrases};
}

std::unique_ptr<Readiness> listen_for_readiness(const Container& container) {
    if (container.record().notify_socket.empty()) return nullptr;
    return std::make_unique<Relay>(container);
}

}  // namespace

extern constexpr Extension notify_extension{
    .name = "notify",
    .plan_create = plan_create,
    // Only the first process reports that the service is ready.
    .plan_exec = nothing_for_exec,
    .checkpoint = checkpoint,
    .listen_for_readiness = listen_for_readiness,
};

}  // namespace stockade::oci
