// Any datagram must give no reply, or a small one that answers the question it was sent.
#include <cstdlib>

#include "runtime/egress/wire/dns_message.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    using namespace stockade::egress;
    const std::string_view message(reinterpret_cast<const char*>(data), size);
    const auto query = DnsQuery::parse(message);
    if (!query) return 0;
    const std::string reply = query->reply(DnsStatus::ok, synthetic_address(1, query->family));
    const bool echoes = reply.starts_with(message.substr(0, 2)) &&
                        message.substr(12).starts_with(query->question) &&
                        reply.substr(12).starts_with(query->question);
    // A reply that counted as a query could bounce between two proxies for ever.
    if (!echoes || reply.size() > 512 || DnsQuery::parse(reply)) std::abort();
    if (const auto name = canonical_name(query->name); name && canonical_name(*name) != name) {
        std::abort();
    }
    return 0;
}
