#pragma once

#include <string>

#include "oci/executor/executor.hpp"

namespace stockade::oci {

// Reads and validates the bundle, and plans its container.
Prepared prepare(const Settings& settings, const CreateRequest& request);

struct PlanOptions {
    std::string bundle_dir;  // Absolute.
    std::string source;      // Names the config in errors.
    std::string cache_dir;   // For seccomp filters; empty for none.
    // Off for `validate`, which is not told the cgroup driver that an engine would choose.
    bool locates_cgroup = true;
    bool shares_stderr = false;  // Warnings would appear in the program's own output.
};

// Makes every decision about a container from `prepared.spec`, which is valid, and
// `prepared.policies`. It makes nothing, so `validate` calls it as `create` does.
void make_plan(const Settings& settings, const CreateRequest& request, const PlanOptions& options,
               Prepared& prepared);

// Where compiled seccomp filters are kept.
std::string filter_cache(const Settings& settings);

}  // namespace stockade::oci
