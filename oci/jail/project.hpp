// `stockade jail --project`: what an ordinary tool needs to work in one folder, and no more.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oci/jail/project_guard.hpp"
#include "runtime/library/run.hpp"

namespace stockade::oci {

class Project final : public library::JailSetup {
public:
    // Adds the project in the current folder to `config`, whose own mounts take precedence.
    explicit Project(JailConfig& config);

    const std::string& folder() const { return folder_; }
    const std::string& home() const { return home_; }
    const std::vector<jail::Link>& links() const { return links_; }

    void adjust(jail::Plan& plan) override;
    std::vector<std::string> find_masks() override;
    void on_exit(int exit_code) override;

private:
    bool is_replaced(const std::string& destination) const;
    void add(JailConfig& config, JailConfig::Mount mount) const;
    void add_system(JailConfig& config);
    void add_etc(JailConfig& config) const;

    std::string folder_;
    std::string home_;
    std::vector<std::string> homes_;  // The caller's, on the host.
    std::vector<std::string> given_;  // The destinations of the caller's own mounts.
    std::vector<jail::Link> links_;
    std::optional<ProjectGuard> guard_;
};

// Throws if a jail must not get `folder` as its project. All paths are canonical.
void check_project_folder(const std::string& folder, const std::vector<std::string>& homes);

// If the host has the command's program and the jail does not, the flag that would add it.
std::optional<std::string> advise_on_program(const JailConfig& config,
                                             const library::Command& command);

}  // namespace stockade::oci
