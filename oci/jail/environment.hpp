// The environment of a program under `stockade jail`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace stockade::oci {

// Entries of the form NAME=VALUE.
using Environment = std::vector<std::string>;

Environment caller_environment();

// What `--project` passes on: the search path, the terminal, the language and the user's name.
Environment harmless_variables(const Environment& caller);

// Takes "NAME=VALUE", or "NAME" for the caller's value. Without one, the variable is unset.
void set_variable(Environment& environment, std::string_view written, const Environment& caller);

// Replaces the "~" of "~" or "~/PATH" with the caller's HOME.
std::string expand_tilde(std::string path);

// Adds the usual PATH if there is none.
void ensure_path(Environment& environment);

}  // namespace stockade::oci
