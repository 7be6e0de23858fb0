#pragma once

#include <string>

#include "bundle/annotations/annotations.hpp"
#include "bundle/compile/compile.hpp"
#include "oci/lifecycle/egress.hpp"
#include "oci/lifecycle/handover.hpp"
#include "oci/settings.hpp"

namespace stockade::criu {
struct Options;
}

namespace stockade::oci {

struct CreateRequest {
    std::string id;
    std::string bundle = ".";
    std::string config;  // Empty: the bundle's config.json.
    bool no_pivot = false;
    bool no_new_keyring = false;
    Handover handover;
    // Saved processes take the place of the program, and run at once.
    const criu::Options* restore = nullptr;
};

// Every decision about a new container. Nothing of it exists yet.
struct Prepared {
    std::string config_text;
    bundle::Spec spec;
    policy::OperatorFile operator_file;
    bundle::Policies policies;
    cgroup::Request cgroup;
    Record record;
    jail::Plan plan;
    EgressPlan egress;
};

// Reads, validates and compiles the bundle.
Prepared prepare(const Settings& settings, const CreateRequest& request);

// Where compiled seccomp filters are kept.
std::string filter_cache(const Settings& settings);

}  // namespace stockade::oci
