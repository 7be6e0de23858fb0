// The container's DNS: allowed names get synthetic addresses, and no other name leaves.
#pragma once

#include "runtime/egress/proxy/services.hpp"
#include "runtime/egress/wire/dns_message.hpp"

namespace stockade::egress {

class DnsService {
public:
    DnsService(Services& services, bool has_ipv6) : services_(services), has_ipv6_(has_ipv6) {}

    Task<> serve_datagrams(Fd socket);
    Task<> serve_stream(TcpStream& stream);

private:
    struct Peer {
        sockaddr_storage address{};
        socklen_t size = sizeof address;
    };

    Task<> answer_datagram(FdRef socket, std::string query, Peer peer);
    // The reply to a DNS message; empty if it must get none.
    Task<std::string> answer(std::string message);
    Task<DnsStatus> status_of(std::string name);
    Task<DnsStatus> check_existence(std::string name);
    void log_denial(const std::string& name, const Decision& decision);

    Services& services_;
    bool has_ipv6_;
    size_t pending_ = 0;
};

}  // namespace stockade::egress
