// attempt NAME [OPERAND]: one thing that a jail should deny. Prints "ok" or the errno's name.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstring>

#include "tests/probe/probe.hpp"

namespace {

int number(const char* text) {
    return static_cast<int>(probe::number(text));
}

long connect_to(int family, const void* address, size_t size) {
    const int fd = ::socket(family, SOCK_STREAM, 0);
    if (fd < 0) return fd;
    return ::connect(fd, static_cast<const sockaddr*>(address), static_cast<socklen_t>(size));
}

long connect_loopback(const char* port) {
    const sockaddr_in address{
        AF_INET, htons(static_cast<uint16_t>(number(port))), {htonl(INADDR_LOOPBACK)}};
    return connect_to(AF_INET, &address, sizeof address);
}

// A name that starts with '@' is abstract.
long connect_unix(const char* name) {
    sockaddr_un address{AF_UNIX};
    std::strncpy(address.sun_path, name, sizeof address.sun_path - 1);
    const size_t size = offsetof(sockaddr_un, sun_path) + std::strlen(address.sun_path);
    if (name[0] == '@') address.sun_path[0] = '\0';
    return connect_to(AF_UNIX, &address, size);
}

long read_own_memory(const char*) {
    char byte = 0;
    const iovec place{&byte, 1};
    return ::process_vm_readv(::getpid(), &place, 1, &place, 1, 0);
}

long type_into_terminal(const char*) {
    return ::ioctl(STDIN_FILENO, TIOCSTI, "x");
}

long become_root(const char*) {
    return ::setuid(0);
}

long fork_child(const char*) {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    return child;
}

long execute(const char* path) {
    return ::execl(path, path, "attempt", "nothing", nullptr);
}

struct Attempt {
    const char* name;
    long (*run)(const char* operand);
};

constexpr Attempt attempts[] = {
    {"nothing", [](const char*) -> long { return 0; }},
    {"read", [](const char* path) -> long { return ::open(path, O_RDONLY); }},
    {"write", [](const char* path) -> long { return ::open(path, O_WRONLY | O_CREAT, 0644); }},
    {"chmod", [](const char* path) -> long { return ::chmod(path, 0666); }},
    {"mount", [](const char* path) -> long { return ::mount("tmpfs", path, "tmpfs", 0, ""); }},
    {"chroot", [](const char* path) -> long { return ::chroot(path); }},
    {"unshare", [](const char*) -> long { return ::unshare(CLONE_NEWUSER); }},
    {"descriptor", [](const char* fd) -> long { return ::fcntl(number(fd), F_GETFD); }},
    {"signal", [](const char* pid) -> long { return ::kill(number(pid), 0); }},
    {"trace", [](const char* pid) -> long { return ::ptrace(PTRACE_SEIZE, number(pid), 0, 0); }},
    {"shared-memory", [](const char* key) -> long { return ::shmget(number(key), 0, 0); }},
    // Its own thread keyring, which ends with it.
    {"keyring", [](const char*) -> long { return ::syscall(SYS_keyctl, 0, -1, 1); }},
    {"send", [](const char* fd) -> long { return ::send(number(fd), "x", 1, 0); }},
    {"memory", read_own_memory},
    {"tcp", connect_loopback},
    {"unix", connect_unix},
    {"type", type_into_terminal},
    {"setuid", become_root},
    {"fork", fork_child},
    {"execute", execute},
};

const probe::Command attempt_command("attempt", 1, [](char** args) {
    for (const Attempt& attempt : attempts) {
        if (std::strcmp(attempt.name, args[0]) == 0) return probe::report(attempt.run(args[1]));
    }
    return 2;
});

}  // namespace
