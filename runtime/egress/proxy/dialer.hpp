#pragma once

#include "runtime/egress/proxy/services.hpp"

namespace stockade::egress {

// Connects to one destination as RFC 8305 says: it starts with the first addresses that DNS gives,
// and tries another every 250 ms without giving up the earlier ones. Each address is judged and
// then dialled as it is, so a second answer from DNS changes nothing.
class Dialer {
public:
    using Judge = std::function<Decision(const Endpoint&)>;

    explicit Dialer(Services& services);

    // Throws the most telling of the failures. Null if `judge` denies every address.
    Task<std::unique_ptr<TcpStream>> dial(Destination destination, int first_family, Judge judge);
    // Makes dial() fail, now or when it is called.
    void cancel();

    // The address that answered, or else the one that the failure or the denial is about.
    const std::optional<Address>& address() const { return address_; }

private:
    struct Attempt {
        Endpoint target;
        Verdict verdict = Verdict::allow;
        bool started = false;
        std::unique_ptr<TcpStream> stream;  // While it is under way.
    };

    Task<std::shared_ptr<Lookup>> look_up(std::string name);
    Task<> pause(Deadline deadline);
    Attempt* next_attempt(const Lookup& lookup);
    void start(Attempt& attempt);
    Attempt* poll_attempts();
    void note_failure(const Attempt& attempt, int number);
    bool is_under_way() const;

    Services& services_;
    std::shared_ptr<Timer> wake_;
    bool cancelled_ = false;
    std::vector<Attempt> attempts_;  // One for each address, in the order of the answers.
    int next_family_ = AF_INET;
    Deadline next_attempt_at_ = 0;
    std::optional<Address> address_;
    int failure_ = 0;
};

}  // namespace stockade::egress
