// The value of io.stockade.jail and floor.jail, as in "hardened keep=chown allow=ptrace".
#pragma once

#include <string>
#include <vector>

#include "runtime/jail/harden.hpp"
#include "runtime/policy/written.hpp"

namespace stockade::oci {

jail::Hardening parse_hardening(const policy::Written& written);

// What both allow: `vmm` if either asks for it, and only the exceptions that both make.
jail::Hardening narrower_of(const jail::Hardening& first, const jail::Hardening& second);

// "hardened" or "vmm".
std::string profile_name(const jail::Hardening& hardening);
// One word for each exception, in a fixed order.
std::vector<std::string> exception_words(const jail::Hardening& hardening);

}  // namespace stockade::oci
