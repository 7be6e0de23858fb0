#pragma once

#include <ares.h>

#include <map>
#include <string>
#include <vector>

#include "runtime/egress/launch.hpp"
#include "runtime/egress/proxy/stream.hpp"

namespace stockade::egress {

struct Resolution {
    std::vector<Address> addresses;  // IPv4 first.
    std::string failure;             // Why there are none.
    bool no_such_name = false;       // As opposed to a resolver that does not answer.
};

// Asks the real DNS servers, through c-ares, and keeps their answers for a short time.
class Resolver {
public:
    Resolver(Network& network, const Resolvers& settings);
    Resolver(const Resolver&) = delete;
    Resolver& operator=(const Resolver&) = delete;
    ~Resolver();

    // Only a name without a dot is tried in the search domains: with any other, they could turn
    // an allowed name into somebody else's.
    Task<Resolution> resolve(std::string name);

private:
    struct Lookup;
    struct Socket;

    void start(const std::string& name, Lookup& lookup);
    void watch(int descriptor, bool reading, bool writing);
    void process(int readable, int writable);
    Task<> process_when_ready(Watch& watch, int descriptor, bool writing);
    Task<> check_timeouts();

    Network& network_;
    bool has_servers_;
    ares_channel channel_ = nullptr;
    std::map<std::string, std::shared_ptr<Lookup>> lookups_;
    std::map<int, std::unique_ptr<Socket>> sockets_;
    size_t queries_ = 0;
    Task<> clock_;
};

}  // namespace stockade::egress
