#include "runtime/sys/json_copy.hpp"

#include "runtime/sys/error.hpp"

namespace stockade::json {
namespace {

void copy_number(const Node& node, Writer& out) {
    try {
        out.value(node.integer<std::uint64_t>());
    } catch (const Error&) {
        out.value(node.integer<std::int64_t>());
    }
}

}  // namespace

void copy(const Node& node, Writer& out) {
    switch (node.kind()) {
        case Kind::null:
            out.null();
            break;
        case Kind::boolean:
            out.value(node.boolean());
            break;
        case Kind::number:
            copy_number(node, out);
            break;
        case Kind::string:
            out.value(node.view());
            break;
        case Kind::array:
            out.array([&] {
                for (const Node& element : node.elements()) copy(element, out);
            });
            break;
        case Kind::object:
            out.object([&] {
                for (const Node& member : node.members()) {
                    copy(member, out.key(member.key()));
                }
            });
            break;
    }
}

}  // namespace stockade::json
