// A Landlock policy, whichever form it was written in. It does not depend on the kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/policy/written.hpp"
#include "runtime/sys/landlock.hpp"

namespace stockade::landlock {

struct Policy {
    enum class Mode { strict, best_effort, learn };
    static constexpr std::string_view mode_names[] = {"strict", "best-effort", "learn"};
    // Fixed, so that a kernel upgrade never changes what a policy means.
    static constexpr int default_abi = 3;
    static constexpr size_t max_paths = 1024;

    struct Path {
        std::string path;  // Absolute.
        sys::landlock::Access access = 0;
        bool optional = false;
        std::string word;  // Quoted in messages: the word, or the path in the JSON form.
    };
    struct Port {
        std::uint16_t port = 0;
        sys::landlock::Access access = 0;
    };

    std::string origin;
    bool is_json = false;  // Advice is given in the form that was used.
    Mode mode = Mode::strict;
    bool defaults = true;           // The standard devices stay usable.
    bool logs = false;              // Denials are to be logged.
    sys::landlock::Rights handled;  // Denied, except where a rule allows them.
    std::vector<Path> paths;
    std::vector<Port> ports;
    std::vector<std::string> warnings;
};

// A policy that restricts nothing is refused, unless it learns or logs: a floor may apply as well.
Policy parse_policy(const policy::Written& written);
[[noreturn]] void refuse_empty(const Policy& policy);

// The two forms, for parse_policy.
Policy parse_policy_words(const policy::Written& written);
Policy parse_policy_json(const policy::Written& written);

struct AccessWord {
    std::string_view name;
    sys::landlock::Access access;
};
inline constexpr AccessWord port_words[] = {{"connect", sys::landlock::connect_tcp},
                                            {"bind", sys::landlock::bind_tcp},
                                            {"udp", sys::landlock::connect_send_udp},
                                            {"udp-bind", sys::landlock::bind_udp}};

// What "ro:", "rx:", "rw:", "rwx:", "list:" or "unix:" allows, given its name; else nothing.
sys::landlock::Access access_of_word(std::string_view name);

// The name of the narrowest of those words that allows all of `access`; empty if none does.
std::string_view word_allowing(sys::landlock::Access access);

// The names of `rights`, as the JSON form spells them.
std::vector<std::string_view> names_of(const sys::landlock::Rights& rights);

}  // namespace stockade::landlock
