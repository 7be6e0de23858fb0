#include "runtime/egress/proxy/flow.hpp"

#include "runtime/egress/limits.hpp"
#include "runtime/egress/proxy/tls_hello.hpp"
#include "runtime/egress/wire/http_response.hpp"

namespace stockade::egress {
namespace {

constexpr int forbidden = 403;

}  // namespace

Flow::Flow(Services& services, TcpStream& client, Destination destination, Entrance entrance,
           int family)
    : services_(services),
      client_(client),
      destination_(std::move(destination)),
      entrance_(entrance),
      family_(family),
      judge_(services, destination_),
      event_{.kind = "tcp", .name = destination_.name, .port = destination_.port},
      pending_line_(services.log.expect()),
      started_(after_ms(0)),
      upstream_(services) {
    if (destination_.name.empty()) event_.address = destination_.address;
    if (entrance != Entrance::redirected) protocol_ = Protocol::http;
    if (entrance != Entrance::redirected && entrance != Entrance::tunnel) event_.kind = "http";
}

Task<bool> Flow::serve() {
    try {
        const bool has_other_request = co_await forward();
        log(false);
        co_return has_other_request;
    } catch (const std::exception& error) {
        if (event_.decision.passes()) event_.error = error.what();
    }
    is_busy_ = false;
    upstream_.abort();
    co_await explain();
    co_return false;
}

Task<bool> Flow::forward() {
    event_.decision = judge_.destination();
    apply({});
    const auto& [name, address, port] = destination_;
    if (entrance_ == Entrance::http_url || entrance_ == Entrance::https_url) {
        if (entrance_ == Entrance::https_url && name.empty()) {
            throw Error("an https URL needs a host name; use CONNECT");
        }
        co_return co_await relay_http();
    }
    const Policies& policies = services_.policies();
    if (!name.empty() && judge_.inspection() != Inspection::none) {
        co_await confirm_tunnel();
        const bool is_used = co_await inspect();
        if (!is_used) co_return false;
    }
    const bool is_judged = policies.judges_requests(name, port);
    if (is_verified_ && protocol_ == Protocol::tls &&
        (is_judged || services_.secrets.has_secret_for(name, port))) {
        co_await decrypt();
        co_return co_await relay_http();
    }
    if (is_verified_ && protocol_ == Protocol::http &&
        (is_judged || judge_.inspection() == Inspection::require ||
         services_.goes_through_company_proxy(destination_))) {
        co_return co_await relay_http();
    }
    mode_ = Mode::spliced;
    co_await dial(false);
    co_await confirm_tunnel();
    awaits_answer_ = false;
    co_await join_streams(client_, upstream_.stream());
    co_return false;
}

// Answers a CONNECT, once. From then on it is as if the client had dialled the destination.
Task<> Flow::confirm_tunnel() {
    if (entrance_ != Entrance::tunnel || std::exchange(is_confirmed_, true)) co_return;
    protocol_ = Protocol::unknown;
    co_await client_.write("HTTP/1.1 200 Connection established\r\n\r\n");
}

// Checks that the first bytes are TLS or HTTP for the name that was looked up. False if the
// connection was never used.
Task<bool> Flow::inspect() {
    const auto is_required = [&] { return judge_.inspection() == Inspection::require; };
    if (client_.input.empty()) {
        // Clients open connections ahead of their use, and may turn out not to need them. But on
        // other ports than the web's, a silent client may be waiting for the server's greeting.
        const bool is_web = destination_.port == 80 || destination_.port == 443;
        const bool is_patient = is_web || is_required();
        const bool spoke = co_await read_until(
            client_, after_ms(is_patient ? limits::first_byte_ms : limits::brief_wait_ms));
        const bool has_waited =
            after_ms(0) - started_ >= (is_patient ? limits::handshake_ms : limits::brief_wait_ms);
        if (!spoke && (is_web || !has_waited || client_.is_aborted())) {
            pending_line_.reset();
            co_return false;
        }
    }
    std::string problem;
    try {
        const std::string claimed =
            co_await read_claimed_name(client_, destination_, is_required(), protocol_);
        is_verified_ = judge_.accepts(claimed, event_.address);
        problem = describe_claim(claimed);
    } catch (const Error& error) {
        problem = error.what();
    }
    client_.set_deadline(never);
    if (protocol_ == Protocol::tls) event_.kind = "tls";
    if (protocol_ == Protocol::http) event_.kind = "http";
    if (is_verified_) co_return true;
    // Audit mode notes that the connection would need "tcp:".
    if (!is_required()) event_.kind = "tcp";
    apply(judge_.failed_inspection(problem));
    co_return true;
}

Task<> Flow::decrypt() {
    mode_ = Mode::relayed;
    auto session = services_.authority.accept_as(destination_.name);
    awaits_answer_ = false;
    client_tls_ = std::make_unique<TlsStream>(client_, std::move(session));
    client_.set_deadline(after_ms(limits::handshake_ms));
    co_await client_tls_->handshake();
    // We have nothing to send, and under Nagle's algorithm the request waits for this for 40 ms.
    client_.acknowledge_now();
    protocol_ = Protocol::http;
    awaits_answer_ = true;
}

Task<> Flow::dial(bool avoids_tunnel) {
    is_busy_ = true;
    const Upstream::Options options{
        .first_family = family_,
        .uses_tls = client_tls_ || entrance_ == Entrance::https_url,
        .avoids_tunnel = avoids_tunnel,
        .judge = [this](const Endpoint& target) { return judge_.resolved(target); }};
    std::exception_ptr failure;
    try {
        is_connected_ = co_await upstream_.connect(destination_, options);
    } catch (const Error&) {
        failure = std::current_exception();
    }
    if (upstream_.is_proxied()) event_.via = services_.launch.company_proxy->server.text();
    if (const auto address = upstream_.address()) {
        event_.address = address;
        // Judged once more, since the policy may have changed meanwhile.
        apply(judge_.resolved({*address, destination_.port}));
    }
    if (failure) std::rethrow_exception(failure);
    if (!is_connected_) throw Error("the policy changed while the server was dialled");
}

// The server is dialled only once there is a request that may go to it.
Task<bool> Flow::relay_http() {
    mode_ = Mode::relayed;
    const bool is_encrypted = client_tls_ || entrance_ == Entrance::https_url;
    event_.by_request = services_.policies().judges_requests(destination_.name, destination_.port);
    // A secret goes only to the very name that it was granted for.
    filter_.emplace(services_, destination_, entrance_, is_encrypted, event_,
                    [this, is_encrypted](std::string_view host) {
                        return is_encrypted ? host == destination_.name
                                            : judge_.accepts(host, event_.address);
                    });
    HttpRelay relay(client(), *filter_, services_.network.executor);
    if (client().input.empty()) client_.set_deadline(after_ms(limits::first_byte_ms));
    awaits_answer_ = false;
    const bool is_used = co_await await_first_byte(client());
    client_.set_deadline(never);
    if (!is_used) co_return false;
    awaits_answer_ = true;
    const bool is_admitted = co_await relay.admit_request();
    if (is_admitted) {
        co_await dial(entrance_ != Entrance::tunnel && !relay.request_may_upgrade());
        try {
            co_await relay.run(upstream_);
        } catch (const Error&) {
            awaits_answer_ = relay.owes_response();
            throw;
        }
    }
    const auto& refusal = filter_->refusal();
    if (!refusal) co_return relay.has_request_for_another();
    // What went before was allowed, and has a line of its own.
    if (is_admitted) log(false);
    pending_line_ = services_.log.expect();
    const auto address = event_.address;
    event_ = *refusal;
    event_.address = address;
    if (!event_.method.empty()) event_.status = forbidden;
    throw Error("{}", event_.decision.reason);
}

// Tells the client, in its own protocol, that it was refused or that the server is out of reach.
Task<> Flow::explain() {
    const bool denied = !event_.decision.passes();
    if (awaits_answer_ && denied && protocol_ == Protocol::unknown && client_.input.empty()) {
        co_await read_until(client_, after_ms(limits::brief_wait_ms));
        if (looks_like_tls(client_.input)) protocol_ = Protocol::tls;
        if (looks_like_http(client_.input)) protocol_ = Protocol::http;
    }
    log(false);
    if (!awaits_answer_ || (protocol_ != Protocol::tls && protocol_ != Protocol::http)) {
        client_.abort();
        co_return;
    }
    std::string answer = tls_alert(denied);
    if (protocol_ == Protocol::http) {
        answer = plain_response(
            denied ? "403 Forbidden" : "502 Bad Gateway",
            fmt::format("{} {}: {}", destination_.text(),
                        denied ? "is refused by the egress policy" : "cannot be reached",
                        denied ? event_.decision.reason : event_.error));
    }
    co_await answer_and_close(client(), std::move(answer));
}

Decision Flow::judge_again() {
    const auto& [name, address, port] = destination_;
    Decision decision = judge_.destination();
    if (is_connected_ && upstream_.address()) {
        decision.tighten(judge_.resolved({*upstream_.address(), port}));
    }
    if (mode_ == Mode::spliced && !name.empty()) {
        // Of spliced HTTP, only the first request was seen.
        if (!is_verified_ || protocol_ == Protocol::http ||
            services_.policies().judges_requests(name, port)) {
            decision.tighten(judge_.failed_inspection("the connection must now be inspected"));
        }
    }
    if (filter_) decision.tighten(filter_->recheck());
    for (const std::string& secret : event_.secrets) {
        if (services_.secrets.is_live(secret)) continue;
        decision.tighten(denial(fmt::format("the secret '{}' was revoked", secret)));
    }
    return decision;
}

void Flow::recheck() {
    if (!pending_line_ || !event_.decision.passes()) return;
    Decision decision = judge_again();
    if (decision.passes()) return;
    if (is_connected_) log(false);
    pending_line_ = services_.log.expect();
    decision.reason = "the policy has changed: " + decision.reason;
    event_.decision = std::move(decision);
    end();
}

void Flow::end() {
    if (is_busy_ && !is_connected_ && event_.decision.passes()) {
        event_.error = "the connection ended before the server had answered";
    }
    if (is_busy_ || !event_.decision.passes()) log(false);
    if (filter_) filter_->note_status(0);
    pending_line_.reset();
    upstream_.abort();
    client_.abort();
}

void Flow::tick() {
    if (!is_connected_) return;
    upstream_.socket()->release_idle_buffers();
    if (!event_.open && after_ms(0) - started_ >= 1000) log(true);
}

// Throws if the decision, with those before it, is a denial.
void Flow::apply(Decision decision) {
    event_.decision.tighten(std::move(decision));
    if (!event_.decision.passes()) throw Error("{}", event_.decision.reason);
}

Stream& Flow::client() {
    return client_tls_ ? static_cast<Stream&>(*client_tls_) : client_;
}

void Flow::log(bool open) {
    if (!pending_line_) return;
    event_.open = open;
    const TcpStream* server = event_.decision.passes() ? upstream_.socket() : nullptr;
    event_.sent = server != nullptr ? server->bytes_written() : 0;
    event_.received = server != nullptr ? server->bytes_read() : 0;
    event_.duration_ms = after_ms(0) - started_;
    services_.log.write(event_);
    if (!open) pending_line_.reset();
}

}  // namespace stockade::egress
