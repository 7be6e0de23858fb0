#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <cstring>

#include "tests/probe/probe.hpp"

namespace {

// notify MESSAGE: sd_notify.
const probe::Command notify_command("notify", 1, [](char** args) {
    const char* path = std::getenv("NOTIFY_SOCKET");
    if (path == nullptr) return 1;
    sockaddr_un address{.sun_family = AF_UNIX};
    std::strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    return probe::report(::sendto(::socket(AF_UNIX, SOCK_DGRAM, 0), args[0], std::strlen(args[0]),
                                  0, reinterpret_cast<sockaddr*>(&address), sizeof address));
});

}  // namespace
