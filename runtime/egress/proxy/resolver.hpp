#pragma once

#include <ares.h>

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "runtime/egress/launch.hpp"
#include "runtime/egress/proxy/stream.hpp"

namespace stockade::egress {

// The A and AAAA queries for one name. Their answers are added as they come.
struct Lookup {
    bool is_complete() const { return unanswered == 0; }
    // As opposed to a server that does not answer.
    bool found_no_such_name() const {
        return is_complete() && addresses.empty() && failure.empty();
    }

    std::vector<Address> addresses;
    std::string failure;
    int unanswered = 2;
    Deadline first_address_at = never;
    std::optional<Address> last_connected;  // It outlasts the answers, and is dialled first.
};

// Asks real DNS servers, through c-ares, and keeps their answers for a short time.
class Resolver {
public:
    Resolver(Network& network, const std::vector<Endpoint>& servers,
             const std::vector<std::string>& search);
    Resolver(const Resolver&) = delete;
    Resolver& operator=(const Resolver&) = delete;
    ~Resolver();

    // Cancels `wake` at each answer. Only a name without a dot is tried in the search domains:
    // with any other, they could turn an allowed name into somebody else's.
    std::shared_ptr<Lookup> look_up(const std::string& name, const std::shared_ptr<Timer>& wake);

private:
    struct Entry;
    struct Socket;

    void start_queued();
    void watch(int descriptor, bool reading, bool writing);
    void await_events(const std::shared_ptr<Socket>& socket);
    void process(int readable, int writable);
    Task<> tick_while_busy();

    Network& network_;
    bool has_servers_;
    ares_channel channel_ = nullptr;
    std::map<std::string, std::shared_ptr<Entry>> entries_;
    std::deque<std::shared_ptr<Entry>> queued_;
    std::map<int, std::shared_ptr<Socket>> sockets_;
    size_t incomplete_ = 0;
    size_t recently_started_ = 0;
    bool is_ticking_ = false;
};

}  // namespace stockade::egress
