// A container's annotations and operator config, from create to each exec.
#pragma once

#include "bundle/annotations/annotations.hpp"
#include "oci/settings.hpp"
#include "oci/state/container.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// The operator config as it is now, which is for new containers only.
policy::OperatorFile current_operator_file(const Settings& settings);
void save_operator_file(const Container& container, const policy::OperatorFile& file);

// The policies that the container was created with.
bundle::Policies saved_policies(const Container& container);

// Puts on an exec's plan the jail profile and the Landlock rules that init has.
void reapply_policies(jail::Plan& plan, const Container& container,
                      const bundle::Policies& policies);

}  // namespace stockade::oci
