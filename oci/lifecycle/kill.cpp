#include "oci/lifecycle/kill.hpp"

#include <csignal>
#include <cstring>

#include "oci/executor/executor.hpp"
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
    executor_of(container.record()).signal(container, signal, all);
}

}  // namespace stockade::oci
