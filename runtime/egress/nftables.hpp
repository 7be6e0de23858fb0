// As much of nftables as the firewall needs, in the kernel's own form. libnftables would take
// longer to load and to parse the rules than a container takes to start.
#pragma once

#include <netinet/in.h>
// After <netinet/in.h>, whose types it would otherwise define again.
#include <linux/netfilter.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/egress/address.hpp"
#include "runtime/sys/fd.hpp"
#include "runtime/sys/netlink_request.hpp"

namespace stockade::egress::nft {

enum class Is { equal, not_equal };
enum class Side { source, destination };
enum class Interface { input, output };
enum class Direction { original, reply };

// Adds matches, and then one action, to a rule. The comments give nft's syntax.
class Rule {
public:
    explicit Rule(nl_msg* message);

    Rule& mark(std::uint32_t value);                         // meta mark
    Rule& family(int family);                                // meta nfproto; AF_INET or AF_INET6
    Rule& protocol(std::uint8_t number);                     // meta l4proto
    Rule& to_port(std::uint16_t port);                       // th dport; after protocol()
    Rule& icmpv6(std::uint8_t type, std::uint8_t hops);      // ip6 hoplimit, icmpv6 type
    Rule& direction(Direction direction);                    // ct direction
    Rule& output_index(std::uint32_t index);                 // oif
    Rule& kind(Interface interface, std::string_view kind);  // meta iifkind, meta oifkind
    // iifname, oifname
    Rule& name(Interface interface, std::string_view name, Is is = Is::equal);
    // ip saddr, ip6 daddr and so on. The range's length must be a multiple of 8.
    Rule& address(Side side, const Range& range, Is is = Is::equal);
    // fib saddr type local, fib daddr type local
    Rule& local(Side side, Is is = Is::equal);

    void accept();
    void drop();
    void leave_chain();  // return
    void jump(const char* chain);
    void reject_with_reset();                    // reject with tcp reset
    void redirect(std::uint16_t port);           // redirect to :PORT
    void translate(const Endpoint& target);      // dnat to ADDRESS:PORT
    void set_original_zone(std::uint16_t zone);  // ct original zone set

private:
    template <class Fill>
    void add(const char* expression, const Fill& fill);
    void load_meta(std::uint32_t key);
    void load_payload(std::uint32_t header, std::uint32_t offset, size_t size);
    void load_constant(std::uint32_t target, std::string_view bytes);
    Rule& compare(std::string_view bytes, Is is = Is::equal);
    void verdict(int code, const char* chain = nullptr);

    nl_msg* message_;
    nlattr* expressions_;
};

// Where the kernel calls a chain.
struct Hook {
    const char* type;  // "filter" or "nat"
    nf_inet_hooks point;
    int priority;
    int policy = NF_ACCEPT;
};

// A table of the inet family, built in memory.
class Table {
public:
    explicit Table(std::string name) : name_(std::move(name)) {}

    // A chain must be added before a rule jumps to it.
    void chain(const char* name, const std::optional<Hook>& hook = std::nullopt);
    // Appends a rule to the chain that was added last.
    Rule rule();

    // Replaces any table of that name in one transaction, so there is no moment with only some of
    // the rules. `socket` is a netfilter socket, here and below.
    void install(FdRef socket) &&;

private:
    std::string name_;
    std::string chain_;
    std::vector<sys::NetlinkRequest> requests_;
};

bool has_chain(FdRef socket, const std::string& table, const std::string& chain);
// Does nothing if there is no such table.
void delete_table(FdRef socket, const std::string& table);

}  // namespace stockade::egress::nft
