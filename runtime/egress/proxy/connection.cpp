#include "runtime/egress/proxy/connection.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/egress/proxy/http_relay.hpp"

namespace stockade::egress {
namespace {

constexpr int next_address_after_ms = 3000;
constexpr int connect_ms = 30'000;

// Closing a socket with unread input resets it, and the client could lose what it was last sent.
Task<> close_without_reset(Stream& stream) {
    co_await stream.finish();
    const Deadline deadline = after_ms(limits::brief_wait_ms);
    for (bool more = true; more; stream.input.clear()) more = co_await stream.read(deadline);
}

std::string asks_for(std::string_view name) {
    return name.empty() ? "the client names no server"
                        : fmt::format("the client asks for '{}'", name);
}

}  // namespace

Connection::Connection(Services& services, Fd socket, const Endpoint& destination)
    : services_(services),
      destination_(destination),
      client_(services.network, std::move(socket)),
      event_{.kind = "tcp", .port = destination.port},
      started_(after_ms(0)) {}

Connection::~Connection() {
    if (needs_log_ && (server_ || !event_.decision.passes())) log(false);
}

Task<> Connection::serve(bool& is_busy) {
    try {
        co_await forward_to_server(is_busy);
        if (needs_log_) log(false);
        is_busy = false;
        if (protocol_ == Protocol::http) co_await close_without_reset(client());
        co_return;
    } catch (const Error& error) {
        if (!needs_log_) co_return;
        if (event_.decision.passes()) event_.error = error.what();
    }
    is_busy = false;
    if (server_) server_->abort();
    co_await explain();
}

// Throws if the decision, with those before it, is a denial.
void Connection::apply(Decision decision) {
    event_.decision.tighten(std::move(decision));
    if (!event_.decision.passes()) throw Error("{}", event_.decision.reason);
}

// For a connection that failed its inspection. Audit mode notes that it would need "tcp:".
void Connection::reject(std::string problem) {
    const bool required = inspection_ == Inspection::require;
    if (!required) event_.kind = "tcp";
    apply({.verdict = required ? Verdict::deny : Verdict::audit, .reason = std::move(problem)});
}

Task<> Connection::forward_to_server(bool& is_busy) {
    const Policies& policies = services_.policies;
    if (const std::string* name = services_.names.name_at(destination_.address)) {
        event_.name = *name;
        event_.decision = policies.judge_name(*name, destination_.port);
        inspection_ = policies.inspection(*name, destination_.port);
    } else {
        event_.address = destination_.address;
        event_.decision = policies.judge_address(
            destination_, services_.local_addresses.contains(destination_.address));
    }
    apply({});
    const bool verified = co_await inspect();
    if (!needs_log_) co_return;

    if (verified && protocol_ == Protocol::tls &&
        services_.secrets.has_secret_for(event_.name, destination_.port)) {
        awaits_answer_ = false;
        client_tls_ =
            std::make_unique<TlsStream>(client_, services_.authority.accept_as(event_.name));
        co_await client_tls_->handshake(started_ + limits::handshake_ms);
        protocol_ = Protocol::http;
        awaits_answer_ = true;
    }
    is_busy = true;
    co_await dial();
    awaits_answer_ = false;
    const Task<> announcing = log_if_still_open();
    if (client_tls_ || (protocol_ == Protocol::http && inspection_ == Inspection::require)) {
        co_await relay_http();
    } else {
        protocol_ = Protocol::opaque;
        co_await join_streams(client_, *server_);
    }
}

// Returns whether the first bytes are TLS or HTTP for the name that was looked up.
Task<bool> Connection::inspect() {
    if (inspection_ == Inspection::none) co_return false;
    const Deadline deadline = started_ + limits::handshake_ms;
    const bool required = inspection_ == Inspection::require;
    const bool spoke =
        co_await client_.readable(required ? deadline : after_ms(limits::brief_wait_ms));
    std::string problem;
    try {
        if (!spoke) throw Error("the client sent nothing; if the server speaks first, use 'tcp:'");
        // Clients open connections that they turn out not to need.
        needs_log_ = false;
        needs_log_ = co_await client_.read(deadline);
        if (!needs_log_) co_return false;
        const std::string claimed = co_await read_claimed_name(deadline);
        if (accepts(claimed)) co_return true;
        problem = asks_for(claimed);
    } catch (const Error& error) {
        if (!needs_log_) co_return false;
        problem = error.what();
    }
    reject(problem);
    co_return false;
}

// Whether an SNI or a Host is the name that was looked up, or short for it. A short name with a dot
// could also be a stranger's, served from the same public address, so it counts only in private.
bool Connection::accepts(std::string_view claimed) {
    const std::string name = canonical_name(claimed).value_or("");
    if (name == event_.name) return true;
    if (std::ranges::count(services_.names.short_names(event_.name), name) == 0) return false;
    if (name.find('.') == std::string::npos) return true;
    private_name_ = name;
    return !event_.address || !event_.address->is_public();
}

// The SNI or the Host. All that is read stays in the client's input.
Task<std::string> Connection::read_claimed_name(Deadline deadline) {
    std::optional<HelloReader> hello;
    HttpReader request(HttpReader::Kind::request);
    if (looks_like_tls(client_.input)) {
        protocol_ = Protocol::tls;
        event_.kind = "tls";
        hello.emplace();
    } else if (looks_like_http(client_.input)) {
        protocol_ = Protocol::http;
        event_.kind = "http";
    } else {
        throw Error("neither TLS nor HTTP/1; other protocols need 'tcp:'");
    }
    std::string unparsed;
    for (size_t seen = 0;;) {
        const std::string_view fresh = std::string_view(client_.input).substr(seen);
        seen = client_.input.size();
        if (hello) {
            if (auto name = hello->feed(fresh)) co_return *name;
        } else {
            request.take(unparsed.append(fresh));
            if (request.has_head()) co_return request_host(request.head());
        }
        const bool more = co_await client_.read(deadline);
        if (!more) throw Error("the client left before it named a server");
    }
}

// Each address is judged and then dialled as it is, so a second answer from DNS changes nothing.
Task<> Connection::dial() {
    std::vector<std::pair<Endpoint, Decision>> candidates;
    if (event_.name.empty()) {
        candidates.emplace_back(destination_, Decision());
    } else {
        const Resolution found = co_await services_.resolver.resolve(event_.name);
        if (found.addresses.empty()) throw Error("resolve: {}", found.failure);
        for (const Address& address : found.addresses) {
            const Endpoint target{address, destination_.port};
            const bool local = services_.local_addresses.contains(address);
            candidates.emplace_back(target, services_.policies.judge_resolved(target, local));
        }
        std::ranges::stable_sort(candidates, {}, [](const auto& c) { return c.second.verdict; });
        while (candidates.size() > 1 && !candidates.back().second.passes()) candidates.pop_back();
    }
    for (size_t i = 0; !server_; ++i) {
        const bool is_last = i + 1 == candidates.size();
        event_.address = candidates[i].first.address;
        apply(candidates[i].second);
        if (!private_name_.empty() && event_.address->is_public()) reject(asks_for(private_name_));
        try {
            server_ =
                co_await TcpStream::connect(services_.network, candidates[i].first,
                                            after_ms(is_last ? connect_ms : next_address_after_ms));
        } catch (const Error&) {
            if (is_last) throw;
        }
    }
    if (client_tls_) {
        server_tls_ =
            std::make_unique<TlsStream>(*server_, services_.authority.connect_to(event_.name));
        co_await server_tls_->handshake(after_ms(limits::handshake_ms));
    }
}

Task<> Connection::relay_http() {
    Stream& server = server_tls_ ? static_cast<Stream&>(*server_tls_) : *server_;
    HttpRelay relay(client(), server, [this](HttpHead& head) {
        const std::string host = request_host(head);
        // A secret goes only to the very name that it was granted for.
        if (client_tls_ ? host != event_.name : !accepts(host)) {
            throw Error("{}", asks_for(host));
        }
        if (client_tls_) services_.secrets.insert(head, event_.name, event_.port, event_.secrets);
    });
    const std::string refusal = co_await relay.run();
    if (refusal.empty()) co_return;
    // What went before was allowed, and has a line of its own.
    log(false);
    needs_log_ = awaits_answer_ = true;
    apply({.verdict = Verdict::deny, .reason = refusal});
}

// Tells the client, in its own protocol, that it was refused or that the server is out of reach.
Task<> Connection::explain() {
    const bool denied = !event_.decision.passes();
    try {
        if (awaits_answer_ && denied && client_.bytes_read() == 0) {
            co_await client_.read(after_ms(limits::brief_wait_ms));
            if (looks_like_tls(client_.input)) protocol_ = Protocol::tls;
            if (looks_like_http(client_.input)) protocol_ = Protocol::http;
        }
        log(false);
        if (awaits_answer_ && protocol_ != Protocol::opaque) {
            const std::string host = event_.name.empty() ? event_.address->literal() : event_.name;
            const std::string message =
                fmt::format("{}:{} {}: {}", host, event_.port,
                            denied ? "is refused by the egress policy" : "cannot be reached",
                            denied ? event_.decision.reason : event_.error);
            std::string answer = tls_alert(denied);
            if (protocol_ == Protocol::http) {
                answer = plain_response(denied ? "403 Forbidden" : "502 Bad Gateway", message);
            }
            co_await client().write(answer);
            co_await close_without_reset(client());
            co_return;
        }
    } catch (const Error&) {
        if (needs_log_) log(false);
    }
    client_.abort();
}

Stream& Connection::client() {
    return client_tls_ ? static_cast<Stream&>(*client_tls_) : client_;
}

void Connection::log(bool open) {
    event_.open = open;
    const bool counts = server_ && event_.decision.passes();
    event_.sent = counts ? server_->bytes_written() : 0;
    event_.received = counts ? server_->bytes_read() : 0;
    event_.duration_ms = after_ms(0) - started_;
    services_.log.write(event_);
    needs_log_ = open;
}

Task<> Connection::log_if_still_open() {
    co_await services_.network.loop.until(after_ms(1000));
    log(true);
}

}  // namespace stockade::egress
