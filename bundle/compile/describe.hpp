#pragma once

#include <string>

#include "runtime/jail/plan.hpp"

namespace stockade::bundle {

// A table of the layers that the plan wants, in order, and what each will do in the config's
// words. It leaves out the environment's values, which may be secrets.
std::string describe_plan(const jail::Plan& plan);

}  // namespace stockade::bundle
