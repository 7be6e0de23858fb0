#include "runtime/egress/wire/dns_message.hpp"

#include <arpa/nameser.h>

#include <algorithm>

namespace stockade::egress {
namespace {

constexpr unsigned is_response = 0x8000;
constexpr unsigned opcode_bits = 0x7800;
constexpr unsigned authoritative = 0x0400;
constexpr unsigned recursion_desired = 0x0100;
constexpr unsigned recursion_available = 0x0080;
constexpr unsigned pointer_to_question = 0xc000 | NS_HFIXEDSZ;
constexpr unsigned seconds_to_live = 60;

unsigned read16(std::string_view bytes, size_t offset) {
    return static_cast<std::uint8_t>(bytes[offset]) << 8 |
           static_cast<std::uint8_t>(bytes[offset + 1]);
}

void append16(std::string& message, std::initializer_list<size_t> values) {
    for (const size_t value : values) {
        message += static_cast<char>(value >> 8);
        message += static_cast<char>(value);
    }
}

// Returns the encoded length, or 0 if it is no name. The first name has nothing to point back to.
size_t read_name(std::string_view bytes, std::string& name) {
    for (size_t offset = 0; offset < std::min<size_t>(bytes.size(), NS_MAXCDNAME);) {
        const size_t length = static_cast<std::uint8_t>(bytes[offset++]);
        if (length == 0) return offset;
        if (length > NS_MAXLABEL || length > bytes.size() - offset) break;
        if (!name.empty()) name += '.';
        for (const char letter : bytes.substr(offset, length)) name += letter == '.' ? '?' : letter;
        offset += length;
    }
    return 0;
}

}  // namespace

std::optional<DnsQuery> DnsQuery::parse(std::string_view message) {
    if (message.size() < NS_HFIXEDSZ || (read16(message, 2) & is_response) != 0) return {};
    DnsQuery query{.header = std::string(message.substr(0, NS_HFIXEDSZ))};
    if ((read16(message, 2) & opcode_bits) != 0 || read16(message, 4) != 1) return query;
    const std::string_view body = message.substr(NS_HFIXEDSZ);
    const size_t name_size = read_name(body, query.name);
    if (name_size == 0 || body.size() < name_size + NS_QFIXEDSZ) return query;
    query.question = body.substr(0, name_size + NS_QFIXEDSZ);
    if (read16(body, name_size + 2) == ns_c_in) {
        if (read16(body, name_size) == ns_t_a) query.family = AF_INET;
        if (read16(body, name_size) == ns_t_aaaa) query.family = AF_INET6;
    }
    return query;
}

std::string DnsQuery::reply(DnsStatus status, const std::optional<Address>& address) const {
    const unsigned flags = is_response | authoritative | recursion_available |
                           (read16(header, 2) & (opcode_bits | recursion_desired)) |
                           static_cast<unsigned>(status);
    std::string message;
    append16(message,
             {read16(header, 0), flags, question.empty() ? 0U : 1U, address ? 1U : 0U, 0, 0});
    message += question;
    if (address) {
        const unsigned type = address->is_v4() ? ns_t_a : ns_t_aaaa;
        append16(message,
                 {pointer_to_question, type, ns_c_in, 0, seconds_to_live, address->raw().size()});
        message += address->raw();
    }
    return message;
}

}  // namespace stockade::egress
