#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/probe/probe.hpp"

namespace probe {
namespace {

constexpr int usage_status = 2;
const Command* commands = nullptr;

}  // namespace

Command::Command(const char* command_name, int least_arguments, Run function) noexcept
    : name(command_name), min_arguments(least_arguments), run(function), next(commands) {
    commands = this;
}

int report(long result) {
    std::puts(result < 0 ? ::strerrorname_np(errno) : "ok");
    std::fflush(stdout);
    return 0;
}

long number(const char* text) {
    char* end = nullptr;
    const auto value = static_cast<long>(std::strtoul(text, &end, 0));
    if (end == text || *end != '\0') {
        std::fprintf(stderr, "probe: '%s' is not a number\n", text);
        std::exit(usage_status);
    }
    return value;
}

}  // namespace probe

int main(int argc, char** argv) {
    for (const auto* each = probe::commands; each != nullptr; each = each->next) {
        if (argc >= 2 + each->min_arguments && std::strcmp(argv[1], each->name) == 0) {
            return each->run(argv + 2);
        }
    }
    std::fputs("probe: unknown command, or too few arguments\n", stderr);
    return probe::usage_status;
}
