// access ACTION:OBJECT...: tries each thing that Landlock can deny, and prints a line for each.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/probe/probe.hpp"

namespace {

using probe::execute;
using Text = const char*;

// Moves DIR/file into DIR/sub.
long move_down(Text path) {
    const int dir = ::open(path, O_PATH);
    return ::renameat(dir, "file", dir, "sub/file");
}

long use_ioctl(Text path) {
    char settings[64];
    const int device = ::open(path, O_RDONLY);
    return device < 0 ? device : ::ioctl(device, TCGETS, settings);
}

// A name that starts with '@' is abstract.
long connect_unix(Text name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    std::strncpy(address.sun_path, name, sizeof address.sun_path - 1);
    const auto size = static_cast<socklen_t>(sizeof address.sun_family + std::strlen(name));
    if (name[0] == '@') address.sun_path[0] = '\0';
    return ::connect(::socket(AF_UNIX, SOCK_STREAM, 0), reinterpret_cast<sockaddr*>(&address),
                     size);
}

// Calls `use` with a new socket and the loopback address of `port`.
template <class Use>
long on_port(Text port, int type, int protocol, const Use& use) {
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(static_cast<std::uint16_t>(probe::number(port))),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int socket = ::socket(AF_INET, type, protocol);
    if (socket < 0) return socket;
    return use(socket, reinterpret_cast<const sockaddr*>(&address), socklen_t{sizeof address});
}

template <int Flags>
long send_byte(int socket, const sockaddr* address, socklen_t size) {
    return ::sendto(socket, "x", 1, Flags, address, size);
}

long set_up_ring(Text) {
    char parameters[120] = {};
    return ::syscall(SYS_io_uring_setup, 1, parameters);
}

#ifdef __x86_64__
// A system call as a 32-bit program makes it.
long call_32(int number, int first, int second, int third) {
    int result = 0;
    asm volatile("int $0x80"
                 : "=a"(result)
                 : "a"(number), "b"(first), "c"(second), "d"(third)
                 : "memory", "r8", "r9", "r10", "r11");
    errno = -result;
    return result;
}
#endif

struct Action {
    Text name;
    long (*run)(Text object);
};

constexpr Action actions[] = {
    {"execute", execute},
    {"write_file", [](Text path) -> long { return ::open(path, O_WRONLY); }},
    {"read_file", [](Text path) -> long { return ::open(path, O_RDONLY); }},
    {"read_dir", [](Text path) -> long { return ::open(path, O_RDONLY | O_DIRECTORY); }},
    {"remove_dir", [](Text path) -> long { return ::rmdir(path); }},
    {"remove_file", [](Text path) -> long { return ::unlink(path); }},
    {"make_char", [](Text path) -> long { return ::mknod(path, S_IFCHR, makedev(1, 3)); }},
    {"make_dir", [](Text path) -> long { return ::mkdir(path, 0755); }},
    {"make_reg", [](Text path) -> long { return ::mknod(path, S_IFREG | 0644, 0); }},
    {"make_sock", [](Text path) -> long { return ::mknod(path, S_IFSOCK, 0); }},
    {"make_fifo", [](Text path) -> long { return ::mkfifo(path, 0644); }},
    {"make_block", [](Text path) -> long { return ::mknod(path, S_IFBLK, makedev(4000, 0)); }},
    {"make_sym", [](Text path) -> long { return ::symlink("target", path); }},
    {"refer", move_down},
    {"truncate", [](Text path) -> long { return ::truncate(path, 0); }},
    {"ioctl_dev", use_ioctl},
    {"resolve_unix", connect_unix},
    {"signal", [](Text pid) -> long { return ::kill(static_cast<pid_t>(probe::number(pid)), 0); }},
    {"connect", [](Text port) { return on_port(port, SOCK_STREAM, 0, ::connect); }},
    {"bind", [](Text port) { return on_port(port, SOCK_STREAM, 0, ::bind); }},
    {"udp", [](Text port) { return on_port(port, SOCK_DGRAM, 0, send_byte<0>); }},
    {"udp-bind", [](Text port) { return on_port(port, SOCK_DGRAM, 0, ::bind); }},
    {"mptcp", [](Text port) { return on_port(port, SOCK_STREAM, IPPROTO_MPTCP, ::connect); }},
    {"fast_open", [](Text port) { return on_port(port, SOCK_STREAM, 0, send_byte<MSG_FASTOPEN>); }},
    {"io_uring", set_up_ring},
    {"wide_mptcp",
     [](Text) { return ::syscall(SYS_socket, AF_INET | 1L << 32, SOCK_STREAM, IPPROTO_MPTCP); }},
#ifdef __x86_64__
    {"tcp_32", [](Text) { return call_32(359, AF_INET, SOCK_STREAM, 0); }},
    {"mptcp_32", [](Text) { return call_32(359, AF_INET, SOCK_STREAM, IPPROTO_MPTCP); }},
    {"socketcall", [](Text) { return call_32(102, 1, 0, 0); }},
#endif
};

void attempt(char* word) {
    char* object = ::strchrnul(word, ':');
    if (*object != '\0') *object++ = '\0';
    for (const Action& action : actions) {
        if (std::strcmp(action.name, word) != 0) continue;
        probe::report(action.run(object));
        return;
    }
    std::fprintf(stderr, "probe: unknown action '%s'\n", word);
    std::exit(2);
}

// with-listener PROGRAM [ARG...]: runs it under a seccomp filter whose listener stays open.
const probe::Command with_listener_command("with-listener", 1, [](char** args) {
    sock_filter allow_all = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    const sock_fprog filter{1, &allow_all};
    if (::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter) <
        0) {
        return probe::report(-1);
    }
    const pid_t child = ::fork();
    if (child == 0) return probe::report(::execv(args[0], args));
    int status = 0;
    ::waitpid(child, &status, 0);
    return WEXITSTATUS(status);
});

const probe::Command access_command("access", 1, [](char** args) {
    for (; *args != nullptr; ++args) attempt(*args);
    return 0;
});

}  // namespace
