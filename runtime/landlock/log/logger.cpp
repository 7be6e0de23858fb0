#include "runtime/landlock/log/logger.hpp"

#include <set>

#include "runtime/landlock/log/judge.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

class Logger final : public Recorder {
public:
    Logger(std::vector<Ruleset> rulesets, Fd output, WriteDenial write)
        : rulesets_(std::move(rulesets)), output_(std::move(output)), write_(std::move(write)) {}

    FdRef descriptor() const override { return output_; }

    void record(const Target& target, const Decoded& call) override {
        for (Ruleset& ruleset : std::exchange(rulesets_, {})) {
            judges_.emplace_back(std::move(ruleset), target.root());
        }
        for (const Attempt& attempt : call.attempts) {
            bool is_denied = false;
            for (Judge& judge : judges_) {
                for (Denial& denial : judge.denials(target, attempt)) {
                    is_denied = true;
                    denial.program = text::printable(target.command_name());
                    denial.path = text::printable(denial.path);
                    denial.origin = text::printable(denial.origin);
                    if (is_new(denial)) write(std::move(denial));
                }
            }
            // The kernel does not get to the call's other attempts.
            if (is_denied) return;
        }
    }

    void record_gap(std::string_view cause) override {
        write(
            {.gap = fmt::format("{}; the policy is still enforced, but no more is logged", cause)});
    }

private:
    bool is_new(const Denial& denial) {
        constexpr std::int64_t window_ms = 10'000;
        constexpr size_t most_remembered = 4096;
        const std::int64_t now = sys::monotonic_ms();
        if (now - window_start_ > window_ms || recent_.size() == most_remembered) {
            recent_.clear();
            window_start_ = now;
        }
        return recent_.insert(denial.encode()).second;
    }

    void write(Denial denial) const {
        denial.time = sys::timestamp(sys::Precision::nanoseconds);
        write_(output_, std::move(denial));
    }

    std::vector<Ruleset> rulesets_;  // Until the first call, when they become `judges_`.
    std::vector<Judge> judges_;
    Fd output_;
    WriteDenial write_;
    std::set<std::string> recent_;
    std::int64_t window_start_ = 0;
};

}  // namespace

std::unique_ptr<Recorder> make_logger(std::vector<Ruleset> rulesets, Fd output, WriteDenial write) {
    return std::make_unique<Logger>(std::move(rulesets), std::move(output), std::move(write));
}

}  // namespace stockade::landlock
