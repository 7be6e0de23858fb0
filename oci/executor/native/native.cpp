#include "oci/executor/native/native.hpp"

#include <csignal>

#include "oci/state/freeze.hpp"

namespace stockade::oci::native {
namespace {

void send_signal(const Container& container, int signal, bool all) {
    const sys::Process init = container.init();
    const bool own_namespace = container.record().has_own_pid_namespace;
    // A PID namespace takes all its processes with it when its first one ends.
    if (all && !init && own_namespace) return;
    const bool has_cgroup = !container.record().cgroup.directories.empty();
    if (has_cgroup && (all || (signal == SIGKILL && !own_namespace))) {
        const Fd lock = signal == SIGKILL ? Fd() : lock_freezer(container);
        container.cgroup().signal_all(signal);
        if (!all && !init) throw Error("container not running");
    } else if ((!init || !init.signal(signal)) && !all) {
        // containerd matches these very words.
        throw Error("container not running");
    }
    // On cgroup v1 a frozen process cannot even die.
    if (signal == SIGKILL && container.cgroup().frozen()) container.cgroup().thaw();
}

void freeze(const Container& container) {
    const sys::Process init = container.init();
    container.cgroup().freeze();
    // SIGKILL is sent without a lock, so its sender may have found nothing to thaw yet.
    if (!init || init.has_been_killed() || init.await_exit(0)) container.cgroup().thaw();
}

void thaw(const Container& container) {
    container.cgroup().thaw();
}

void update(const Container& container, cgroup::Resources resources) {
    container.cgroup().update(std::move(resources));
}

std::vector<pid_t> list(const Container& container) {
    if (container.record().cgroup.directories.empty() && container.init()) {
        throw Error("container {} has no cgroup to list its processes from", container.id());
    }
    return container.cgroup().pids();
}

void end_init(const Container& container) {
    const sys::Process init = container.init();
    if (!init) return;
    init.signal(SIGKILL);
    if (container.cgroup().frozen()) container.cgroup().thaw();
    constexpr int usual_ms = 100;
    if (init.await_exit(usual_ms)) return;
    // It waits for the rest of its PID namespace, which may be frozen in a v1 sub-cgroup.
    container.cgroup().signal_all(SIGKILL);
    constexpr int patience_ms = 10'000;
    if (!init.await_exit(patience_ms)) {
        throw Error("process {} is still there {} s after SIGKILL", init.pid(), patience_ms / 1000);
    }
}

void end(const Container& container) {
    end_init(container);
    container.cgroup().destroy();
}

}  // namespace

constexpr Executor executor{.create = create,
                            .exec = exec,
                            .signal = send_signal,
                            .freeze = freeze,
                            .thaw = thaw,
                            .update = update,
                            .list = list,
                            .end = end};

}  // namespace stockade::oci::native
