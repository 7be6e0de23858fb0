#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/jail/layer.hpp"

namespace stockade::jail {

using Stage = std::span<const Layer* const>;

// A new PID or time namespace contains only the children of the process that made it, so the
// pipeline has two stages, with a fork between them.
Stage outer_stage();
Stage inner_stage();

// Applies the layers of `stage` that the plan wants. An error names its layer.
void apply(Stage stage, const Plan& plan, Context& context);

// The names of the layers that the plan wants, in order.
std::vector<std::string_view> wanted_layers(const Plan& plan);

// Completes `report`: each wanted layer that was not skipped is checked against `status`, and is
// recorded as applied or failed.
void verify(const Plan& plan, const sys::ThreadStatus& status, Report& report);

}  // namespace stockade::jail
