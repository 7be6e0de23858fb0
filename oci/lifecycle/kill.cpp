#include "oci/lifecycle/kill.hpp"

#include <csignal>
#include <cstring>

#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// "RTMIN", "RTMIN+3" or "RTMAX-1", numbered as the shell numbers them.
std::optional<int> realtime_signal(std::string_view name) {
    const bool from_min = name.starts_with("RTMIN");
    if (!from_min && !name.starts_with("RTMAX")) return std::nullopt;
    name.remove_prefix(std::strlen("RTMIN"));
    if (name.empty()) return from_min ? SIGRTMIN : SIGRTMAX;
    const auto offset = text::to_integer<unsigned char>(name.substr(1));
    if (name[0] != (from_min ? '+' : '-') || !offset || *offset > SIGRTMAX - SIGRTMIN) {
        return std::nullopt;
    }
    return from_min ? SIGRTMIN + *offset : SIGRTMAX - *offset;
}

}  // namespace

int parse_signal(std::string_view word) {
    if (const auto number = text::to_integer<int>(word); number && *number >= 0 && *number < NSIG) {
        return *number;
    }
    std::string name = text::upper(word);
    if (name.starts_with("SIG")) name.erase(0, std::strlen("SIG"));
    if (name == "IO") return SIGIO;
    for (int number = 1; number < SIGRTMIN; ++number) {
        const char* known = ::sigabbrev_np(number);
        if (known != nullptr && name == known) return number;
    }
    if (const auto number = realtime_signal(name)) return *number;
    throw Error("unknown signal '{}'", word);
}

void kill(const Container& container, int signal, bool all) {
    const sys::Process init = container.init();
    const bool own_namespace = container.record().has_own_pid_namespace;
    // A PID namespace takes all its processes with it when its first one ends.
    if (all && !init && own_namespace) return;
    const bool has_cgroup = !container.record().cgroup.directories.empty();
    if (has_cgroup && (all || (signal == SIGKILL && !own_namespace))) {
        container.cgroup().signal_all(signal);
        if (!all && !init) throw Error("container not running");
    } else if ((!init || !init.signal(signal)) && !all) {
        // containerd matches these very words.
        throw Error("container not running");
    }
    // On cgroup v1 a frozen process cannot even die.
    if (signal == SIGKILL && container.cgroup().frozen()) container.cgroup().thaw();
}

}  // namespace stockade::oci
