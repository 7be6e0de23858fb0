#include "runtime/landlock/learn/learner.hpp"

#include <dirent.h>

#include <algorithm>
#include <set>

#include "runtime/landlock/enforce.hpp"
#include "runtime/landlock/learn/fold.hpp"
#include "runtime/landlock/learn/journal.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Kind = Use::Kind;

// The path that a rule for this file would name. Most names in procfs differ on each run.
std::string path_for_rule(const Place& place) {
    if (!place.procfs.empty()) return place.procfs;
    return place.is_unlinked ? sys::parent_of(place.path) : place.path;
}

void add_use_of_file(const Attempt& attempt, std::vector<Use>& uses) {
    constexpr std::pair<ll::Access, Kind> kinds[] = {{ll::execute, Kind::execute},
                                                     {ll::write_file | ll::truncate, Kind::write},
                                                     {ll::read_file, Kind::read},
                                                     {ll::read_dir, Kind::list}};
    for (const auto& [access, kind] : kinds) {
        if ((attempt.access & access) != 0)
            return uses.push_back({kind, path_for_rule(attempt.place)});
    }
}

void add_creation(const Place& place, ll::Access access, std::vector<Use>& uses) {
    const bool is_device = (access & (ll::make_char | ll::make_block)) != 0;
    uses.push_back({is_device ? Kind::device : Kind::change, sys::parent_of(place.path)});
    uses.push_back({Kind::create, place.path});
}

void add_move(const Place& from, const Place& to, std::vector<Use>& uses) {
    const std::string destination = sys::parent_of(to.path);
    uses.push_back({Kind::change, sys::parent_of(from.path)});
    // The destination counts as created even if it replaces an existing file.
    add_creation(to, right_to_make(from.mode), uses);
    // A rule in a directory would move with it, and add rights at a path that the draft does not
    // show. So the directory counts as created too, and its rules go on its parent.
    if (S_ISDIR(from.mode)) uses.push_back({Kind::create, from.path});
    if (sys::parent_of(from.path) == destination) return;
    uses.push_back({.kind = S_ISDIR(from.mode) ? Kind::move_directory : Kind::move,
                    .path = path_for_rule(from),
                    .to = destination});
}

Kind kind_of_port(ll::Access access) {
    if (access == ll::connect_tcp) return Kind::connect;
    if (access == ll::bind_tcp) return Kind::bind;
    return access == ll::bind_udp ? Kind::udp_bind : Kind::udp;
}

void add_uses(const Attempt& attempt, std::vector<Use>& uses) {
    switch (attempt.kind) {
        case Attempt::Kind::use:
            return add_use_of_file(attempt, uses);
        case Attempt::Kind::make:
            return add_creation(attempt.place, attempt.access, uses);
        case Attempt::Kind::remove:
            if (!attempt.place.procfs.empty()) return;
            return uses.push_back({Kind::change, sys::parent_of(attempt.place.path)});
        case Attempt::Kind::exchange:
            add_move(attempt.destination, attempt.place, uses);
            [[fallthrough]];
        case Attempt::Kind::link:
        case Attempt::Kind::rename:
            return add_move(attempt.place, attempt.destination, uses);
        case Attempt::Kind::port:
            return uses.push_back({.kind = kind_of_port(attempt.access), .port = attempt.port});
        case Attempt::Kind::mount:
            return uses.push_back({Kind::mount});
        case Attempt::Kind::autobind:
            return;
    }
}

// Links are not counted, since a rule on their directory grants nothing through them.
std::optional<Use> count_contents(FdRef root, const std::string& path) {
    constexpr unsigned too_many = 10'000;
    Fd directory = sys::open_in_root(root, path, O_RDONLY | O_DIRECTORY, sys::Follow::mounts);
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(directory.get()), ::closedir);
    if (!stream) return std::nullopt;
    directory.release();
    Use contents{Kind::contents, path};
    for (unsigned seen = 0; seen < too_many; ++seen) {
        const dirent* entry = ::readdir(stream.get());
        if (entry == nullptr) return contents;
        const std::string_view name = entry->d_name;
        if (name == "." || name == ".." || entry->d_type == DT_LNK) continue;
        ++(entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN ? contents.directories
                                                                  : contents.files);
    }
    return std::nullopt;
}

class Learner final : public Recorder {
public:
    Learner(Fd journal, std::uint64_t max_bytes, std::vector<PathRule> implied)
        : journal_(std::move(journal)), max_bytes_(max_bytes), implied_(std::move(implied)) {}

    FdRef descriptor() const override { return journal_; }
    bool is_finished() const override { return is_full_; }

    void record(const Target& target, const Decoded& call) override {
        for (PathRule& rule : std::exchange(implied_, {})) {
            if (pin_rule(target.root(), rule, true)) left_out_.insert(rule.path);
        }
        std::vector<Use> uses;
        for (const std::string& program : call.executed) uses.push_back({Kind::execute, program});
        for (const Attempt& attempt : call.attempts) add_uses(attempt, uses);
        std::string lines;
        for (Use& use : uses) {
            if (!shorten(use) || !written_.insert(use).second) continue;
            lines += journal_line(use);
            if (use.kind != Kind::read && use.kind != Kind::execute) continue;
            completes([&] { add_contents(target.root(), sys::parent_of(use.path), lines); });
        }
        if (!lines.empty()) append(lines);
    }

    void record_gap(std::string_view) override { append(journal_line({Kind::gap})); }

private:
    // Replaces each path by the one that its rule will name, so a job that unpacks a large tree
    // adds only a few lines. Returns false if the use adds nothing.
    bool shorten(Use& use) {
        if (use.path.empty()) return true;
        if (left_out_.contains(use.path)) return false;
        const std::string place = places_.place_for(use.path);
        if (use.kind == Kind::create) {
            if (place == use.path) places_.add_created(use.path);
            return place == use.path;
        }
        use.path = place;
        if (!use.to.empty()) use.to = places_.place_for(use.to);
        return true;
    }

    void add_contents(FdRef root, std::string path, std::string& lines) {
        constexpr size_t most_directories = 1 << 14;
        for (; path != "/" && counted_.size() < most_directories && counted_.insert(path).second;
             path = sys::parent_of(path)) {
            if (const auto contents = count_contents(root, path)) lines += journal_line(*contents);
        }
    }

    void append(std::string lines) {
        const std::string last_line = journal_line({Kind::overflow});
        const std::uint64_t size = sys::status_of(journal_).st_size;
        is_full_ = size + lines.size() + last_line.size() > max_bytes_;
        if (is_full_) lines = size + last_line.size() <= max_bytes_ ? last_line : "";
        // A full disk ends the journal, but must not stop the container.
        if (::write(journal_.get(), lines.data(), lines.size()) != std::ssize(lines))
            is_full_ = true;
    }

    Fd journal_;
    std::uint64_t max_bytes_;
    bool is_full_ = false;
    std::vector<PathRule> implied_;  // Until the first call, when they become `left_out_`.
    std::set<std::string> left_out_;
    // These grow only with the journal, so its limit bounds them too.
    std::set<Use> written_;
    RulePlaces places_;
    std::set<std::string> counted_;
};

}  // namespace

std::unique_ptr<Recorder> make_learner(Fd journal, std::uint64_t max_bytes,
                                       std::vector<PathRule> implied) {
    return std::make_unique<Learner>(std::move(journal), max_bytes, std::move(implied));
}

}  // namespace stockade::landlock
