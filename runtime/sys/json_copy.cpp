#include "runtime/sys/json_copy.hpp"

namespace stockade::json {

void copy(const Node& node, Writer& out) {
    switch (node.kind()) {
        case Kind::null:
            out.null();
            break;
        case Kind::boolean:
            out.value(node.boolean());
            break;
        case Kind::number:
            out.value(node.integer<std::int64_t>());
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
