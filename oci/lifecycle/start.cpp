#include "oci/lifecycle/start.hpp"

#include <poll.h>

#include <csignal>

#include "hooks/interrupts.hpp"
#include "oci/executor/executor.hpp"
#include "oci/executor/occasion.hpp"
#include "oci/lifecycle/delete.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

void require_startable(const Container& container, const sys::Process& init) {
    const Status status = container.status(init);
    if (status == Status::stopped) throw Error("cannot start a container that has stopped");
    if (status == Status::running) throw Error("cannot start an already running container");
    if (status != Status::created) {
        throw Error("cannot start a container in the {} state", name_of(status));
    }
    if (!container.record().has_process) {
        throw Error("{}/config.json: process: is required to start a container",
                    container.record().bundle);
    }
}

// Returns why the launch failed, or nothing if it did not.
std::string pass_barrier(const Container& container, const sys::Process& init,
                         bool watches_interrupts) {
    const Folder& folder = container.folder();
    // Neither open may block, since the process may have died.
    const Fd result = sys::open_at(folder.fd(), file::result_fifo, O_RDONLY | O_NONBLOCK);
    sys::check(::fcntl(result.get(), F_SETFL, 0), "wait for the container");
    if (!container.record().extensions.empty()) {
        log::attempt([&] { sys::open_at(folder.fd(), file::started, O_WRONLY | O_CREAT, 0600); });
    }
    sys::write_all(sys::open_at(folder.fd(), file::start_fifo, O_RDWR), "1", file::start_fifo);
    if (watches_interrupts) {
        in_context("hooks.startContainer",
                   [&] { hooks::await_unless_interrupted({result, init.pidfd()}); });
    }
    std::string failure = sys::read_all(result, file::result_fifo);
    if (failure.empty()) {
        // The kernel may close the two FIFOs a moment apart, and the status must not lag. After a
        // failure the FIFO stays, which shows that the program never ran.
        sys::remove_file(folder.fd(), file::start_fifo);
    } else {
        log::attempt([&] { sys::remove_file(folder.fd(), file::started); });
        init.signal(SIGKILL);
        constexpr int patience_ms = 5000;
        init.await_exit(patience_ms);
    }
    return failure;
}

void run_poststart(Container& container) {
    Undo abandon([&] { destroy_if_present(container); });
    hooks::run(container.spec().hooks.poststart,
               occasion_for(container, "poststart", Status::running, container.record().init.pid));
    abandon.commit();
}

}  // namespace

void start(Container& container, bool watches_interrupts) {
    const sys::Process init = container.init();
    require_startable(container, init);
    for (const Extension* extension : all_extensions()) {
        if (extension->check_start != nullptr) extension->check_start(container);
    }
    if (const auto prepare = executor_of(container.record()).before_start) prepare(container);
    const std::string failure = pass_barrier(container, init, watches_interrupts);
    if (failure.starts_with(hook_failure_mark)) {
        log::attempt([&] { destroy(container); });
        throw Error("{}", failure.substr(1));
    }
    if (!failure.empty()) throw Error("{}", failure);
    // The hooks may call us.
    container.folder().unlock();
    if (container.record().has_later_hooks) run_poststart(container);
}

std::unique_ptr<Readiness> listen_for_readiness(const Container& container) {
    for (const Extension* extension : all_extensions()) {
        if (extension->listen_for_readiness == nullptr) continue;
        if (auto readiness = extension->listen_for_readiness(container)) return readiness;
    }
    return nullptr;
}

void await_readiness(const Container& container, Readiness& readiness) {
    const sys::Process init = container.init();
    while (const FdRef socket = readiness.socket()) {
        pollfd watched[] = {{socket.get(), POLLIN, 0}, {init.pidfd().get(), POLLIN, 0}};
        sys::check(sys::retry([&] { return ::poll(watched, 2, init ? -1 : 0); }), "poll");
        if (watched[0].revents == 0) return;
        readiness.relay(container.record().init.pid);
    }
}

}  // namespace stockade::oci
