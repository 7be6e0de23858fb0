#pragma once

#include <string>
#include <vector>

#include "bundle/compile/host.hpp"

namespace stockade::bundle {

// What a valid config asks for and this host or caller cannot give, each as "PATH: CAUSE".
std::vector<std::string> unmet_needs(const Spec& spec, const Host& host);
std::vector<std::string> unmet_needs(const Process& process, const Host& host);

}  // namespace stockade::bundle
