// Finds the server that a client names in its first bytes.
#pragma once

#include "runtime/egress/proxy/stream.hpp"

namespace stockade::egress {

enum class Protocol { unknown, opaque, tls, http };

// Returns the SNI or the Host, which stays in the client's input with all that was read. Anything
// but TLS or HTTP is an Error. `protocol` is set as soon as it is known, also before an error.
// Unless `is_required`, another protocol may follow, so no byte is consumed.
Task<std::string> read_claimed_name(TcpStream& client, const Destination& destination,
                                    bool is_required, Protocol& protocol);

}  // namespace stockade::egress
