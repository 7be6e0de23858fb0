#pragma once

#include <ifaddrs.h>

#include <algorithm>
#include <vector>

#include "runtime/egress/address.hpp"
#include "runtime/egress/proxy/async.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::egress {

// The addresses of the network namespace that the proxy dials from. An engine may add them at any
// time, so the list is never more than a second old.
class LocalAddresses {
public:
    bool contains(const Address& address) {
        if (after_ms(0) >= expires_) refresh();
        return std::ranges::count(addresses_, address.embedded_v4().value_or(address)) > 0 ||
               std::ranges::count(addresses_, address) > 0;
    }

private:
    void refresh() {
        ifaddrs* first = nullptr;
        sys::check(::getifaddrs(&first), "list the local addresses");
        const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
        addresses_.clear();
        for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
            const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
            if (family == AF_INET || family == AF_INET6) {
                addresses_.push_back(Endpoint::from_socket(entry->ifa_addr).address);
            }
        }
        expires_ = after_ms(1000);
    }

    std::vector<Address> addresses_;
    Deadline expires_ = 0;
};

}  // namespace stockade::egress
