// What a container has from outside, which CRIU cannot save and is given again at restore.
#pragma once

#include <string>
#include <vector>

#include "oci/state/container.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::oci {

// The name by which CRIU knows each of our standard streams, if a later restore can put another
// in its place; otherwise "/dev/null".
std::vector<std::string> name_streams();
void write_streams(const std::string& images, const std::vector<std::string>& streams);
std::vector<std::string> read_streams(const std::string& images);

// CRIU's key for a network or PID namespace that the container joined. runc uses the same.
const char* external_namespace_key(int type);

// A mount of one of the host's files. CRIU's key for it is its destination.
struct ExternalMount {
    std::string destination;
    std::string source;
};
std::vector<ExternalMount> external_mounts(const jail::Root& root);

// Saves the container's report, with the destinations of its external mounts.
void save_report(const Container& container, const jail::Report& report, const jail::Root& root);
std::vector<std::string> saved_external_mounts(const Container& container);

}  // namespace stockade::oci
