// Predicts where a path leads in a jail whose mounts have not been made yet.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/library/files.hpp"

namespace stockade::library {

class MountTree {
public:
    // Both must outlive the tree, and each mount must have its `place`.
    MountTree(const std::vector<ResolvedMount>& mounts, const std::vector<jail::Link>& links);

    // `path` with every link followed as the jail would follow it, but for the mount `ignored`.
    std::string resolve(const std::string& path, const ResolvedMount* ignored = nullptr) const;
    // The host's file at a resolved path. Nothing if that is not in a bind.
    std::optional<std::string> on_host(const std::string& place,
                                       const ResolvedMount* ignored = nullptr) const;

private:
    std::optional<std::string> link_at(const std::string& place,
                                       const ResolvedMount* ignored) const;

    std::multimap<std::string, const ResolvedMount*> mounts_;
    const std::vector<jail::Link>& links_;
};

// Sets each mount's `place`, and sorts by it so that no mount hides another. Throws if two have
// the same place.
void order_mounts(std::vector<ResolvedMount>& mounts, const std::vector<jail::Link>& links);

}  // namespace stockade::library
