#pragma once

#include <string_view>

namespace stockade::oci {

inline constexpr std::string_view spec_version = "1.3.0";

std::string_view version();
std::string_view commit();

}  // namespace stockade::oci
