#include "runtime/egress/nftables.hpp"

#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <cstddef>

#include "runtime/egress/netlink.hpp"

namespace stockade::egress::nft {
namespace {

using sys::NetlinkRequest;

constexpr std::string_view building = "build an nftables request";
constexpr size_t interface_name_size = 16;

template <class Number>
std::string bytes_of(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string padded(std::string_view interface_name) {
    std::string bytes(interface_name);
    bytes.resize(interface_name_size);
    return bytes;
}

std::uint8_t netfilter_family(int family) {
    return family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6;
}

void put_bytes(nl_msg* message, int type, std::string_view bytes) {
    sys::expect_ok(::nla_put(message, type, static_cast<int>(bytes.size()), bytes.data()),
                   building);
}

void put_number(nl_msg* message, int type, std::uint32_t number) {
    put_bytes(message, type, bytes_of(htonl(number)));
}

void put_text(nl_msg* message, int type, const char* text) {
    sys::expect_ok(::nla_put_string(message, type, text), building);
}

nlattr* start_nest(nl_msg* message, int type) {
    nlattr* nest = ::nla_nest_start(message, type);
    if (nest == nullptr) throw Error("{}: it is too long", building);
    return nest;
}

template <class Fill>
void put_nest(nl_msg* message, int type, const Fill& fill) {
    nlattr* nest = start_nest(message, type);
    fill();
    sys::expect_ok(::nla_nest_end(message, nest), building);
}

void put_value(nl_msg* message, int type, std::string_view bytes) {
    put_nest(message, type, [&] { put_bytes(message, NFTA_DATA_VALUE, bytes); });
}

// In every kind of request, the table's name is the attribute with this number.
NetlinkRequest request_about(const std::string& table, int type, int flags = 0) {
    NetlinkRequest request(NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_REQUEST | flags,
                           nfgenmsg{.nfgen_family = NFPROTO_INET});
    request.add(NFTA_TABLE_NAME, table);
    return request;
}

// Returns false for ENOENT, and throws for any other failure.
bool found(int failure) {
    if (failure != 0 && failure != ENOENT) throw SysError(failure, "nftables");
    return failure == 0;
}

// The kernel answers for each request that fails, and here also for the last one.
int commit(FdRef socket, std::vector<NetlinkRequest> requests) {
    const nfgenmsg subsystem{.res_id = htons(NFNL_SUBSYS_NFTABLES)};
    ::nlmsg_hdr(requests.back().get())->nlmsg_flags |= NLM_F_ACK;
    requests.emplace(requests.begin(), NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST, subsystem);
    requests.emplace_back(NFNL_MSG_BATCH_END, NLM_F_REQUEST, subsystem);
    return transact(socket, requests);
}

}  // namespace

// A match is an expression that loads a value into the first register, and one that compares it.
Rule::Rule(nl_msg* message)
    : message_(message), expressions_(start_nest(message, NFTA_RULE_EXPRESSIONS)) {}

template <class Fill>
void Rule::add(const char* expression, const Fill& fill) {
    put_nest(message_, NFTA_LIST_ELEM, [&] {
        put_text(message_, NFTA_EXPR_NAME, expression);
        put_nest(message_, NFTA_EXPR_DATA, fill);
    });
    sys::expect_ok(::nla_nest_end(message_, expressions_), building);
}

void Rule::load_meta(std::uint32_t key) {
    add("meta", [&] {
        put_number(message_, NFTA_META_KEY, key);
        put_number(message_, NFTA_META_DREG, NFT_REG_1);
    });
}

void Rule::load_payload(std::uint32_t header, std::uint32_t offset, size_t size) {
    add("payload", [&] {
        put_number(message_, NFTA_PAYLOAD_BASE, header);
        put_number(message_, NFTA_PAYLOAD_OFFSET, offset);
        put_number(message_, NFTA_PAYLOAD_LEN, static_cast<std::uint32_t>(size));
        put_number(message_, NFTA_PAYLOAD_DREG, NFT_REG_1);
    });
}

void Rule::load_constant(std::uint32_t target, std::string_view bytes) {
    add("immediate", [&] {
        put_number(message_, NFTA_IMMEDIATE_DREG, target);
        put_value(message_, NFTA_IMMEDIATE_DATA, bytes);
    });
}

Rule& Rule::compare(std::string_view bytes, Is is) {
    add("cmp", [&] {
        put_number(message_, NFTA_CMP_SREG, NFT_REG_1);
        put_number(message_, NFTA_CMP_OP, is == Is::equal ? NFT_CMP_EQ : NFT_CMP_NEQ);
        put_value(message_, NFTA_CMP_DATA, bytes);
    });
    return *this;
}

void Rule::verdict(int code, const char* chain) {
    add("immediate", [&] {
        put_number(message_, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
        put_nest(message_, NFTA_IMMEDIATE_DATA, [&] {
            put_nest(message_, NFTA_DATA_VERDICT, [&] {
                put_number(message_, NFTA_VERDICT_CODE, code);
                if (chain != nullptr) put_text(message_, NFTA_VERDICT_CHAIN, chain);
            });
        });
    });
}

Rule& Rule::mark(std::uint32_t value) {
    load_meta(NFT_META_MARK);
    return compare(bytes_of(value));
}

Rule& Rule::family(int family) {
    load_meta(NFT_META_NFPROTO);
    return compare(bytes_of(netfilter_family(family)));
}

Rule& Rule::protocol(std::uint8_t number) {
    load_meta(NFT_META_L4PROTO);
    return compare(bytes_of(number));
}

Rule& Rule::to_port(std::uint16_t port) {
    load_payload(NFT_PAYLOAD_TRANSPORT_HEADER, sizeof port, sizeof port);
    return compare(bytes_of(htons(port)));
}

Rule& Rule::icmpv6(std::uint8_t type, std::uint8_t hops) {
    family(AF_INET6);
    load_payload(NFT_PAYLOAD_NETWORK_HEADER, offsetof(ip6_hdr, ip6_hlim), sizeof hops);
    compare(bytes_of(hops)).protocol(IPPROTO_ICMPV6);
    load_payload(NFT_PAYLOAD_TRANSPORT_HEADER, 0, sizeof type);
    return compare(bytes_of(type));
}

Rule& Rule::direction(Direction direction) {
    add("ct", [&] {
        put_number(message_, NFTA_CT_KEY, NFT_CT_DIRECTION);
        put_number(message_, NFTA_CT_DREG, NFT_REG_1);
    });
    return compare(bytes_of(static_cast<std::uint8_t>(direction)));
}

Rule& Rule::output_index(std::uint32_t index) {
    load_meta(NFT_META_OIF);
    return compare(bytes_of(index));
}

Rule& Rule::kind(Interface interface, std::string_view kind) {
    load_meta(interface == Interface::input ? NFT_META_IIFKIND : NFT_META_OIFKIND);
    return compare(padded(kind));
}

Rule& Rule::name(Interface interface, std::string_view name, Is is) {
    load_meta(interface == Interface::input ? NFT_META_IIFNAME : NFT_META_OIFNAME);
    return compare(padded(name), is);
}

Rule& Rule::address(Side side, const Range& range, Is is) {
    const bool is_v4 = range.first.is_v4();
    std::string_view prefix = range.first.raw();
    // In both headers the destination follows the source.
    size_t offset = is_v4 ? offsetof(iphdr, saddr) : offsetof(ip6_hdr, ip6_src);
    if (side == Side::destination) offset += prefix.size();
    prefix.remove_suffix((128 - range.bits) / 8);
    family(is_v4 ? AF_INET : AF_INET6);
    load_payload(NFT_PAYLOAD_NETWORK_HEADER, static_cast<std::uint32_t>(offset), prefix.size());
    return compare(prefix, is);
}

Rule& Rule::local(Side side, Is is) {
    add("fib", [&] {
        put_number(message_, NFTA_FIB_FLAGS,
                   side == Side::source ? NFTA_FIB_F_SADDR : NFTA_FIB_F_DADDR);
        put_number(message_, NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE);
        put_number(message_, NFTA_FIB_DREG, NFT_REG_1);
    });
    return compare(bytes_of(std::uint32_t{RTN_LOCAL}), is);
}

void Rule::accept() {
    verdict(NF_ACCEPT);
}

void Rule::drop() {
    verdict(NF_DROP);
}

void Rule::leave_chain() {
    verdict(NFT_RETURN);
}

void Rule::jump(const char* chain) {
    verdict(NFT_JUMP, chain);
}

void Rule::reject_with_reset() {
    add("reject", [&] { put_number(message_, NFTA_REJECT_TYPE, NFT_REJECT_TCP_RST); });
}

void Rule::redirect(std::uint16_t port) {
    load_constant(NFT_REG_1, bytes_of(htons(port)));
    add("redir", [&] {
        put_number(message_, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
        put_number(message_, NFTA_REDIR_FLAGS, NF_NAT_RANGE_PROTO_SPECIFIED);
    });
}

void Rule::translate(const Endpoint& target) {
    load_constant(NFT_REG_1, target.address.raw());
    load_constant(NFT_REG_2, bytes_of(htons(target.port)));
    add("nat", [&] {
        put_number(message_, NFTA_NAT_TYPE, NFT_NAT_DNAT);
        put_number(message_, NFTA_NAT_FAMILY, netfilter_family(target.family()));
        put_number(message_, NFTA_NAT_REG_ADDR_MIN, NFT_REG_1);
        put_number(message_, NFTA_NAT_REG_PROTO_MIN, NFT_REG_2);
        put_number(message_, NFTA_NAT_FLAGS, NF_NAT_RANGE_PROTO_SPECIFIED);
    });
}

void Rule::set_original_zone(std::uint16_t zone) {
    load_constant(NFT_REG_1, bytes_of(zone));
    add("ct", [&] {
        put_number(message_, NFTA_CT_KEY, NFT_CT_ZONE);
        put_number(message_, NFTA_CT_SREG, NFT_REG_1);
        put_bytes(message_, NFTA_CT_DIRECTION,
                  bytes_of(static_cast<std::uint8_t>(Direction::original)));
    });
}

void Table::chain(const char* name, const std::optional<Hook>& hook) {
    chain_ = name;
    nl_msg* message =
        requests_.emplace_back(request_about(name_, NFT_MSG_NEWCHAIN, NLM_F_CREATE)).get();
    put_text(message, NFTA_CHAIN_NAME, name);
    if (!hook) return;
    put_text(message, NFTA_CHAIN_TYPE, hook->type);
    put_number(message, NFTA_CHAIN_POLICY, hook->policy);
    put_nest(message, NFTA_CHAIN_HOOK, [&] {
        put_number(message, NFTA_HOOK_HOOKNUM, hook->point);
        put_number(message, NFTA_HOOK_PRIORITY, hook->priority);
    });
}

Rule Table::rule() {
    NetlinkRequest& request =
        requests_.emplace_back(request_about(name_, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND));
    request.add(NFTA_RULE_CHAIN, chain_);
    return Rule(request.get());
}

// It deletes only a table that exists, since a deletion is slow; see close_in_background().
void Table::install(FdRef socket) && {
    requests_.insert(requests_.begin(),
                     request_about(name_, NFT_MSG_NEWTABLE, NLM_F_CREATE | NLM_F_EXCL));
    const NetlinkRequest query = request_about(name_, NFT_MSG_GETTABLE);
    if (found(transact(socket, {&query, 1}))) {
        requests_.insert(requests_.begin(), request_about(name_, NFT_MSG_DELTABLE));
    }
    if (const int failure = commit(socket, std::move(requests_)); failure != 0) {
        throw SysError(failure, "nftables");
    }
}

bool has_chain(FdRef socket, const std::string& table, const std::string& chain) {
    NetlinkRequest query = request_about(table, NFT_MSG_GETCHAIN);
    query.add(NFTA_CHAIN_NAME, chain);
    return found(transact(socket, {&query, 1}));
}

void delete_table(FdRef socket, const std::string& table) {
    std::vector<NetlinkRequest> requests;
    requests.push_back(request_about(table, NFT_MSG_DELTABLE));
    found(commit(socket, std::move(requests)));
}

}  // namespace stockade::egress::nft
