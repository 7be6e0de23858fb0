#include "runtime/cgroup/companion/encode.hpp"

#include <cstdint>
#include <cstdlib>

#include "runtime/cgroup/variant.hpp"

namespace stockade::cgroup::systemd {
namespace {

int append_basic(sd_bus_message* message, char type, Words& words) {
    const auto append = [&](auto value) {
        return sd_bus_message_append_basic(message, type, &value);
    };
    switch (type) {
        case 's':
            return sd_bus_message_append_basic(message, type, words.take());
        case 'b':
            return append(int{std::string_view(words.take()) == "true"});
        case 'd':
            return append(std::strtod(words.take(), nullptr));
        case 'y':
            return append(words.take_integer<std::uint8_t>());
        case 'n':
            return append(words.take_integer<std::int16_t>());
        case 'q':
            return append(words.take_integer<std::uint16_t>());
        case 'i':
            return append(words.take_integer<std::int32_t>());
        case 'u':
            return append(words.take_integer<std::uint32_t>());
        case 'x':
            return append(words.take_integer<std::int64_t>());
        case 't':
            return append(words.take_integer<std::uint64_t>());
        default:
            return -EINVAL;
    }
}

template <class Body>
void append_container(sd_bus_message* message, char kind, std::string_view contents,
                      const Body& body) {
    check(sd_bus_message_open_container(message, kind, std::string(contents).c_str()),
          "encode a property");
    body();
    check(sd_bus_message_close_container(message), "encode a property");
}

// Appends a value for each type in `signature`.
void append_values(sd_bus_message* message, std::string_view signature, Words& words) {
    while (!signature.empty()) {
        const std::string_view type = signature.substr(0, first_type_length(signature));
        signature.remove_prefix(type.size());
        if (type.starts_with('a')) {
            append_container(message, SD_BUS_TYPE_ARRAY, type.substr(1), [&] {
                for (auto left = words.take_integer<size_t>(); left > 0; --left) {
                    append_values(message, type.substr(1), words);
                }
            });
        } else if (type.starts_with('(')) {
            const std::string_view members = type.substr(1, type.size() - 2);
            append_container(message, SD_BUS_TYPE_STRUCT, members,
                             [&] { append_values(message, members, words); });
        } else {
            check(append_basic(message, type[0], words), "encode a property");
        }
    }
}

}  // namespace

void append_properties(sd_bus_message* message, Words words) {
    append_container(message, SD_BUS_TYPE_ARRAY, "(sv)", [&] {
        while (!words.empty()) {
            append_container(message, SD_BUS_TYPE_STRUCT, "sv", [&] {
                append_values(message, "s", words);
                const char* signature = words.take();
                append_container(message, SD_BUS_TYPE_VARIANT, signature,
                                 [&] { append_values(message, signature, words); });
            });
        }
    });
}

}  // namespace stockade::cgroup::systemd
