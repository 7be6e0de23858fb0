#include "runtime/egress/synthetic_addresses.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace stockade::egress {
namespace {

// The last 256 addresses of the range are kept for the namespace itself; see netns.cpp.
constexpr std::uint32_t last_number = 0x1fefe;

// Some clients refuse an IPv4 address that ends in .0 or .255.
bool is_usable(std::uint32_t number) {
    return number % 256 != 0 && number % 256 != 255 && number <= last_number;
}

}  // namespace

struct SyntheticAddresses::Record {
    std::uint32_t number;
    char name[256];
};

// Without the file, clients only have to look their names up again after a restart.
SyntheticAddresses::SyntheticAddresses(const Policies& policies, FdRef file, std::int64_t now_ms,
                                       size_t max_names)
    : policies_(policies), max_names_(max_names) {
    const size_t size = max_names * sizeof(Record);
    if (::ftruncate(file.get(), static_cast<off_t>(size)) < 0) return;
    void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (memory == MAP_FAILED) return;
    records_ = static_cast<Record*>(memory);
    load(now_ms);
}

SyntheticAddresses::~SyntheticAddresses() {
    if (records_ != nullptr) ::munmap(records_, max_names_ * sizeof(Record));
}

// The proxy that wrote the file may have been compromised, so loading stops at a bad record.
void SyntheticAddresses::load(std::int64_t now_ms) {
    for (std::uint32_t place = 0; place < max_names_; ++place) {
        const Record& record = records_[place];
        const auto name = canonical_name({record.name, ::strnlen(record.name, sizeof record.name)});
        if (!name || !is_usable(record.number) || by_name_.contains(*name) ||
            by_number_.contains(record.number)) {
            break;
        }
        add({*name, record.number, place});
        highest_number_ = std::max(highest_number_, record.number);
    }
    for (std::uint32_t number = 1; number < highest_number_; ++number) {
        if (is_usable(number) && !by_number_.contains(number)) freed_.push_back({number, now_ms});
    }
}

std::optional<std::uint32_t> SyntheticAddresses::number_of(const std::string& name,
                                                           std::int64_t now_ms) {
    if (const auto known = by_name_.find(name); known != by_name_.end()) {
        entries_.splice(entries_.end(), entries_, known->second);
        return known->second->number;
    }
    const auto number = take_number(name, now_ms);
    if (!number) return std::nullopt;
    const auto place =
        entries_.size() < max_names_ ? static_cast<std::uint32_t>(entries_.size()) : evict(now_ms);
    if (records_ != nullptr) {
        records_[place] = {};
        name.copy(records_[place].name, sizeof(Record::name) - 1);
        records_[place].number = *number;
    }
    add({name, *number, place});
    return number;
}

std::string SyntheticAddresses::name_at(const Address& address) {
    const auto known = by_number_.find(synthetic_number(address).value_or(0));
    if (known == by_number_.end()) return {};
    entries_.splice(entries_.end(), entries_, known->second);
    return known->second->name;
}

void SyntheticAddresses::add(Entry entry) {
    const auto added = entries_.insert(entries_.end(), std::move(entry));
    by_name_.emplace(added->name, added);
    by_number_.emplace(added->number, added);
}

std::optional<std::uint32_t> SyntheticAddresses::take_number(const std::string& name,
                                                             std::int64_t now_ms) {
    while (highest_number_ < last_number) {
        if (is_usable(++highest_number_)) return highest_number_;
    }
    const Freed oldest = freed_.front();
    if (now_ms - oldest.since_ms < quarantine_ms && !policies_.always_inspects(name) &&
        !policies_.lists(name)) {
        return std::nullopt;
    }
    freed_.pop_front();
    return oldest.number;
}

// Returns the place that it frees in the file.
std::uint32_t SyntheticAddresses::evict(std::int64_t now_ms) {
    for (size_t i = 1; i < entries_.size() && policies_.lists(entries_.front().name); ++i) {
        entries_.splice(entries_.end(), entries_, entries_.begin());
    }
    const Entry& oldest = entries_.front();
    const std::uint32_t place = oldest.place;
    freed_.push_back({oldest.number, now_ms});
    by_name_.erase(oldest.name);
    by_number_.erase(oldest.number);
    entries_.pop_front();
    return place;
}

}  // namespace stockade::egress
