#include "oci/executor/handover.hpp"

#include <sys/socket.h>

#include "bundle/spec/spec.hpp"
#include "oci/version.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

void send_descriptor(std::string_view setting, const std::string& socket, std::string_view payload,
                     FdRef descriptor) {
    in_context(setting, [&] {
        sys::send_message(sys::connect_unix(socket, SOCK_STREAM), payload, descriptor);
    });
}

template <class Release>
Fd deliver(const Handover& handover, const sys::Process& process, Fd terminal, bool is_init,
           const Release& release) {
    if (!handover.console_socket.empty()) {
        send_descriptor("--console-socket", handover.console_socket, "/dev/pts/ptmx", terminal);
        terminal.reset();
    }
    if (!handover.pidfd_socket.empty()) {
        send_descriptor("--pidfd-socket", handover.pidfd_socket, is_init ? "standard" : "setns",
                        process.pidfd());
    }
    if (handover.pid_file.empty()) {
        release();
        return terminal;
    }
    // Without a newline, which containerd would refuse.
    in_context("--pid-file", [&] {
        sys::replace_file(FdRef::cwd(), handover.pid_file, std::to_string(process.pid()), 0644);
    });
    Undo withdraw([&] { sys::remove_file(FdRef::cwd(), handover.pid_file); });
    release();
    withdraw.commit();
    return terminal;
}

}  // namespace

void check_handover(const Handover& handover, bool wants_terminal) {
    for (int i = 0; i < handover.preserved_descriptors; ++i) {
        // Our own descriptors are close-on-exec, so one without that flag was inherited.
        const int fd = STDERR_FILENO + 1 + i;
        if (::fcntl(fd, F_GETFD) != 0) throw Error("--preserve-fds: descriptor {} is not open", fd);
    }
    const bool needs_socket = wants_terminal && handover.detach;
    if (needs_socket && handover.console_socket.empty()) {
        throw Error(
            "process.terminal: a detached process's terminal needs --console-socket to go to; "
            "or set terminal to false");
    }
    if (!needs_socket && !handover.console_socket.empty()) {
        throw Error("--console-socket is only for a detached process with process.terminal set");
    }
}

Fd hand_over(const Handover& handover, jail::Spawned& spawned, bool is_init) {
    return deliver(handover, spawned.process(), spawned.take_terminal(), is_init,
                   [&] { spawned.release(); });
}

Fd hand_over(const Handover& handover, const sys::Process& process, Fd terminal, bool is_init) {
    return deliver(handover, process, std::move(terminal), is_init, [] {});
}

void send_to_agent(const bundle::Spec& spec, const Container& container, Status status, pid_t pid,
                   FdRef listener) {
    const seccomp::Profile& profile = spec.linux.seccomp.value();
    json::Writer out;
    out.object([&] {
        out.field("ociVersion", spec_version).field("pid", pid);
        out.key("fds").array([&] { out.value("seccompFd"); });
        if (!profile.listener_metadata.empty()) out.field("metadata", profile.listener_metadata);
        out.key("state").object(
            [&] { container.write_state(out, status, container.record().init.pid); });
    });
    send_descriptor("linux.seccomp.listenerPath", profile.listener_path, out.text(), listener);
}

}  // namespace stockade::oci
