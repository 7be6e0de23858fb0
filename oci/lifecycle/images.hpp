// What checkpoint and restore must agree on, and the files that we put beside CRIU's images.
#pragma once

#include <string>
#include <vector>

#include "bundle/annotations/annotations.hpp"
#include "bundle/spec/spec.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// The name by which CRIU knows each of our standard streams, if a later restore can put another
// in its place; otherwise "/dev/null".
std::vector<std::string> name_streams();

// CRIU's key for a network or PID namespace that the container joined. runc uses the same.
const char* external_namespace_key(int type);

// A mount that CRIU cannot make again, and is handed at restore.
struct ExternalMount {
    std::string destination;
    std::string key;
    std::string source;
};
std::vector<ExternalMount> external_mounts(const jail::Root& root);

struct Confinement {
    const bundle::Spec& spec;
    const bundle::Policies& policies;
    bool has_egress = false;  // Perhaps that of the network namespace which it joined.
};

// A restored process has the protections that it had when it was saved, whatever the config that
// restores it says. These record the former, and refuse a config that asks for more.
void write_image_records(const std::string& images, const std::vector<std::string>& streams,
                         const Confinement& confinement);
void require_protections(const std::string& images, const Confinement& confinement,
                         bool replaces_label);
std::vector<std::string> read_streams(const std::string& images);

// Throws if the container has a layer that CRIU would lose without a word.
void require_no_landlock(const bundle::Policies& policies);

}  // namespace stockade::oci
