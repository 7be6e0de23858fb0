#include "runtime/egress/proxy/resolver.hpp"

#include <arpa/nameser.h>

#include <algorithm>

#include "runtime/egress/limits.hpp"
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
constexpr int tick_ms = 100;
// A burst of more would overflow a server's socket. Those that take longer than a tick do not
// count, so that names which get no answer cannot stop the others.
constexpr size_t max_recently_started = 64;

void check_ares(int status) {
    if (status != ARES_SUCCESS) throw Error("set up the resolver: {}", ::ares_strerror(status));
}

int mark_socket(ares_socket_t socket, int /*type*/, void* network) {
    const std::uint32_t mark = static_cast<Network*>(network)->mark;
    return mark == 0 ? 0 : ::setsockopt(socket, SOL_SOCKET, SO_MARK, &mark, sizeof mark);
}

}  // namespace

struct Resolver::Entry : Lookup {
    template <class Record, auto parse, auto address>
    static void receive(void* self, int status, int, unsigned char* reply, int size) {
        auto& entry = *static_cast<Entry*>(self);
        Record records[max_addresses];
        int count = max_addresses;
        if (status == ARES_SUCCESS) status = parse(reply, size, nullptr, records, &count);
        for (int i = 0; status == ARES_SUCCESS && i < count; ++i) {
            const auto& raw = records[i].*address;
            entry.addresses.push_back(
                Address::from_bytes({reinterpret_cast<const char*>(&raw), sizeof raw}));
            entry.seconds_to_live = std::min(entry.seconds_to_live, records[i].ttl);
            entry.first_address_at = std::min(entry.first_address_at, after_ms(0));
        }
        entry.end_query(status);
    }

    void end_query(int status) {
        if (status != ARES_SUCCESS && status != ARES_ENOTFOUND && status != ARES_ENODATA) {
            failure = text::lower(::ares_strerror(status));
        }
        for (const auto& waiter : waiters) {
            if (const auto wake = waiter.lock()) wake->cancel();
        }
        if (--unanswered > 0) return;
        waiters = {};
        if (addresses.empty() || !failure.empty()) seconds_to_live = 0;
        expires = after_ms(1000L * std::max(seconds_to_live, min_seconds_to_live));
        --resolver->incomplete_;
        if (resolver->recently_started_ > 0) --resolver->recently_started_;
    }

    Resolver* resolver = nullptr;
    std::string name;
    int seconds_to_live = max_seconds_to_live;
    Deadline expires = never;
    std::vector<std::weak_ptr<Timer>> waiters;
};

struct Resolver::Socket {
    Descriptor descriptor;
    bool wants_to_write = false;
    bool awaits_reading = false;
    bool awaits_writing = false;
};

Resolver::Resolver(Network& network, const std::vector<Endpoint>& servers,
                   const std::vector<std::string>& search)
    : network_(network), has_servers_(!servers.empty()) {
    std::vector<char*> domains = text::c_strings(search);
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
    options.domains = domains.data();
    options.ndomains = static_cast<int>(search.size());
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
    std::vector<std::string> written;
    written.reserve(servers.size());
    for (const Endpoint& server : servers) written.push_back(server.text());
    if (has_servers_) {
        check_ares(::ares_set_servers_ports_csv(channel_, text::join(written, ",").c_str()));
    }
    ::ares_set_socket_configure_callback(channel_, mark_socket, &network_);
}

Resolver::~Resolver() {
    ::ares_destroy(channel_);
}

std::shared_ptr<Lookup> Resolver::look_up(const std::string& name,
                                          const std::shared_ptr<Timer>& wake) {
    const auto failed = [](const char* why) {
        return std::make_shared<Lookup>(Lookup{.failure = why, .unanswered = 0});
    };
    if (!has_servers_) return failed("no DNS server is known; set egress.resolvers");
    if (incomplete_ >= limits::pending_lookups && !entries_.contains(name)) {
        return failed("too many lookups are under way");
    }
    if (entries_.size() - incomplete_ >= max_kept) {
        std::erase_if(entries_, [](const auto& each) { return each.second->is_complete(); });
    }
    std::shared_ptr<Entry>& kept = entries_[name];
    if (!kept || kept->expires < after_ms(0)) {
        const auto last_connected = kept ? kept->last_connected : std::nullopt;
        kept = std::make_shared<Entry>(Entry{{.last_connected = last_connected}, this, name});
        ++incomplete_;
        queued_.push_back(kept);
        start_queued();
        if (!std::exchange(is_ticking_, true)) spawn(network_.executor, tick_while_busy());
    }
    if (!kept->is_complete()) kept->waiters.push_back(wake);
    return kept;
}

void Resolver::start_queued() {
    while (!queued_.empty() && recently_started_ < max_recently_started) {
        Entry& entry = *queued_.front();
        queued_.pop_front();
        ++recently_started_;
        const char* name = entry.name.c_str();
        const auto ask = entry.name.find('.') == std::string::npos ? ::ares_search : ::ares_query;
        ask(channel_, name, ns_c_in, ns_t_aaaa,
            Entry::receive<ares_addr6ttl, ::ares_parse_aaaa_reply, &ares_addr6ttl::ip6addr>,
            &entry);
        ask(channel_, name, ns_c_in, ns_t_a,
            Entry::receive<ares_addrttl, ::ares_parse_a_reply, &ares_addrttl::ipaddr>, &entry);
    }
}

void Resolver::watch(int descriptor, bool reading, bool writing) {
    std::shared_ptr<Socket>& socket = sockets_[descriptor];
    if (!reading && !writing) {
        if (socket) socket->descriptor.release();  // c-ares closes it.
        sockets_.erase(descriptor);
        return;
    }
    if (!socket) socket = std::make_shared<Socket>(Socket{{network_.executor, descriptor}});
    socket->wants_to_write = writing;
    await_events(socket);
}

void Resolver::await_events(const std::shared_ptr<Socket>& socket) {
    const auto handler = [this, socket](bool writing) {
        return [this, socket, writing] {
            (writing ? socket->awaits_writing : socket->awaits_reading) = false;
            if (!socket->descriptor.is_open()) return;
            const int ready = socket->descriptor.native_handle();
            process(writing ? ARES_SOCKET_BAD : ready, writing ? ready : ARES_SOCKET_BAD);
            if (socket->descriptor.is_open()) await_events(socket);
        };
    };
    if (!std::exchange(socket->awaits_reading, true)) {
        call_when_readable(socket->descriptor, handler(false));
    }
    if (socket->wants_to_write && !std::exchange(socket->awaits_writing, true)) {
        call_when_writable(socket->descriptor, handler(true));
    }
}

void Resolver::process(int readable, int writable) {
    ::ares_process_fd(channel_, readable, writable);
    start_queued();
}

// c-ares finds its timeouts only when it is called.
Task<> Resolver::tick_while_busy() {
    Timer timer(network_.executor);
    while (incomplete_ > 0) {
        co_await wait(timer, after_ms(tick_ms));
        recently_started_ = 0;
        process(ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
    is_ticking_ = false;
}

}  // namespace stockade::egress
