#include "oci/extensions/landlock/jail_watcher.hpp"

#include <algorithm>

#include "runtime/jail/landlock.hpp"
#include "runtime/landlock/learn/journal.hpp"
#include "runtime/landlock/learn/learner.hpp"
#include "runtime/landlock/learn/suggest.hpp"
#include "runtime/landlock/log/logger.hpp"
#include "runtime/library/landlock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

Fd duplicate(FdRef file) {
    return Fd(
        sys::check(::fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "copy a descriptor"));
}

// A policy names the jail's paths. On a host that allows no mount namespace, the command uses the
// binds' sources instead.
class JailPaths {
public:
    JailPaths() = default;
    JailPaths(const JailConfig& config, const jail::Plan& plan) {
        if (!plan.root) mounts_ = library::resolve_mounts(config);
    }

    std::string of(const std::string& seen) const {
        const library::ResolvedMount* nearest = nullptr;
        for (const library::ResolvedMount& mount : mounts_) {
            if (!mount.is_bind() || !sys::is_within(seen, mount.source)) continue;
            if (nearest == nullptr || mount.source.size() > nearest->source.size())
                nearest = &mount;
        }
        if (nearest == nullptr) return seen;
        return sys::clean_path(nearest->destination + "/" + seen.substr(nearest->source.size()));
    }

private:
    std::vector<library::ResolvedMount> mounts_;
};

class JailLearning final : public library::JailSetup {
public:
    JailLearning(const JailConfig& config, std::uint64_t max_bytes)
        : config_(config), max_bytes_(max_bytes) {}

    void adjust(jail::Plan& plan) override {
        jail::add_learning(plan, library::policy_origin);
        paths_ = JailPaths(config_, plan);
    }

    void on_listener(std::string_view filter, FdRef listener) override {
        if (filter != landlock::watch_filter_name) return;
        journal_ =
            sys::make_memory_file("journal", landlock::journal_header(sys::landlock::kernel_abi()));
        landlock::Recorders recorders;
        recorders.push_back(landlock::make_learner(
            sys::open_at(FdRef::cwd(), sys::descriptor_path(journal_), O_WRONLY | O_APPEND),
            max_bytes_));
        landlock::start_watcher(listener, recorders, "stockade-learn");
    }

    // The command's exit code stands, whether or not there is a draft.
    void on_exit(int) override {
        log::attempt([&] { in_context("mode=learn", [&] { print_draft(); }); });
    }

private:
    void print_draft() const {
        landlock::Journal journal = landlock::decode_journal(
            sys::read_all(journal_, "the journal", max_bytes_), "the journal");
        for (landlock::Use& use : journal.uses) {
            if (!use.path.empty()) use.path = paths_.of(use.path);
            if (!use.to.empty()) use.to = paths_.of(use.to);
        }
        const landlock::Suggestion suggestion = landlock::suggest(journal);
        for (const std::string& warning : suggestion.warnings) log::warn("{}", warning);
        sys::write_all(
            FdRef(STDERR_FILENO),
            fmt::format("stockade: this value of --landlock allows what the command did:\n{}\n",
                        suggestion.policy),
            "standard error");
    }

    const JailConfig& config_;
    std::uint64_t max_bytes_;
    JailPaths paths_;
    Fd journal_;
};

std::string sentence_for(const landlock::Denial& denial, const JailPaths& paths) {
    if (!denial.gap.empty()) return denial.gap;
    std::string advice = "only the JSON form can allow it";
    if (const size_t path = denial.word.find('/'); path != std::string::npos) {
        advice = fmt::format("to allow it, add {}{}", denial.word.substr(0, path),
                             paths.of(denial.word.substr(path)));
    } else if (!denial.word.empty()) {
        advice = "to allow it, add " + denial.word;
    }
    return fmt::format("Landlock denied {} on {} to {}; {}", text::join(denial.rights, "+"),
                       denial.object(), denial.program, advice);
}

class JailLogging final : public library::JailSetup {
public:
    explicit JailLogging(const JailConfig& config) : config_(config) {}

    void adjust(jail::Plan& plan) override {
        jail::add_logging(plan);
        paths_ = JailPaths(config_, plan);
        // No word can lift the jail's own rulesets.
        rulesets_ = plan.landlock;
        std::erase_if(rulesets_,
                      [](const auto& each) { return each.origin != library::policy_origin; });
    }

    void on_listener(std::string_view filter, FdRef listener) override {
        if (filter != landlock::watch_filter_name) return;
        const auto print = [this](FdRef stream, const landlock::Denial& denial) {
            // The terminal is in raw mode while the command has one of its own.
            const char* end = ::isatty(stream.get()) != 0 ? "\r\n" : "\n";
            sys::write_all(
                stream,
                fmt::format("stockade: {}{}", text::printable(sentence_for(denial, paths_)), end),
                "standard error");
        };
        landlock::Recorders recorders;
        recorders.push_back(
            landlock::make_logger(rulesets_, duplicate(FdRef(STDERR_FILENO)), print));
        landlock::start_watcher(listener, recorders, "stockade-log");
    }

private:
    const JailConfig& config_;
    JailPaths paths_;
    std::vector<landlock::Ruleset> rulesets_;
};

}  // namespace

std::unique_ptr<library::JailSetup> learn_in_jail(const JailConfig& config,
                                                  std::uint64_t max_journal_bytes) {
    return std::make_unique<JailLearning>(config, max_journal_bytes);
}

std::unique_ptr<library::JailSetup> log_in_jail(const JailConfig& config) {
    return std::make_unique<JailLogging>(config);
}

}  // namespace stockade::oci
