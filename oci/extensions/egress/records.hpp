// What the state folder contains about egress. A policy belongs to a network namespace, which
// several containers may share, so there is a record of each namespace and one of each container.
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
    static void remove(const Folder& folder);
    // Without opening anything, since it is asked of every container.
    static bool exists(FdRef root, const std::string& id);

    ino_t netns = 0;
    std::string netns_path;  // Empty if the namespace was made for this container.
    std::string log;
    std::vector<std::string> variables;  // For every process: placeholders, never a secret.
    // The workload's own values of some of those. The first release did not record them.
    std::optional<std::vector<std::string>> replaced;
};

// ROOT/ID/egress-cgroup.json: the cgroup of a proxy that was made before its namespace was known.
// It exists only during `create`, until the namespace's record has it.
struct EarlyCgroup {
    static std::optional<EarlyCgroup> load(const Folder& folder);
    void save(const Folder& folder) const;
    static void remove(const Folder& folder);

    cgroup::Location location;
};

// ROOT/.egress/INODE.json
struct GuardedNetns {
    struct Member {
        std::string id;
        sys::ProcessIdentity init;
    };

    // Nothing if there is none. It may be that of an ended namespace whose inode has been reused.
    static std::optional<GuardedNetns> load(const std::string& root, ino_t inode);
    // The inodes of all that have a record.
    static std::vector<ino_t> list(const std::string& root);
    // Only while holding the NetnsLock.
    void save(const std::string& root) const;
    static void remove(const std::string& root, ino_t inode);

    // ROOT/ID/egress-spare.json: a copy, so that `delete` finds the proxy if the record is damaged.
    static std::optional<GuardedNetns> load_spare(const Folder& folder, ino_t inode);
    void save_spare(const Folder& folder) const;

    // Whether its proxy or one of its containers runs, and so the namespace still exists.
    bool is_alive() const;

    ino_t inode = 0;
    std::string owner;
    std::string path;    // By which the owner joined it, if it did.
    std::string floor;   // Empty if there is none.
    std::string policy;  // The owner's, or empty. A live change is known only to the monitor.
    std::string log;
    std::vector<std::string> variables;
    std::string certificate;
    cgroup::Location cgroup;
    sys::ProcessIdentity proxy;  // The monitor. Under the first release, the proxy itself.
    bool ready = false;          // The firewall is installed.
    std::vector<Member> members;

    // The first release's proxy has no control socket, and its record has none of these.
    bool has_monitor = false;
    std::string operator_config;  // The path of the file that the grants came from.
    std::string pod_namespace;
    bool serves_vm = false;  // The firewall has the rules for a micro-VM.
};

// ROOT/.egress/INODE.sock
std::string control_socket_path(const std::string& root, ino_t inode);

// The right to change one namespace's record, proxy and firewall.
class NetnsLock {
public:
    NetnsLock(const std::string& root, ino_t inode);
    NetnsLock(const NetnsLock&) = delete;
    NetnsLock& operator=(const NetnsLock&) = delete;
    ~NetnsLock();

private:
    std::string name_;
    Fd folder_;
    Fd file_;
};

// The inode of a namespace's file; 0 if the path leads nowhere.
ino_t netns_inode(const std::string& path);
std::string netns_path_of(pid_t pid);

}  // namespace stockade::oci
