// How a container comes to trust the proxy's authority: files under /dev/stockade, and the
// variables by which programs find them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/egress/launch.hpp"
#include "runtime/jail/plan.hpp"

namespace stockade::egress {

// "NAME=VALUE" for each placeholder and for the certificate bundle. All containers of the network
// namespace get these. Empty if they need neither.
std::vector<std::string> shared_variables(const Launch& launch);

// Adds `variables` to the program's environment, in place of any of the same name.
void set_variables(jail::Plan& plan, const std::vector<std::string>& variables);
// The same for a later process. If its caller names another certificate file than the first
// process had in `replaced`, that choice stays.
void set_later_variables(jail::Plan& plan, std::vector<std::string> variables,
                         const std::vector<std::string>& replaced);

// A regular file as the container will see it.
struct ContainerFile {
    std::string content;
    // False for a mounted file that a link led to, or that not everyone may read. Then only its
    // certificates are passed on, since the workload may not be meant to see the rest.
    bool is_public = false;
};
using ReadInContainer = std::function<std::optional<ContainerFile>(const std::string& path)>;

class TrustFiles {
public:
    // Adds the mounts and the variables to `plan`. `shared` is from shared_variables(); if it is
    // empty, nothing here does anything. The files' paths on the host start with `prefix`.
    TrustFiles(jail::Plan& plan, const std::vector<std::string>& shared, std::string prefix);
    TrustFiles() = default;

    // All that were set, and the workload's own that they replaced.
    const std::vector<std::string>& variables() const { return variables_; }
    const std::vector<std::string>& replaced() const { return replaced_; }

    // Before the fork. The bundle gets the certificates that the workload trusts, and `ca_files`.
    void write(const ReadInContainer& read, const std::vector<std::string>& ca_files,
               const std::string& selinux_label) const;
    // Once the proxy runs.
    void add_authority(std::string_view certificate) const;
    // They stay visible where they are mounted.
    void remove() const;

private:
    std::string bundle(const ReadInContainer& read) const;

    std::string prefix_;
    std::string working_directory_;
    std::vector<std::string> variables_;
    std::vector<std::string> replaced_;
};

// The PEM certificates in `text`, without keys or anything else.
std::string certificates_in(std::string_view text);
// Reads one of the operator's egress.caFiles. Throws if it has no certificate.
std::string read_ca_file(const std::string& path);

}  // namespace stockade::egress
