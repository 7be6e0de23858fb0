// What a container with secrets is given in place of their values.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/egress/launch.hpp"
#include "runtime/jail/plan.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::egress {

// "NAME=VALUE" for each placeholder, and for each variable by which programs find the bundle.
std::vector<std::string> secret_variables(const std::vector<Secret>& secrets);
// Adds them to the program's environment, in place of any of the same name.
void set_variables(jail::Plan& plan, const std::vector<std::string>& variables);

// Has the plan mount the file `path` as the container's certificate bundle.
void mount_certificates(jail::Plan& plan, const std::string& path);
// Opens a regular file of the container's root; empty if there is none.
using OpenInImage = std::function<Fd(const std::string& path)>;

// Makes it, with the certificates that the image trusts, or else those that the host does. The
// proxy's own is appended once it runs.
void write_certificates(const std::string& path, const OpenInImage& open_in_image = {},
                        const std::string& selinux_label = {});
void append_certificate(const std::string& path, std::string_view certificate);

}  // namespace stockade::egress
