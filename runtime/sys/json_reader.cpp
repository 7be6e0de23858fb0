#include "runtime/sys/json_reader.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::json {
namespace {

std::string_view name_of(Kind kind) {
    constexpr const char* names[] = {"null",     "true or false", "a number",
                                     "a string", "an array",      "an object"};
    return names[static_cast<size_t>(kind)];
}

// Removes the first letter of `key` and case-folds it as Go does, which makes "ſ" an s and "K" a k.
char take_folded(std::string_view& key) {
    const auto take = [&](std::string_view letter) {
        if (!key.starts_with(letter)) return false;
        key.remove_prefix(letter.size());
        return true;
    };
    const char c = key[0];
    if ((c & 0x80) != 0 && take("\u017f")) return 's';
    if ((c & 0x80) != 0 && take("\u212a")) return 'k';
    key.remove_prefix(1);
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c;
}

bool same_key(std::string_view a, std::string_view b) {
    while (!a.empty() && !b.empty()) {
        if (take_folded(a) != take_folded(b)) return false;
    }
    return a.empty() && b.empty();
}

// The digits of an unsigned JSON number after applying its fraction and exponent, without
// rounding. Nothing if it is not an integer.
std::optional<std::string> whole_digits(std::string_view number) {
    const size_t mark = number.find_first_of("eE");
    long exponent = 0;
    if (mark != std::string_view::npos) {
        std::string_view written = number.substr(mark + 1);
        if (written.starts_with('+')) written.remove_prefix(1);
        exponent = text::to_integer<int>(written).value_or(INT32_MAX);
    }
    std::string digits(number.substr(0, mark));
    if (const size_t point = digits.find('.'); point != std::string::npos) {
        digits.erase(point, 1);
        exponent -= static_cast<long>(digits.size() - point);
    }
    if (digits.find_first_not_of('0') == std::string::npos) return "0";
    for (; exponent < 0; ++exponent) {
        if (digits.back() != '0') return std::nullopt;
        digits.pop_back();
    }
    constexpr long beyond_any_integer = 32;
    return digits.append(std::min(exponent, beyond_any_integer), '0');
}

}  // namespace

const Tree::Value& Node::value() const {
    return document_->tree_.values[index_];
}

Kind Node::kind() const {
    return missing_key_.empty() ? value().kind : Kind::null;
}

bool Node::is(Kind expected) const {
    const Kind found = kind();
    if (found != expected && found != Kind::null) {
        reject(fmt::format("expected {}, found {}", name_of(expected), name_of(found)));
    }
    return found == expected;
}

std::vector<Node> Node::children() const {
    std::vector<Node> nodes;
    for (auto i = index_ + 1; i < value().end; i = document_->tree_.values[i].end) {
        nodes.push_back({*document_, i});
    }
    return nodes;
}

Node Node::operator[](std::string_view key) const {
    Node found(*document_, index_, key);
    if (!is(Kind::object)) return found;
    if (document_->collect_) document_->asked_.emplace_back(index_, key);
    const Tree& tree = document_->tree_;
    for (auto i = index_ + 1; i < value().end; i = tree.values[i].end) {
        if (!same_key(tree.view(tree.values[i].key), key)) continue;
        const Node match(*document_, i);
        if (found.missing_key_.empty() && found.key() != match.key()) {
            match.reject(fmt::format("repeats the key '{}'", found.key()));
        }
        found = match;
    }
    return found;
}

Node Node::required(std::string_view key) const {
    const Node member = (*this)[key];
    if (!member && kind() == Kind::object) member.reject("is required");
    return member;
}

std::vector<Node> Node::members() const {
    return is(Kind::object) ? children() : std::vector<Node>();
}

std::vector<Node> Node::elements() const {
    if (!is(Kind::array)) return {};
    std::vector<Node> nodes = children();
    for (const Node& node : nodes) {
        if (!node) node.reject("null is not allowed in an array");
    }
    return nodes;
}

std::string Node::key() const {
    const std::string_view key = document_->tree_.view(value().key);
    if (key.find('\0') != std::string_view::npos) reject("the key holds a NUL character");
    return std::string(key);
}

std::string_view Node::raw_string() const {
    return is(Kind::string) ? document_->tree_.view(value().text) : "";
}

std::string_view Node::view() const {
    const std::string_view content = raw_string();
    if (content.find('\0') != std::string_view::npos) reject("holds a NUL character");
    return content;
}

bool Node::boolean() const {
    return is(Kind::boolean) && document_->tree_.view(value().text) == "true";
}

std::uint64_t Node::integer_bits(std::int64_t min, std::uint64_t max) const {
    if (!is(Kind::number)) return 0;
    constexpr size_t longest_quote = 40;
    const std::string_view written = document_->tree_.view(value().text);
    const bool minus = written.starts_with('-');
    const auto digits = whole_digits(written.substr(minus ? 1 : 0));
    if (!digits) {
        reject(fmt::format("expected a whole number, found {}", written.substr(0, longest_quote)));
        return 0;
    }
    if (minus) {
        const auto number = text::to_integer<std::int64_t>("-" + *digits);
        if (number && *number >= min) return *number;
    } else {
        const auto number = text::to_integer<std::uint64_t>(*digits);
        if (number && std::cmp_greater_equal(*number, min) && *number <= max) return *number;
    }
    reject(
        fmt::format("{} is out of range ({} to {})", written.substr(0, longest_quote), min, max));
    return 0;
}

std::vector<std::string> Node::strings() const {
    return list([](const Node& element) { return element.string(); });
}

std::string Node::path() const {
    const Tree& tree = document_->tree_;
    std::string path = missing_key_.empty() ? "" : fmt::format(".{}", missing_key_);
    for (auto i = index_; i != 0; i = tree.values[i].parent) {
        const std::uint32_t parent = tree.values[i].parent;
        if (tree.values[parent].kind == Kind::object) {
            path.insert(0, "." + text::printable(tree.view(tree.values[i].key)));
            continue;
        }
        size_t position = 0;
        for (auto sibling = parent + 1; sibling != i; sibling = tree.values[sibling].end)
            ++position;
        path.insert(0, fmt::format("[{}]", position));
    }
    return path.starts_with('.') ? path.substr(1) : path;
}

void Node::reject(std::string_view cause) const {
    constexpr size_t max_problems = 1000;
    auto& problems = document_->problems_;
    if (problems.size() == max_problems) return;
    const std::string place = path();
    std::string line =
        fmt::format("{}: {}{}{}", document_->source_, place, place.empty() ? "" : ": ", cause);
    if (!document_->collect_) throw Error("{}", line);
    if (std::ranges::find(problems, line) == problems.end()) problems.push_back(std::move(line));
}

void Node::allow_only(std::span<const std::string_view> known) const {
    for (const Node& member : members()) {
        const std::string key = member.key();
        if (std::ranges::none_of(known, [&](std::string_view k) { return same_key(k, key); })) {
            member.reject("unknown key" + text::suggestion(key, known));
        }
    }
}

Document::Document(std::string_view text, std::string source, Encoding encoding, bool collect)
    : source_(std::move(source)), tree_(parse_tree(text, source_, encoding)), collect_(collect) {
    if (!root()) throw Error("{}: the document is null", source_);
    reject_repeated_keys();
}

void Document::reject_repeated_keys() const {
    std::vector<std::pair<std::string_view, std::uint32_t>> keys;
    for (std::uint32_t object = 0; object < tree_.values.size(); ++object) {
        if (tree_.values[object].kind != Kind::object) continue;
        keys.clear();
        for (auto i = object + 1; i < tree_.values[object].end; i = tree_.values[i].end) {
            keys.emplace_back(tree_.view(tree_.values[i].key), i);
        }
        std::ranges::sort(keys);
        for (size_t i = 1; i < keys.size(); ++i) {
            if (keys[i].first == keys[i - 1].first) {
                Node(*this, keys[i].second).reject("the key is repeated");
            }
        }
    }
}

Findings Document::findings() const {
    Findings found{.problems = problems_};
    std::ranges::sort(asked_);
    for (auto next = asked_.begin(); next != asked_.end();) {
        const std::uint32_t object = next->first;
        std::vector<std::string_view> known;
        for (; next != asked_.end() && next->first == object; ++next) known.push_back(next->second);
        for (const Node& member : Node(*this, object).children()) {
            const std::string_view key = tree_.view(member.value().key);
            if (std::ranges::none_of(known, [&](std::string_view k) { return same_key(k, key); })) {
                found.unknown_keys.push_back(fmt::format(
                    "{}: {}: unknown key{}", source_, member.path(), text::suggestion(key, known)));
            }
        }
    }
    return found;
}

}  // namespace stockade::json
