// The annotations under "run.oci.", which crun defines and Podman and Buildah set.
#pragma once

#include <string_view>

#include "bundle/compile/compile.hpp"

namespace stockade::bundle {

inline constexpr std::string_view keep_groups_annotation = "run.oci.keep_original_groups";

// Whether the container's processes keep the caller's supplementary groups.
bool keeps_original_groups(const Spec& spec);

// The mount option that applies linux.mountLabel, as in context="LABEL". Empty without a label.
std::string label_option(const Spec& spec, const Options& options);

// Adds a warning for each of the other annotations.
void note_unsupported_annotations(const Spec& spec, jail::Plan& plan);

}  // namespace stockade::bundle
