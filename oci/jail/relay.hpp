// Copies TCP connections from listening sockets to ports on the caller's loopback interface.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/sys/fd.hpp"

namespace stockade::oci {

struct Route {
    Fd listener;  // Non-blocking. It may belong to another network namespace.
    std::uint16_t target = 0;
};

// Which end of the connections is in the jail.
enum class JailSide { client, server };

// Runs until `stop` is readable, and then briefly to deliver what the jail has sent.
void relay_connections(std::span<const Route> routes, JailSide side, FdRef stop);

// A non-blocking socket that listens on the loopback address of `family`. Empty if there is none.
Fd listen_on_loopback(int family, std::uint16_t port);

}  // namespace stockade::oci
