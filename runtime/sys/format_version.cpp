#include "runtime/sys/format_version.hpp"

namespace stockade::json {

int read_version(const Node& object, int newest) {
    const Node node = object.required("version");
    const int version = node.integer<int>(1);
    if (version <= newest) return version;
    const std::string known = newest == 1 ? "version 1" : fmt::format("versions 1 to {}", newest);
    try {
        node.reject(fmt::format("format {} is from a later release; this one reads only {}",
                                version, known));
    } catch (const Error& error) {
        throw NewerFormat("{}", error.what());
    }
    return version;
}

}  // namespace stockade::json
