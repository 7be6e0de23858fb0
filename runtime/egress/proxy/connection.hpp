#pragma once

#include "runtime/egress/proxy/authority.hpp"
#include "runtime/egress/proxy/local_addresses.hpp"
#include "runtime/egress/proxy/names.hpp"
#include "runtime/egress/proxy/secret_store.hpp"
#include "runtime/egress/proxy/tls.hpp"

namespace stockade::egress {

// What every connection uses.
struct Services {
    const Policies& policies;
    Network& network;
    Resolver& resolver;
    Names& names;
    SecretStore& secrets;
    Authority& authority;
    AuditLog& log;
    LocalAddresses local_addresses;
};

// One TCP connection of the container's, from the decision to its line in the audit log.
class Connection {
public:
    Connection(Services& services, Fd socket, const Endpoint& destination);
    ~Connection();

    // `is_busy` is set while a server is involved; otherwise only the client is waited for.
    Task<> serve(bool& is_busy);

private:
    enum class Protocol { opaque, tls, http };

    Task<> forward_to_server(bool& is_busy);
    Task<bool> inspect();
    Task<std::string> read_claimed_name(Deadline deadline);
    Task<> dial();
    Task<> relay_http();
    Task<> explain();

    bool accepts(std::string_view claimed);
    void apply(Decision decision);
    void reject(std::string problem);
    Stream& client();
    void log(bool open);
    Task<> log_if_still_open();

    Services& services_;
    Endpoint destination_;
    TcpStream client_;
    std::unique_ptr<TcpStream> server_;
    // Only for a secret's host.
    std::unique_ptr<TlsStream> client_tls_;
    std::unique_ptr<TlsStream> server_tls_;

    Event event_;
    AuditLog::Pending last_line_ = services_.log.expect();
    Inspection inspection_ = Inspection::none;
    std::string private_name_;  // What the client claims, if only a private address may get it.
    Protocol protocol_ = Protocol::opaque;
    bool awaits_answer_ = true;  // Nothing of the server's is on its way to the client.
    bool needs_log_ = true;
    Deadline started_;
};

}  // namespace stockade::egress
