// The proxy's caps. docs/egress.md states them.
#pragma once

#include <cstddef>

namespace stockade::egress::limits {

inline constexpr size_t connections = 4096;
inline constexpr size_t names = 65'536;
inline constexpr size_t header_bytes = size_t{64} << 10;   // An HTTP header or a TLS hello.
inline constexpr size_t memory_bytes = size_t{512} << 20;  // With its sockets' buffers.
// See proxy/socket_buffers.hpp. A connection has two sockets.
inline constexpr size_t large_buffer_bytes = size_t{48} << 20;
inline constexpr size_t medium_buffer_sockets = 512;
inline constexpr size_t pending_lookups = 8192;
// How long a client may keep a connection before it uses it, as connection pools do.
inline constexpr int first_byte_ms = 120'000;
inline constexpr int connect_ms = 30'000;
inline constexpr int handshake_ms = 10'000;
// How long to wait for bytes that only improve a log line or an error message.
inline constexpr int brief_wait_ms = 1000;
inline constexpr int denials_per_second = 100;

}  // namespace stockade::egress::limits
