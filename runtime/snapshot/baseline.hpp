// What a volume's host folder contained at each path that a snapshot changes. `apply` compares it
// with the folder that it writes to, and so finds the files that have changed there since.
#pragma once

#include <map>
#include <string>

#include "runtime/snapshot/tree.hpp"

namespace stockade::snapshot {

inline constexpr size_t max_baseline_size = size_t{256} << 20;

// A file's type, mode and content, in a few words. It detects accidents, not forgeries.
std::string fingerprint(const Node& file);

class Baseline {
public:
    static Baseline read(std::string_view text, const std::string& source);
    std::string text() const;

    // The fingerprint of the host's file at `path`, which starts at the volume's root. Empty if
    // there was none. It matches no file if the host changed that one while the container ran.
    std::string_view at(const std::string& path) const;
    bool had_directory(const std::string& path) const;

    // Adds the paths that `writes` changes and `earlier`, the changes below them, does not.
    // A start must not depend on the volume's size, so this is done at the save, and change times
    // show which files of `host` are no longer as they were at `began_ns`.
    void extend(const Node& writes, const Node* earlier, const Node& host, std::int64_t began_ns,
                bool host_was_replaced);

private:
    std::map<std::string, std::string> files_;
};

}  // namespace stockade::snapshot
