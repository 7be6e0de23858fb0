// The word form of a Landlock policy, as in "rx:/usr ro:/etc rw:/tmp connect:443".
#include <algorithm>

#include "runtime/landlock/policy.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;

constexpr ll::Access reading = ll::read_file | ll::read_dir;
// Without device nodes: one made in a writable folder would open a device that no rule names.
constexpr ll::Access writing = ll::write_file | ll::truncate | ll::ioctl_dev | ll::remove_dir |
                               ll::remove_file | ll::make_dir | ll::make_reg | ll::make_sock |
                               ll::make_fifo | ll::make_sym | ll::refer;

using Word = AccessWord;
// The narrower ones come first.
constexpr Word path_words[] = {
    {"list", ll::read_dir},
    {"ro", reading},
    {"rx", reading | ll::execute},
    {"rw", reading | writing},
    {"rwx", reading | writing | ll::execute},
    {"unix", ll::resolve_unix},
};
constexpr std::string_view log_word = "log";
constexpr std::string_view rule_names[] = {"ro",      "rx",   "rw",  "rwx",      "list", "unix",
                                           "connect", "bind", "udp", "udp-bind", "scope"};
constexpr std::string_view setting_names[] = {"mode", "abi", "defaults", "profile"};

ll::Access find_access(std::span<const Word> words, std::string_view name) {
    const auto found = std::ranges::find(words, name, &Word::name);
    return found == words.end() ? 0 : found->access;
}

class Parser {
public:
    explicit Parser(const policy::Written& written) : written_(written) {}

    Policy parse() {
        for (const std::string& word : written_.words) take(word);
        if (restricts_files_) {
            policy_.handled.files |= ll::rights_of(abi_).files & ~ll::resolve_unix;
        }
        if (policy_.paths.size() <= Policy::max_paths) check_nesting();
        for (Policy::Path& rule : policy_.paths) rule.access &= policy_.handled.files;
        return std::move(policy_);
    }

private:
    // Parses one word, which is NAME:VALUE or NAME=VALUE.
    void take(std::string_view word) {
        if (word == log_word) {
            policy_.logs = true;
            return;
        }
        word_ = word;
        const size_t mark = std::min(word.find_first_of(":="), word.size());
        name_ = word.substr(0, mark);
        value_ = word.substr(std::min(mark + 1, word.size()));
        const bool optional = name_.ends_with('?');
        if (mark == word.size()) reject_unknown();
        if (word[mark] == '=') {
            take_setting();
        } else if (const auto access = access_of_word(name_.substr(0, mark - (optional ? 1 : 0)))) {
            take_path(access, optional);
        } else if (const auto port_access = find_access(port_words, name_)) {
            take_port(port_access);
        } else if (name_ == "scope") {
            constexpr std::string_view scopes[] = {"signal", "abstract"};
            policy_.handled.scopes |=
                choose(scopes) == 0 ? ll::scope_signal : ll::scope_abstract_socket;
        } else {
            reject_unknown();
        }
    }

    void take_path(ll::Access access, bool optional) {
        if (access == ll::resolve_unix) {
            policy_.handled.files |= access;
        } else {
            restricts_files_ = true;
        }
        if (access == ll::resolve_unix && value_ == "none") return;
        // With a slash before it, "." would allow the whole root.
        if (value_.starts_with('.') || value_.starts_with('~')) reject("the path must be absolute");
        if (!value_.starts_with('/')) {
            reject(fmt::format("the path must be absolute (did you mean '{}:/{}'?)", name_,
                               text::printable(value_)));
        }
        policy_.paths.push_back({std::string(value_), access, optional, std::string(word_)});
    }

    void take_port(ll::Access access) {
        policy_.handled.ports |= access;
        if (value_ == "none") return;
        // To bind to port 0 is to ask for any free one.
        const int lowest = (access & (ll::bind_tcp | ll::bind_udp)) != 0 ? 0 : 1;
        const auto port = text::to_integer<std::uint16_t>(value_);
        if (!port || *port < lowest) {
            reject(fmt::format("a port is a number from {} to 65535, or 'none'{}", lowest,
                               port_advice()));
        }
        policy_.ports.push_back({*port, access});
    }

    std::string port_advice() const {
        const std::string_view last = value_.substr(value_.rfind(':') + 1);
        if (last != value_ && text::to_integer<std::uint16_t>(last)) {
            return fmt::format(" (did you mean '{}:{}'? hosts are for the egress policy)", name_,
                               last);
        }
        constexpr std::pair<std::string_view, std::string_view> known[] = {
            {"none", "none"}, {"https", "443"}, {"http", "80"}, {"dns", "53"}, {"ssh", "22"}};
        for (const auto& [name, port] : known) {
            if (value_ == name || (name == "none" && text::nearest(value_, {&name, 1}))) {
                return meant(fmt::format("{}:{}", name_, port));
            }
        }
        return {};
    }

    void take_setting() {
        if (name_ == "mode") {
            if (value_ == log_word) reject("not a mode" + meant(log_word));
            policy_.mode = static_cast<Policy::Mode>(choose(Policy::mode_names));
        } else if (name_ == "defaults") {
            constexpr std::string_view switches[] = {"on", "off"};
            policy_.defaults = choose(switches) == 0;
        } else if (name_ == "abi") {
            abi_ = text::to_integer<int>(value_).value_or(0);
            if (abi_ < 1 || abi_ > ll::newest_abi) {
                reject(fmt::format("the ABI is a number from 1 to {}", ll::newest_abi));
            }
        } else if (name_ == "profile") {
            reject("profiles are for containers; write the policy's own words here");
        } else {
            reject_unknown();
        }
        for (const std::string_view earlier : settings_) {
            if (earlier.starts_with(word_.substr(0, name_.size() + 1)) && earlier != word_) {
                reject(fmt::format("contradicts '{}'", earlier));
            }
        }
        if (std::ranges::find(settings_, word_) == settings_.end()) settings_.push_back(word_);
    }

    // The position of the value among `choices`.
    size_t choose(std::span<const std::string_view> choices) const {
        const auto found = std::ranges::find(choices, value_);
        if (found != choices.end()) return found - choices.begin();
        const auto near = text::nearest(value_, choices);
        reject(fmt::format(
            "not one of {}{}", text::join(choices, ", "),
            near ? meant(fmt::format("{}{}", word_.substr(0, name_.size() + 1), *near)) : ""));
    }

    [[noreturn]] void reject_unknown() const {
        std::string advice =
            fmt::format("; a rule starts with one of {}:", text::join(rule_names, ": "));
        if (word_.starts_with('/')) {
            advice = meant(fmt::format("ro:{}", word_)) +
                     "; a path with a space or comma needs the JSON form";
        } else if (text::nearest(name_, {&log_word, 1})) {
            advice = meant(log_word);
        } else if (const auto mode = text::nearest(word_, Policy::mode_names)) {
            advice = meant(fmt::format("mode={}", *mode));
        } else if (const auto rule = text::nearest(name_, rule_names)) {
            advice = meant(fmt::format("{}:{}", *rule, value_));
        } else if (const auto setting = text::nearest(name_, setting_names)) {
            advice = meant(fmt::format("{}={}", *setting, value_));
        }
        reject("unknown word" + advice);
    }

    // Landlock rules only add rights, so "ro:" inside "rw:" would not make anything read-only.
    void check_nesting() {
        std::vector<std::string> clean;
        for (const Policy::Path& rule : policy_.paths) clean.push_back(sys::clean_path(rule.path));
        for (size_t i = 0; i < clean.size(); ++i) {
            const Policy::Path& inner = policy_.paths[i];
            if ((inner.access & ll::read_file) == 0) continue;
            for (size_t o = 0; o < clean.size(); ++o) {
                if (clean[i] == clean[o] || !sys::is_within(clean[i], clean[o])) continue;
                check_pair(inner, policy_.paths[o]);
            }
        }
    }

    void check_pair(const Policy::Path& inner, const Policy::Path& outer) {
        const ll::Access inherited = outer.access & ~inner.access;
        const std::string wider = text::printable(outer.word);
        if ((inherited & ll::write_file) != 0) {
            written_.reject(inner.word, fmt::format("rules only add, so '{}' leaves it writable; "
                                                    "narrow that rule or mount this path read-only",
                                                    wider));
        }
        if ((inherited & ll::execute) != 0 && policy_.warnings.empty()) {
            policy_.warnings.push_back(
                fmt::format("'{}': rules only add, so '{}' leaves it executable",
                            text::printable(inner.word), wider));
        }
    }

    static std::string meant(std::string_view word) {
        return fmt::format(" (did you mean '{}'?)", text::printable(word));
    }
    [[noreturn]] void reject(std::string_view cause) const { written_.reject(word_, cause); }

    const policy::Written& written_;
    Policy policy_;
    int abi_ = Policy::default_abi;
    bool restricts_files_ = false;
    std::vector<std::string_view> settings_;
    std::string_view word_;
    std::string_view name_;
    std::string_view value_;
};

}  // namespace

ll::Access access_of_word(std::string_view name) {
    return find_access(path_words, name);
}

std::string_view word_allowing(ll::Access access) {
    for (const Word& word : path_words) {
        if ((access & ~word.access) == 0) return word.name;
    }
    return {};
}

Policy parse_policy_words(const policy::Written& written) {
    return Parser(written).parse();
}

}  // namespace stockade::landlock
