#pragma once

#include <string_view>

namespace stockade::text {

// Some editors put one at the start of a UTF-8 file.
inline std::string_view without_byte_order_mark(std::string_view text) {
    return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

}  // namespace stockade::text
