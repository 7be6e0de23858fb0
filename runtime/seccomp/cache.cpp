#include "runtime/seccomp/cache.hpp"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::seccomp {
namespace {

// Change it along with the layout below, or with the code that a profile compiles to.
constexpr std::string_view format_version = "stockade seccomp cache 3\n";

// An entry is: checksum of the rest, key, number of instructions, instructions, unknown names.
using Checksum = size_t;
using Count = std::uint32_t;

Checksum checksum(std::string_view bytes) {
    return std::hash<std::string_view>{}(bytes);
}

template <class Value>
void put(std::string& bytes, Value value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class Value>
std::optional<Value> take(std::string_view& bytes) {
    Value value{};
    if (bytes.size() < sizeof value) return std::nullopt;
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
    return value;
}

void put_names(std::string& bytes, const std::vector<std::string>& names) {
    for (const std::string& name : names) bytes.append(name.c_str(), name.size() + 1);
}

std::string key_of(const Profile& profile) {
    std::string key;
    key.reserve(size_t{8} << 10);  // Enough for the engines' profiles.
    key.append(format_version).append(library_version());
    put(key, profile.default_action);
    put(key, profile.default_errno_ret.value_or(EPERM));
    put(key, profile.architectures.size());
    for (const std::uint32_t architecture : profile.architectures) put(key, architecture);
    put(key, profile.syscalls.size());
    for (const Rule& rule : profile.syscalls) {
        put(key, rule.names.size());
        put_names(key, rule.names);
        put(key, rule.action);
        put(key, rule.errno_ret.value_or(EPERM));
        put(key, rule.args.size());
        for (const Condition& condition : rule.args) {
            put(key, condition.index);
            put(key, condition.op);
            put(key, condition.value);
            put(key, condition.value_two);
        }
    }
    return key;
}

std::optional<Compiled> decode(std::string_view bytes, std::string_view key) {
    const auto expected = take<Checksum>(bytes);
    if (expected != checksum(bytes) || !bytes.starts_with(key)) return std::nullopt;
    bytes.remove_prefix(key.size());
    const Count count = take<Count>(bytes).value_or(0);
    const size_t size = count * sizeof(sock_filter);
    if (count == 0 || size > bytes.size()) return std::nullopt;

    Compiled compiled;
    compiled.filter.program.resize(count);
    std::memcpy(compiled.filter.program.data(), bytes.data(), size);
    bytes.remove_prefix(size);
    for (size_t end = bytes.find('\0'); end != std::string_view::npos; end = bytes.find('\0')) {
        compiled.unknown_syscalls.emplace_back(bytes.substr(0, end));
        bytes.remove_prefix(end + 1);
    }
    return compiled;
}

void evict_oldest(FdRef dir) {
    std::vector<std::pair<time_t, std::string>> entries;
    for (std::string& name : sys::list_directory(dir)) {
        const auto status = sys::status_at(dir, name);
        if (status) entries.emplace_back(status->st_mtime, std::move(name));
    }
    for (; entries.size() >= max_cache_entries; entries.pop_back()) {
        std::iter_swap(std::min_element(entries.begin(), entries.end()), entries.end() - 1);
        sys::remove_file(dir, entries.back().second);
    }
}

}  // namespace

CacheEntry::CacheEntry(std::string dir, const Profile& profile)
    : dir_(std::move(dir)),
      key_(key_of(profile)),
      path_(sys::join_path(dir_, fmt::format("{:016x}.bpf", checksum(key_)))) {}

std::optional<Compiled> CacheEntry::load() const {
    const Fd file(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (!file) return std::nullopt;
    // Whoever can write an entry decides what a container may call.
    const struct stat status = sys::status_of(file);
    const auto size = static_cast<size_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || status.st_uid != ::geteuid() ||
        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 || size > max_cache_entry_size) {
        return std::nullopt;
    }
    std::string bytes(size, '\0');
    if (::read(file.get(), bytes.data(), size) != status.st_size) return std::nullopt;
    return decode(bytes, key_);
}

void CacheEntry::store(const Compiled& compiled) const {
    std::string body = key_;
    put(body, static_cast<Count>(compiled.filter.program.size()));
    for (const sock_filter& instruction : compiled.filter.program) put(body, instruction);
    put_names(body, compiled.unknown_syscalls);
    std::string bytes;
    put(bytes, checksum(body));
    bytes += body;
    if (bytes.size() > max_cache_entry_size) return;
    try {
        sys::make_directories(dir_, 0700);
        evict_oldest(sys::open_directory(FdRef::cwd(), dir_));
        sys::replace_file(FdRef::cwd(), path_, bytes);
    } catch (const Error& error) {
        log::debug("the seccomp filter is not cached: {}", error.what());
    }
}

}  // namespace stockade::seccomp
