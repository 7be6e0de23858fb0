#include "bundle/compile/crun_annotations.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::bundle {
namespace {

constexpr std::string_view context_annotation = "run.oci.mount_context_type";

std::string_view value_of(const Spec& spec, std::string_view key, std::string_view otherwise) {
    const auto found = std::ranges::find(spec.annotations, key, &StringMap::value_type::first);
    return found == spec.annotations.end() ? otherwise : std::string_view(found->second);
}

}  // namespace

bool keeps_original_groups(const Spec& spec) {
    return value_of(spec, keep_groups_annotation, "0") != "0";
}

std::string label_option(const Spec& spec, const Options& options) {
    constexpr std::string_view types[] = {"context", "fscontext", "defcontext", "rootcontext"};
    const std::string_view type = value_of(spec, context_annotation, types[0]);
    if (std::ranges::count(types, type) == 0) {
        throw Error("{}: annotation {}: '{}' is not one of {}", options.source, context_annotation,
                    type, text::join(types, ", "));
    }
    const std::string& label = spec.linux.mount_label;
    return label.empty() ? "" : fmt::format("{}=\"{}\"", type, label);
}

void note_unsupported_annotations(const Spec& spec, jail::Plan& plan) {
    for (const auto& [key, value] : spec.annotations) {
        const bool supported = key == keep_groups_annotation || key == context_annotation;
        if (supported || !key.starts_with("run.oci.")) continue;
        plan.notes.push_back(
            {.layer = "annotations",
             .text = fmt::format("ignoring annotation {}, which only crun supports", key)});
    }
}

}  // namespace stockade::bundle
