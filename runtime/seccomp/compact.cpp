#include "runtime/seccomp/compact.hpp"

#include <linux/seccomp.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "runtime/sys/error.hpp"

namespace stockade::seccomp {
namespace {

constexpr std::uint16_t load_word = BPF_LD | BPF_W | BPF_ABS;
constexpr std::uint16_t jump_always = BPF_JMP | BPF_JA;
constexpr std::uint16_t if_equal = BPF_JMP | BPF_JEQ | BPF_K;
constexpr std::uint16_t if_greater = BPF_JMP | BPF_JGT | BPF_K;
constexpr std::uint16_t if_at_least = BPF_JMP | BPF_JGE | BPF_K;
constexpr std::uint32_t arch_field = offsetof(seccomp_data, arch);
constexpr std::uint32_t number_field = offsetof(seccomp_data, nr);
constexpr std::uint32_t no_architecture = 0;

using NodeId = size_t;

struct Node {
    std::uint16_t code = 0;
    std::uint32_t k = 0;
    NodeId next = 0;  // For a test, the next node if it is true.
    NodeId otherwise = 0;

    bool returns() const { return BPF_CLASS(code) == BPF_RET; }
    bool tests() const { return BPF_CLASS(code) == BPF_JMP; }
    auto operator<=>(const Node&) const = default;
};

// The call numbers from `first` up to the next range, and the remaining code that decides them.
struct Range {
    std::uint32_t first = 0;
    NodeId rest = 0;
    bool operator==(const Range&) const = default;
};

// Programs as a graph in which equal code is one node, however it was laid out.
class Graph {
public:
    const Node& operator[](NodeId id) const { return nodes_[id]; }

    NodeId add(const Node& node) {
        const auto [entry, is_new] = ids_.try_emplace(node, nodes_.size());
        if (is_new) nodes_.push_back(node);
        return entry->second;
    }

    NodeId add(std::span<const sock_filter> program) {
        std::vector<NodeId> ids(program.size());
        for (size_t at = program.size(); at-- > 0;) {
            const sock_filter& each = program[at];
            Node node{each.code, each.k};
            if (each.code == jump_always) {
                ids[at] = ids.at(at + 1 + each.k);
                continue;
            }
            if (!node.returns()) node.next = ids.at(at + 1 + (node.tests() ? each.jt : 0));
            if (node.tests()) node.otherwise = ids.at(at + 1 + each.jf);
            ids[at] = add(node);
        }
        return ids.at(0);
    }

    std::vector<Range> ranges(NodeId start, std::uint32_t architecture) const {
        std::vector<Range> ranges;
        for (std::uint32_t first = 0, last = 0; last != UINT32_MAX; first = last + 1) {
            last = UINT32_MAX;
            const NodeId rest = follow(start, architecture, first, last);
            if (ranges.empty() || ranges.back().rest != rest) ranges.push_back({first, rest});
        }
        return ranges;
    }

    NodeId add_search(std::span<const Range> ranges) {
        if (ranges.size() == 1) return ranges[0].rest;
        const size_t middle = ranges.size() / 2;
        return add(Node{if_at_least, ranges[middle].first, add_search(ranges.subspan(middle)),
                        add_search(ranges.first(middle))});
    }

private:
    // Executes the program for the call `number` until it returns or loads an argument, and lowers
    // `last` to the highest number that is sure to take the same path.
    NodeId follow(NodeId id, std::uint32_t architecture, std::uint32_t number,
                  std::uint32_t& last) const {
        for (bool has_number = false;;) {
            const Node& node = nodes_[id];
            if (node.code == load_word && (node.k == number_field || node.k == arch_field)) {
                has_number = node.k == number_field;
                id = node.next;
                continue;
            }
            if (node.code == load_word || node.code == (BPF_RET | BPF_K)) return id;
            if (node.code != if_equal && node.code != if_greater && node.code != if_at_least) {
                throw Error("the filter has the unexpected instruction {:#x}", node.code);
            }
            const std::uint32_t value = has_number ? number : architecture;
            if (has_number && number <= node.k) {
                last = std::min(last, number == node.k ? node.k : node.k - 1);
            }
            const bool is_true =
                value == node.k ? node.code != if_greater : value > node.k && node.code != if_equal;
            id = is_true ? node.next : node.otherwise;
        }
    }

    std::vector<Node> nodes_;
    std::map<Node, NodeId> ids_;
};

// Lays a graph out from its end backwards, since BPF jumps only forwards.
class Layout {
public:
    explicit Layout(const Graph& graph) : graph_(graph) {}

    std::vector<sock_filter> program(NodeId start) {
        place(start);
        return {reversed_.rbegin(), reversed_.rend()};
    }

private:
    void place(NodeId id) {
        if (ends_.contains(id)) return;
        const Node& node = graph_[id];
        sock_filter instruction{node.code, 0, 0, node.k};
        if (node.tests()) {
            place(node.next);
            place(node.otherwise);
            // One less than the longest jump, since the second call may add an instruction.
            bring_within(node.next, UINT8_MAX - 1);
            bring_within(node.otherwise, UINT8_MAX - 1);
            instruction.jt = static_cast<std::uint8_t>(distance_to(node.next));
            instruction.jf = static_cast<std::uint8_t>(distance_to(node.otherwise));
        } else if (!node.returns()) {
            place(node.next);
            bring_within(node.next, 0);
        }
        push(id, instruction);
    }

    void bring_within(NodeId id, size_t reach) {
        const auto distance = static_cast<std::uint32_t>(distance_to(id));
        if (distance <= reach) return;
        const Node& node = graph_[id];
        push(id, node.returns() ? sock_filter{node.code, 0, 0, node.k}
                                : sock_filter{jump_always, 0, 0, distance});
    }

    void push(NodeId id, const sock_filter& instruction) {
        reversed_.push_back(instruction);
        ends_[id] = reversed_.size();
    }

    size_t distance_to(NodeId id) const { return reversed_.size() - ends_.at(id); }

    const Graph& graph_;
    std::vector<sock_filter> reversed_;
    std::map<NodeId, size_t> ends_;  // How far each node's nearest copy is from the end.
};

}  // namespace

std::vector<sock_filter> compact(std::span<const sock_filter> program,
                                 std::span<const std::uint32_t> architectures) {
    Graph graph;
    const NodeId original = graph.add(program);
    std::map<std::uint32_t, std::vector<Range>> expected;
    const auto add_decision = [&](std::uint32_t architecture) {
        const std::vector<Range>& ranges = expected[architecture] =
            graph.ranges(original, architecture);
        return graph.add(Node{load_word, number_field, graph.add_search(ranges)});
    };
    NodeId dispatch = add_decision(no_architecture);
    for (const std::uint32_t each : architectures) {
        if (expected.contains(each)) continue;
        dispatch = graph.add(Node{if_equal, each, add_decision(each), dispatch});
    }
    std::vector<sock_filter> compacted =
        Layout(graph).program(graph.add(Node{load_word, arch_field, dispatch}));

    // Verify the result: parsed again, it must lead every call to the same code as the original.
    const NodeId result = graph.add(compacted);
    for (const auto& [architecture, ranges] : expected) {
        if (graph.ranges(result, architecture) != ranges) {
            throw Error("compacting the filter changed it for architecture {:#x}", architecture);
        }
    }
    return compacted;
}

}  // namespace stockade::seccomp
