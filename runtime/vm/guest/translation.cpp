#include "runtime/vm/guest/translation.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/tc_act/tc_pedit.h>

namespace stockade::vm::guest {
namespace {

// The bits of the 32-bit word at `offset` from the start of the IP header, in the host's order.
struct Word {
    int offset = 0;
    std::uint32_t value = 0;
    std::uint32_t mask = UINT32_MAX;
};

struct Family {
    std::uint16_t protocol;
    int source;  // The offsets of the addresses.
    int destination;
    int quoted;  // The offset of the IP header that an ICMP error quotes.
    std::vector<Word> is_icmp_error;
};

Family family_of(const InterfaceAddress& address) {
    // The next header is ICMPv6, and its type is below 128.
    if (address.is_ipv6()) {
        return {ETH_P_IPV6, 8, 24, 48, {{4, IPPROTO_ICMPV6 << 8, 0xff00}, {40, 0, 0x80000000}}};
    }
    // It is ICMP, has no options and is no later fragment. Its type is 3 or 11, which are
    // "destination unreachable" and "time exceeded".
    return {ETH_P_IP,
            12,
            16,
            28,
            {{8, IPPROTO_ICMP << 16, 0x00ff0000},
             {0, 5 << 24, 0x0f000000},
             {4, 0, 0x1fff},
             {20, 3 << 24, 0xf7000000}}};
}

// A packet that has every word of `matches` gets those of `changes`.
struct Rewrite {
    void replace(int offset, const InterfaceAddress& from, const InterfaceAddress& to) {
        const std::string old_bytes = from.bytes();
        const std::string new_bytes = to.bytes();
        for (size_t at = 0; at < old_bytes.size(); at += sizeof(std::uint32_t)) {
            const auto word = [&](const std::string& bytes) {
                std::uint32_t value = 0;
                bytes.copy(reinterpret_cast<char*>(&value), sizeof value, at);
                return Word{offset + static_cast<int>(at), ntohl(value)};
            };
            matches.push_back(word(old_bytes));
            changes.push_back(word(new_bytes));
        }
    }

    std::vector<Word> matches;
    std::vector<Word> changes;
};

template <class Fields>
std::string_view bytes_of(const Fields& fields) {
    return {reinterpret_cast<const char*>(&fields), sizeof fields};
}

std::string u32_selector(const std::vector<Word>& matches) {
    tc_u32_sel header{};
    header.flags = TC_U32_TERMINAL;
    header.nkeys = static_cast<unsigned char>(matches.size());
    std::string bytes(bytes_of(header));
    for (const Word& word : matches) {
        bytes += bytes_of(tc_u32_key{htonl(word.mask), htonl(word.value), word.offset, 0});
    }
    return bytes;
}

std::string pedit_parameters(const std::vector<Word>& changes) {
    tc_pedit_sel header{};
    header.action = TC_ACT_OK;
    header.nkeys = static_cast<unsigned char>(changes.size());
    std::string bytes(bytes_of(header));
    for (const Word& word : changes) {
        const auto offset = static_cast<std::uint32_t>(word.offset);
        bytes += bytes_of(tc_pedit_key{.mask = 0, .val = htonl(word.value), .off = offset});
    }
    return bytes;
}

// Of a family's filters in one direction, the first that matches is applied.
void add_filter(Link& link, std::uint32_t direction, const Family& family, const Rewrite& rewrite) {
    const std::uint32_t priority = family.protocol == ETH_P_IP ? 1 : 2;
    sys::NetlinkRequest request(RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL,
                                tcmsg{.tcm_ifindex = link.index(),
                                      .tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction),
                                      .tcm_info = priority << 16 | htons(family.protocol)});
    const auto nest = [&](int type, const auto& fill) {
        nlattr* start = ::nla_nest_start(request.get(), type);
        if (start == nullptr) throw std::bad_alloc();
        fill();
        ::nla_nest_end(request.get(), start);
    };
    const std::string selector = u32_selector(rewrite.matches);
    const std::string parameters = pedit_parameters(rewrite.changes);
    const auto add_action = [&] {
        request.add(TCA_ACT_KIND, std::string("pedit"));
        nest(TCA_ACT_OPTIONS,
             [&] { request.add(TCA_PEDIT_PARMS, parameters.data(), parameters.size()); });
    };
    request.add(TCA_KIND, std::string("u32"));
    nest(TCA_OPTIONS, [&] {
        request.add(TCA_U32_SEL, selector.data(), selector.size());
        constexpr int first_action = 1;
        nest(TCA_U32_ACT, [&] { nest(first_action, add_action); });
    });
    link.route_socket().ask(request, "translate addresses with cls_u32 and act_pedit");
}

// An ICMP error is ignored unless the packet that it quotes has the right address too.
void translate(Link& link, std::uint32_t direction, const InterfaceAddress& from,
               const InterfaceAddress& to) {
    const Family family = family_of(from);
    const bool arrives = direction == TC_H_MIN_INGRESS;
    const int ours = arrives ? family.destination : family.source;
    Rewrite error{.matches = family.is_icmp_error};
    error.replace(ours, from, to);
    error.replace(family.quoted + (arrives ? family.source : family.destination), from, to);
    add_filter(link, direction, family, error);
    Rewrite any;
    any.replace(ours, from, to);
    add_filter(link, direction, family, any);
}

}  // namespace

void translate_addresses(Link& link, const std::vector<Alias>& aliases) {
    sys::NetlinkRequest request(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL,
                                tcmsg{.tcm_ifindex = link.index(),
                                      .tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0),
                                      .tcm_parent = TC_H_CLSACT});
    request.add(TCA_KIND, std::string("clsact"));
    link.route_socket().ask(request, "translate addresses with sch_ingress");
    for (const auto& [own, alias] : aliases) {
        translate(link, TC_H_MIN_EGRESS, own, alias);
        translate(link, TC_H_MIN_INGRESS, alias, own);
    }
}

}  // namespace stockade::vm::guest
