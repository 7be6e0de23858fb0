#include "runtime/egress/proxy/resolver.hpp"

#include <arpa/nameser.h>

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

// Later releases of c-ares deprecate these calls in favour of some that Debian 12's lacks.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace stockade::egress {
namespace {

constexpr int max_addresses = 8;  // Of each family.
constexpr int min_seconds_to_live = 1;
constexpr int max_seconds_to_live = 60;
constexpr size_t max_kept = 4096;
constexpr int query_timeout_ms = 2000;
constexpr int timeout_check_ms = 250;

void check_ares(int status) {
    if (status != ARES_SUCCESS) throw Error("set up the resolver: {}", ::ares_strerror(status));
}

int mark_socket(ares_socket_t socket, int /*type*/, void* network) {
    const std::uint32_t mark = static_cast<Network*>(network)->mark;
    return mark == 0 ? 0 : ::setsockopt(socket, SOL_SOCKET, SO_MARK, &mark, sizeof mark);
}

}  // namespace

struct Resolver::Lookup {
    template <class Record, auto parse, auto address>
    static void receive(void* self, int status, int, unsigned char* reply, int size) {
        auto& lookup = *static_cast<Lookup*>(self);
        Record records[max_addresses];
        int count = max_addresses;
        if (status == ARES_SUCCESS) status = parse(reply, size, nullptr, records, &count);
        for (int i = 0; status == ARES_SUCCESS && i < count; ++i) {
            const auto& raw = records[i].*address;
            lookup.result.addresses.push_back(
                Address::from_bytes({reinterpret_cast<const char*>(&raw), sizeof raw}));
            lookup.seconds_to_live = std::min(lookup.seconds_to_live, records[i].ttl);
        }
        lookup.end_query(status);
    }

    void end_query(int status) {
        if (status != ARES_SUCCESS && status != ARES_ENOTFOUND && status != ARES_ENODATA) {
            result.failure = text::lower(::ares_strerror(status));
        }
        --*all_queries;
        if (--queries > 0) return;
        if (result.addresses.empty() || !result.failure.empty()) seconds_to_live = 0;
        result.no_such_name = result.addresses.empty() && result.failure.empty();
        if (result.no_such_name) result.failure = "no such host";
        std::ranges::stable_partition(result.addresses, &Address::is_v4);
        expires = after_ms(1000L * std::max(seconds_to_live, min_seconds_to_live));
        for (const auto& wake : std::exchange(waiters, {})) wake();
    }

    Resolution result;
    int queries = 2;
    size_t* all_queries = nullptr;
    int seconds_to_live = max_seconds_to_live;
    Deadline expires = never;
    std::vector<Wait::Trigger> waiters;
};

struct Resolver::Socket {
    Socket(Loop& loop, int descriptor) : watch(loop, FdRef(descriptor)) {}

    Watch watch;
    bool wants_to_write = false;
    Task<> reading;
    Task<> writing;
};

Resolver::Resolver(Network& network, const Resolvers& settings)
    : network_(network), has_servers_(!settings.servers.empty()) {
    std::vector<char*> search = text::c_strings(settings.search);
    in_addr placeholder{};
    char dns_only[] = "b";
    // With all of these given, c-ares takes nothing from the host's files.
    ares_options options{};
    options.flags = ARES_FLAG_NOALIASES;
    options.timeout = query_timeout_ms;
    options.tries = 2;
    options.ndots = 1;
    options.servers = &placeholder;
    options.nservers = 1;
    options.domains = search.data();
    options.ndomains = static_cast<int>(settings.search.size());
    options.lookups = dns_only;
    options.sock_state_cb = [](void* self, ares_socket_t socket, int reading, int writing) {
        static_cast<Resolver*>(self)->watch(socket, reading != 0, writing != 0);
    };
    options.sock_state_cb_data = this;
    check_ares(::ares_init_options(&channel_, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                       ARES_OPT_NDOTS | ARES_OPT_SERVERS | ARES_OPT_DOMAINS |
                                       ARES_OPT_LOOKUPS | ARES_OPT_SORTLIST | ARES_OPT_NOROTATE |
                                       ARES_OPT_SOCK_STATE_CB));
    std::vector<std::string> servers;
    servers.reserve(settings.servers.size());
    for (const Endpoint& server : settings.servers) servers.push_back(server.text());
    if (has_servers_) {
        check_ares(::ares_set_servers_ports_csv(channel_, text::join(servers, ",").c_str()));
    }
    ::ares_set_socket_configure_callback(channel_, mark_socket, &network_);
}

Resolver::~Resolver() {
    ::ares_destroy(channel_);
}

Task<Resolution> Resolver::resolve(std::string name) {
    if (!has_servers_) {
        co_return Resolution{.failure = "no DNS server is known; set egress.resolvers"};
    }
    const Deadline now = after_ms(0);
    if (lookups_.size() >= max_kept) {
        std::erase_if(lookups_, [](const auto& entry) { return entry.second->queries == 0; });
    }
    std::shared_ptr<Lookup>& kept = lookups_[name];
    if (!kept || kept->expires < now) {
        kept = std::make_shared<Lookup>();
        start(name, *kept);
    }
    const std::shared_ptr<Lookup> lookup = kept;
    if (lookup->queries > 0) {
        const Wait answered = network_.loop.until(never);
        lookup->waiters.push_back(answered.trigger());
        co_await answered;
    }
    co_return lookup->result;
}

void Resolver::start(const std::string& name, Lookup& lookup) {
    const bool was_idle = queries_ == 0;
    lookup.all_queries = &queries_;
    queries_ += lookup.queries;
    const auto ask = name.find('.') == std::string::npos ? ::ares_search : ::ares_query;
    ask(channel_, name.c_str(), ns_c_in, ns_t_a,
        Lookup::receive<ares_addrttl, ::ares_parse_a_reply, &ares_addrttl::ipaddr>, &lookup);
    ask(channel_, name.c_str(), ns_c_in, ns_t_aaaa,
        Lookup::receive<ares_addr6ttl, ::ares_parse_aaaa_reply, &ares_addr6ttl::ip6addr>, &lookup);
    if (was_idle) clock_ = check_timeouts();
}

void Resolver::watch(int descriptor, bool reading, bool writing) {
    if (!reading && !writing) {
        sockets_.erase(descriptor);
        return;
    }
    std::unique_ptr<Socket>& socket = sockets_[descriptor];
    if (!socket) socket = std::make_unique<Socket>(network_.loop, descriptor);
    socket->wants_to_write = writing;
    socket->reading = process_when_ready(socket->watch, descriptor, false);
    socket->writing = writing ? process_when_ready(socket->watch, descriptor, true) : Task<>();
}

// c-ares may close the socket, and so destroy this task, which therefore does not call it itself.
Task<> Resolver::process_when_ready(Watch& watch, int descriptor, bool writing) {
    const Wait ready = writing ? watch.writable() : watch.readable();
    co_await ready;
    network_.loop.post([this, descriptor, writing] {
        process(writing ? ARES_SOCKET_BAD : descriptor, writing ? descriptor : ARES_SOCKET_BAD);
    });
}

void Resolver::process(int readable, int writable) {
    ::ares_process_fd(channel_, readable, writable);
    const auto open = sockets_.find(std::max(readable, writable));
    if (open != sockets_.end()) watch(open->first, true, open->second->wants_to_write);
}

Task<> Resolver::check_timeouts() {
    while (queries_ > 0) {
        co_await network_.loop.until(after_ms(timeout_check_ms));
        process(ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
}

}  // namespace stockade::egress
