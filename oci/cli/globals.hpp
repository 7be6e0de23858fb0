#pragma once

#include <string_view>

#include "oci/cli/command.hpp"

namespace stockade::cli {

// What the help and the manual say first.
inline constexpr std::string_view overview =
    "Engines call it as they call runc. 'stockade setup' prints their configuration,\n"
    "and 'stockade doctor' checks the host.\n"
    "\n"
    "The annotations io.stockade.jail, io.stockade.landlock, io.stockade.egress,\n"
    "io.stockade.snapshot and io.stockade.vm add to a container. The operator's floors\n"
    "and grants are in /etc/stockade/config.json, or a user's in\n"
    "~/.config/stockade/config.json.\n"
    "\n"
    "The flags below come before the command.";

// The flags that come before the command.
std::span<const Flag> global_flags();

void configure_log(const Arguments& globals, bool runc_format);
oci::Settings read_settings(const Arguments& globals, const std::string& program);

}  // namespace stockade::cli
