// Boost.JSON's own tree would hide repeated keys and round large numbers, so its parser fills ours.
#include "runtime/sys/json_tree.hpp"

#include <boost/assert/source_location.hpp>

// Otherwise each of the parser's error sites points to its source file, and those pointers take a
// page of every process's memory.
#undef BOOST_CURRENT_LOCATION
#define BOOST_CURRENT_LOCATION ::boost::source_location(nullptr, 0, nullptr)

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>

#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/error.hpp"

namespace stockade::json {
namespace {

using Text = boost::json::string_view;
using Code = boost::system::error_code;

class Builder {
public:
    static constexpr size_t max_object_size = SIZE_MAX;
    static constexpr size_t max_array_size = SIZE_MAX;
    static constexpr size_t max_key_size = SIZE_MAX;
    static constexpr size_t max_string_size = SIZE_MAX;

    Tree tree;

    static bool on_document_begin(Code&) { return true; }
    static bool on_document_end(Code&) { return true; }
    static bool on_comment_part(Text, Code&) { return true; }
    static bool on_comment(Text, Code&) { return true; }

    bool on_object_begin(Code& code) { return open(Kind::object, code); }
    bool on_array_begin(Code& code) { return open(Kind::array, code); }
    bool on_object_end(size_t, Code&) { return close(); }
    bool on_array_end(size_t, Code&) { return close(); }

    bool on_key_part(Text part, size_t, Code&) { return append(part); }
    bool on_string_part(Text part, size_t, Code&) { return append(part); }
    bool on_number_part(Text part, Code&) { return append(part); }
    bool on_key(Text rest, size_t, Code&) {
        key_ = finish(rest);
        return true;
    }

    bool on_string(Text rest, size_t, Code& code) { return add(Kind::string, rest, code); }
    bool on_int64(std::int64_t, Text rest, Code& code) { return add(Kind::number, rest, code); }
    bool on_uint64(std::uint64_t, Text rest, Code& code) { return add(Kind::number, rest, code); }
    bool on_double(double, Text rest, Code& code) { return add(Kind::number, rest, code); }
    bool on_bool(bool flag, Code& code) {
        return add(Kind::boolean, flag ? "true" : "false", code);
    }
    bool on_null(Code& code) { return add(Kind::null, "", code); }

private:
    std::uint32_t count() const { return static_cast<std::uint32_t>(tree.values.size()); }

    bool append(Text part) {
        tree.bytes.append(part.data(), part.size());
        return true;
    }

    Tree::Slice finish(Text rest) {
        append(rest);
        const auto end = static_cast<std::uint32_t>(tree.bytes.size());
        const std::uint32_t start = std::exchange(start_, end);
        return {start, end - start};
    }

    bool add(Kind kind, Text rest, Code& code) {
        if (count() == max_values) {
            code = boost::json::error::array_too_large;
            return false;
        }
        tree.values.push_back({std::exchange(key_, {}), finish(rest), parent_, count() + 1, kind});
        return true;
    }

    bool open(Kind kind, Code& code) {
        if (!add(kind, "", code)) return false;
        parent_ = count() - 1;
        return true;
    }

    bool close() {
        tree.values[parent_].end = count();
        parent_ = tree.values[parent_].parent;
        return true;
    }

    Tree::Slice key_;
    std::uint32_t start_ = 0;
    std::uint32_t parent_ = 0;
};

std::string explain(const Code& code, std::string_view before, std::string_view after) {
    using boost::json::error;
    if (code == error::too_deep) return fmt::format("nested deeper than {} levels", max_depth);
    if (code == error::array_too_large) return fmt::format("more than {} values", max_values);
    if (code == error::incomplete) return "syntax error: the text ends too early";
    if (code == error::extra_data) return "syntax error: text follows the end of the document";
    if (after.starts_with('/') || after.starts_with('#'))
        return "syntax error: JSON has no comments";
    const size_t last = before.find_last_not_of(" \t\r\n");
    if (last != std::string_view::npos && before[last] == ',' &&
        (after.starts_with('}') || after.starts_with(']'))) {
        return fmt::format("syntax error: a comma before '{}'", after[0]);
    }
    if (after.empty()) return "syntax error";
    if ((after[0] & 0x80) != 0) return "syntax error: not UTF-8, or a typographic quote or space";
    return fmt::format("syntax error at '{}'", after[0]);
}

}  // namespace

Tree parse_tree(std::string_view text, std::string_view source, Encoding encoding) {
    text = stockade::text::without_byte_order_mark(text);
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
        throw Error("{}: the text is UTF-16; save it as UTF-8", source);
    }
    boost::json::parse_options options;
    options.max_depth = max_depth;
    options.allow_invalid_utf8 = encoding == Encoding::any_bytes;
    boost::json::basic_parser<Builder> parser(options);
    Tree& tree = parser.handler().tree;
    tree.bytes.reserve(text.size());
    tree.values.reserve(std::min(text.size() / 12, max_values));

    Code code;
    const size_t used =
        parser.write_some(false, text.empty() ? "" : text.data(), text.size(), code);
    if (!code && used < text.size()) code = boost::json::error::extra_data;
    if (!code) return std::move(tree);

    const std::string_view before = text.substr(0, used);
    throw Error("{}: line {}, column {}: {}", source, std::ranges::count(before, '\n') + 1,
                used - before.rfind('\n'), explain(code, before, text.substr(used)));
}

}  // namespace stockade::json
