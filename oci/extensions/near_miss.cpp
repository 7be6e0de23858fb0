#include "oci/extensions/near_miss.hpp"

#include <vector>

#include "oci/extensions/extension.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {

std::optional<std::string> intended_annotation(std::string_view key) {
    if (key.starts_with(annotation_prefix)) return std::nullopt;
    // Only the start is read: our name, perhaps with a domain on either side, and then a feature.
    constexpr size_t start_size = 48;
    constexpr std::string_view name[] = {"stockade"};
    bool after_name = false;
    for (const std::string_view word : text::words(key.substr(0, start_size), "./_-: \t")) {
        if (!after_name) {
            // The check of the length spares most words the costlier one.
            after_name = word.size() + 2 >= name[0].size() && text::nearest(word, name).has_value();
            continue;
        }
        for (const Extension* extension : all_extensions()) {
            const std::string_view feature = extension->annotation.key;
            if (!feature.empty() && text::nearest(word, {&feature, 1})) {
                return fmt::format("{}{}", annotation_prefix, feature);
            }
        }
    }
    return std::nullopt;
}

}  // namespace stockade::oci
