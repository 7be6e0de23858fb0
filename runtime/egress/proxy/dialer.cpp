#include "runtime/egress/proxy/dialer.hpp"

#include <algorithm>

#include "runtime/egress/limits.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::egress {
namespace {

// The values that RFC 8305 recommends.
constexpr int resolution_delay_ms = 50;
constexpr int attempt_delay_ms = 250;
// Long enough for a query that was lost to be sent again.
constexpr int late_answer_ms = 2500;

// These say only that we have no route for one family of addresses.
bool is_about_our_routes(int failure) {
    return failure == ENETUNREACH || failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT;
}

}  // namespace

Dialer::Dialer(Services& services)
    : services_(services), wake_(std::make_shared<Timer>(services.network.executor)) {}

void Dialer::cancel() {
    cancelled_ = true;
    wake_->cancel();
}

Task<> Dialer::pause(Deadline deadline) {
    if (!cancelled_) co_await wait(*wake_, deadline);
    if (cancelled_) throw SysError(ECONNABORTED, "connect");
}

// Ends when there is an address to start with, or there will be none.
Task<std::shared_ptr<Lookup>> Dialer::look_up(std::string name) {
    // Another container could take the name of the company's proxy, and be sent the credentials.
    const bool gets_credentials = !services_.proxy_authorization.empty() &&
                                  name == services_.launch.company_proxy->server.name;
    if (services_.docker_resolver && !gets_credentials) {
        const auto answer = services_.docker_resolver->look_up(name, wake_);
        while (!answer->is_complete()) co_await pause(never);
        // Docker forwards a name that is not a container's, and so gets a synthetic address from
        // us. A public address is ignored too: without Docker, the container itself could have
        // answered.
        auto containers = std::make_shared<Lookup>(*answer);
        std::erase_if(containers->addresses, [](const Address& each) {
            return each.is_public() || synthetic_number(each).has_value();
        });
        if (!containers->addresses.empty()) co_return containers;
    }
    const auto lookup = services_.resolver.look_up(name, wake_);
    while (!lookup->is_complete()) {
        const Deadline enough =
            lookup->addresses.empty() ? never : lookup->first_address_at + resolution_delay_ms;
        if (after_ms(0) >= enough) break;
        co_await pause(enough);
    }
    co_return lookup;
}

Task<std::unique_ptr<TcpStream>> Dialer::dial(Destination destination, int first_family,
                                              Judge judge) {
    if (cancelled_) throw SysError(ECONNABORTED, "connect");
    const Undo close_attempts([&] { attempts_ = std::vector<Attempt>(); });
    next_family_ = first_family;
    std::shared_ptr<Lookup> lookup;
    if (destination.name.empty()) {
        lookup = std::make_shared<Lookup>(Lookup{{destination.address}, {}, 0});
    } else {
        lookup = co_await look_up(destination.name);
    }
    for (const Deadline deadline = after_ms(limits::connect_ms); after_ms(0) < deadline;) {
        while (attempts_.size() < lookup->addresses.size()) {
            const Endpoint target{lookup->addresses[attempts_.size()], destination.port};
            attempts_.push_back({target, judge(target).verdict});
        }
        if (Attempt* connected = poll_attempts()) {
            lookup->last_connected = address_ = connected->target.address;
            co_return std::move(connected->stream);
        }
        Attempt* next = next_attempt(*lookup);
        if (next != nullptr && after_ms(0) >= next_attempt_at_) {
            start(*next);
            continue;
        }
        Deadline wake_at = next != nullptr ? next_attempt_at_ : deadline;
        if (next == nullptr && !is_under_way()) {
            if (lookup->is_complete()) break;
            // The other answer may never come, so a failure is reported after a while.
            if (!is_about_our_routes(failure_)) wake_at = lookup->first_address_at + late_answer_ms;
            if (after_ms(0) >= wake_at) break;
        }
        co_await pause(wake_at);
    }
    for (const Attempt& attempt : attempts_) {
        if (attempt.stream) note_failure(attempt, ETIMEDOUT);
    }
    if (attempts_.empty()) {
        throw Error("resolve: {}", lookup->failure.empty() ? "no such host" : lookup->failure);
    }
    // A denial explains more than the lack of a route to another address.
    const auto denied = std::ranges::find(attempts_, Verdict::deny, &Attempt::verdict);
    if (denied == attempts_.end() || (failure_ != 0 && !is_about_our_routes(failure_))) {
        throw SysError(failure_, "connect");
    }
    address_ = denied->target.address;
    co_return nullptr;
}

// What audit mode only tolerates comes last. Then the families take turns.
Dialer::Attempt* Dialer::next_attempt(const Lookup& lookup) {
    const auto rank = [&](const Attempt& attempt) {
        return std::tuple(attempt.started, attempt.verdict,
                          attempt.target.address != lookup.last_connected,
                          attempt.target.family() != next_family_);
    };
    const auto best = std::ranges::min_element(attempts_, {}, rank);
    const bool found = best != attempts_.end() && !best->started && best->verdict != Verdict::deny;
    return found ? &*best : nullptr;
}

void Dialer::start(Attempt& attempt) {
    attempt.started = true;
    next_family_ = attempt.target.family() == AF_INET ? AF_INET6 : AF_INET;
    next_attempt_at_ = after_ms(attempt_delay_ms);
    try {
        attempt.stream = TcpStream::connect(services_.network, attempt.target);
        attempt.stream->call_when_connected([wake = wake_] { wake->cancel(); });
    } catch (const SysError& error) {
        note_failure(attempt, error.number());
    }
}

Dialer::Attempt* Dialer::poll_attempts() {
    for (Attempt& attempt : attempts_) {
        const int result =
            attempt.stream ? attempt.stream->connect_result(attempt.target) : EALREADY;
        if (result == 0) return &attempt;
        if (result == EALREADY) continue;
        attempt.stream.reset();
        note_failure(attempt, result);
    }
    return nullptr;
}

void Dialer::note_failure(const Attempt& attempt, int number) {
    next_attempt_at_ = 0;
    if (failure_ != 0 && (!is_about_our_routes(failure_) || is_about_our_routes(number))) return;
    failure_ = number;
    address_ = attempt.target.address;
}

bool Dialer::is_under_way() const {
    return std::ranges::any_of(attempts_, [](const Attempt& each) { return !!each.stream; });
}

}  // namespace stockade::egress
