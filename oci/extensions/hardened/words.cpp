#include "oci/extensions/hardened/words.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/seccomp/syscalls.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr std::string_view profiles[] = {"hardened", "vmm"};
constexpr std::string_view keep_prefix = "keep=";
constexpr std::string_view allow_prefix = "allow=";

// As in "chown".
std::vector<std::string> short_names(sys::CapabilityMask mask) {
    std::vector<std::string> names = sys::capability_names(mask);
    for (std::string& name : names) name = text::lower(name.substr(std::strlen("CAP_")));
    return names;
}

std::optional<int> find_capability(std::string_view name) {
    const auto number = sys::capability_number(name);
    return number ? number : sys::capability_number(fmt::format("CAP_{}", name));
}

void add_capability(const policy::Written& written, std::string_view word, std::string_view name,
                    jail::Hardening& hardening) {
    if (const auto number = find_capability(name)) {
        hardening.keep |= sys::capability_bit(*number);
        return;
    }
    if (seccomp::is_syscall(std::string(name))) {
        written.reject(word, fmt::format("not a capability (did you mean 'allow={}'?)", name));
    }
    const std::vector<std::string> known = short_names(~sys::CapabilityMask{0});
    const std::vector<std::string_view> names(known.begin(), known.end());
    written.reject(word, "not a capability" + text::suggestion(text::lower(name), names));
}

void add_syscall(const policy::Written& written, std::string_view word, std::string_view name,
                 jail::Hardening& hardening) {
    if (!seccomp::is_syscall(std::string(name))) {
        const std::string advice = fmt::format(" (did you mean 'keep={}'?)", name);
        written.reject(word, "not a system call" + (find_capability(name) ? advice : ""));
    }
    hardening.syscalls.emplace(name);
}

}  // namespace

jail::Hardening parse_hardening(const policy::Written& written) {
    if (written.is_json()) written.reject(written.json, "not hardened or vmm; write it as words");
    jail::Hardening hardening;
    std::string_view profile;
    // Commas separate words too, so "keep=chown,fowner" arrives as "keep=chown" and "fowner".
    std::string_view list;
    for (const std::string_view word : written.words) {
        if (std::ranges::count(profiles, word) > 0) {
            if (!profile.empty() && profile != word) {
                written.reject(word, fmt::format("contradicts '{}'", profile));
            }
            profile = word;
            list = {};
            continue;
        }
        const size_t mark = word.find('=');
        if (mark != std::string_view::npos) list = word.substr(0, mark + 1);
        const std::string_view name = word.substr(mark + 1);
        if (list == keep_prefix) {
            add_capability(written, word, name, hardening);
        } else if (list == allow_prefix) {
            add_syscall(written, word, name, hardening);
        } else {
            written.reject(word, fmt::format("not hardened or vmm{}; an exception is "
                                             "keep=CAPABILITY or allow=SYSCALL",
                                             text::suggestion(word, profiles)));
        }
    }
    hardening.is_vmm = profile == "vmm";
    if (const auto exceptions = exception_words(hardening);
        hardening.is_vmm && !exceptions.empty()) {
        written.reject(exceptions.front(), "vmm takes no exceptions; use hardened");
    }
    return hardening;
}

jail::Hardening narrower_of(const jail::Hardening& first, const jail::Hardening& second) {
    jail::Hardening both{.is_vmm = first.is_vmm || second.is_vmm, .keep = first.keep & second.keep};
    for (const std::string& name : first.syscalls) {
        if (second.syscalls.contains(name)) both.syscalls.insert(name);
    }
    return both;
}

std::string profile_name(const jail::Hardening& hardening) {
    return hardening.is_vmm ? "vmm" : "hardened";
}

std::vector<std::string> exception_words(const jail::Hardening& hardening) {
    std::vector<std::string> words;
    for (const std::string& name : short_names(hardening.keep)) {
        words.push_back(fmt::format("{}{}", keep_prefix, name));
    }
    for (const std::string& name : hardening.syscalls) {
        words.push_back(fmt::format("{}{}", allow_prefix, name));
    }
    return words;
}

}  // namespace stockade::oci
