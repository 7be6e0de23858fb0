#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace stockade::oci {

// The annotation of ours that `key` was probably meant to be, if it lacks our exact prefix. The
// spec says to ignore such a key, which would silently mean no protection.
std::optional<std::string> intended_annotation(std::string_view key);

}  // namespace stockade::oci
