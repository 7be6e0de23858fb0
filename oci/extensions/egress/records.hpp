// What the state folder holds about egress. A policy belongs to a network namespace, which several
// containers may share, so there is a record of each namespace as well as of each container.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oci/state/folder.hpp"
#include "runtime/cgroup/location.hpp"
#include "runtime/sys/process.hpp"

namespace stockade::oci {

// ROOT/ID/egress.json
struct Membership {
    static std::optional<Membership> load(const Folder& folder);
    void save(const Folder& folder) const;

    ino_t netns = 0;
    std::string netns_path;  // Empty if the namespace was made for this container.
    std::string log;
    std::vector<std::string> variables;  // For every process: placeholders, never a secret.
};

// ROOT/.egress/INODE.json
struct GuardedNetns {
    struct Member {
        std::string id;
        sys::ProcessIdentity init;
    };

    // Nothing if there is none. It may be that of an ended namespace whose inode has been reused.
    static std::optional<GuardedNetns> load(const std::string& root, ino_t inode);
    // Whether a process of its own is alive, and so the namespace too.
    bool is_alive() const;

    // Changes are made only while this descriptor is held.
    [[nodiscard]] static Fd lock(const std::string& root);
    void save(const std::string& root) const;
    void remove(const std::string& root) const;

    ino_t inode = 0;
    std::string owner;
    std::string path;   // By which the owner joined it, if it did.
    std::string floor;  // Empty if there is none, as is `policy`.
    std::string policy;
    std::string log;
    std::vector<std::string> variables;
    std::string certificate;
    cgroup::Location cgroup;
    sys::ProcessIdentity proxy;
    bool ready = false;  // The firewall is up.
    std::vector<Member> members;
};

}  // namespace stockade::oci
