// What a process can find out about itself.
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "tests/probe/probe.hpp"

namespace {

// syscall NUMBER [ARGUMENT...]
const probe::Command syscall_command("syscall", 1, [](char** args) {
    long values[7] = {};
    for (int i = 0; i < 7 && args[i] != nullptr; ++i) values[i] = probe::number(args[i]);
    return probe::report(
        ::syscall(values[0], values[1], values[2], values[3], values[4], values[5], values[6]));
});

// Lists the open descriptors without opening one, as reading /proc/self/fd would.
const probe::Command descriptors_command("descriptors", 0, [](char**) {
    constexpr int highest = 4096;
    for (int fd = 0; fd < highest; ++fd) {
        if (::fcntl(fd, F_GETFD) >= 0) std::printf("%d\n", fd);
    }
    return 0;
});

// The main thread exits, and another one keeps the process alive.
const probe::Command leave_thread_command("leave-thread", 0, [](char**) -> int {
    const auto wait_for_ever = [](void*) -> void* {
        for (;;) ::pause();
    };
    pthread_t thread{};
    if (::pthread_create(&thread, nullptr, wait_for_ever, nullptr) != 0) return 1;
    ::pthread_exit(nullptr);
});

const probe::Command scheduling_command("scheduling", 0, [](char**) {
    constexpr int who_process = 1;
    constexpr long keyctl_get_id = 0;
    constexpr long session_keyring = -3;
    int memory_mode = 0;
    ::syscall(SYS_get_mempolicy, &memory_mode, nullptr, 0, nullptr, 0);
    std::printf("policy: %d\nnice: %d\nio: %ld\nmemory: %d\npersonality: %d\nkeyring: %ld\n",
                ::sched_getscheduler(0), ::getpriority(PRIO_PROCESS, 0),
                ::syscall(SYS_ioprio_get, who_process, 0), memory_mode, ::personality(0xffffffff),
                ::syscall(SYS_keyctl, keyctl_get_id, session_keyring, 0));
    return 0;
});

}  // namespace
