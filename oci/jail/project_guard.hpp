// Keeps a jail from changing the files of its project that Git, an editor or a shell would run
// later, outside the jail.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/jail/plan.hpp"
#include "runtime/sys/fd.hpp"

namespace stockade::oci {

class ProjectGuard {
public:
    // `project` is canonical. A file at or below one of the `exempt` paths is not protected.
    // `more` are further files to protect if they are in the project.
    ProjectGuard(std::string project, std::vector<std::string> exempt,
                 const std::vector<std::string>& more = {});
    ProjectGuard(const ProjectGuard&) = delete;
    ProjectGuard& operator=(const ProjectGuard&) = delete;
    ~ProjectGuard();

    std::vector<jail::SelfBind> binds() const;
    // No mount can protect a file that is missing, or one that the host replaces meanwhile.
    void warn_of_changes() const;

private:
    static constexpr int max_includes = 10;  // Git's own limit on their depth.

    std::string locate(const std::string& base, const std::string& written) const;
    void protect(const std::string& path, int links_left = 40);
    void protect_hooks(const std::string& folder);
    void protect_git_config(const std::string& path, int includes_left = max_includes);
    void protect_named_files(const std::string& config, int includes_left = max_includes);
    void protect_repository();
    std::string find_git_folder();
    void add_placeholder(const std::string& git_folder);

    std::string project_;
    std::vector<std::string> exempt_;
    std::map<std::string, bool> binds_;  // True for read-only.
    std::map<std::string, std::optional<struct stat>> at_start_;
    Fd git_folder_;  // Locked while the placeholder is in use.
};

// The values of `key` in a file in Git's config syntax, from the sections whose names start with
// `section`. So "include" also finds those of includeIf. Both names are in lower case.
std::vector<std::string> git_config_values(std::string_view content, std::string_view section,
                                           std::string_view key);

}  // namespace stockade::oci
