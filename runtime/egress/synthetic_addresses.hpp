// Which name has which synthetic address.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "runtime/egress/judge.hpp"
#include "runtime/egress/limits.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// When the table is full, the name that was used longest ago leaves it, unless a rule lists that
// name. There are almost twice as many addresses as names, so its address then stays unused for
// a long time. A client that still has it after that is refused for its SNI or Host.
class SyntheticAddresses {
public:
    // A name whose connections are not inspected gets only an address that was unused for this
    // long.
    static constexpr std::int64_t quarantine_ms = 300'000;

    // The table is copied to a mapping of `file`, where a restarted proxy finds it.
    SyntheticAddresses(const Policies& policies, FdRef file, std::int64_t now_ms,
                       size_t max_names = limits::names);
    SyntheticAddresses(const SyntheticAddresses&) = delete;
    SyntheticAddresses& operator=(const SyntheticAddresses&) = delete;
    ~SyntheticAddresses();

    // The number for synthetic_address(). Nothing if no address can safely be given out.
    std::optional<std::uint32_t> number_of(const std::string& name, std::int64_t now_ms);
    // Empty if no name has this address.
    std::string name_at(const Address& address);

private:
    struct Entry {
        std::string name;
        std::uint32_t number = 0;
        std::uint32_t place = 0;  // In the file.
    };
    struct Record;
    struct Freed {
        std::uint32_t number = 0;
        std::int64_t since_ms = 0;
    };
    using Entries = std::list<Entry>;

    void load(std::int64_t now_ms);
    void add(Entry entry);
    std::optional<std::uint32_t> take_number(const std::string& name, std::int64_t now_ms);
    std::uint32_t evict(std::int64_t now_ms);

    const Policies& policies_;
    size_t max_names_;
    Record* records_ = nullptr;  // Null if the file could not be mapped.
    Entries entries_;            // The least recently used first.
    std::unordered_map<std::string_view, Entries::iterator> by_name_;
    std::unordered_map<std::uint32_t, Entries::iterator> by_number_;
    std::uint32_t highest_number_ = 0;
    std::deque<Freed> freed_;  // The oldest first.
};

}  // namespace stockade::egress
