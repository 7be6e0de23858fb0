// The parts of a compilation. Each fills in its share of the plan, and its notes.
#pragma once

#include "bundle/compile/compile.hpp"

namespace stockade::bundle {

void compile_root(const Spec& spec, const Options& options, jail::Plan& plan);

void compile_process(const Spec& spec, const Process& process, const Host& host,
                     const Options& options, jail::Plan& plan);

}  // namespace stockade::bundle
