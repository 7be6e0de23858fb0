// Works out what the kernel is about to deny, from the same rules. Only root can read the kernel's
// own account, through the audit system.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/landlock/log/denial.hpp"
#include "runtime/landlock/ruleset.hpp"
#include "runtime/landlock/watch/target.hpp"

namespace stockade::landlock {

class Judge {
public:
    // Pins the rules as the process did, so it must be made before that has changed any file.
    Judge(Ruleset ruleset, FdRef root);

    // What the ruleset lacks for the attempt: nothing if it is allowed. The paths are raw bytes.
    std::vector<Denial> denials(const Target& target, const Attempt& attempt);

private:
    using Access = sys::landlock::Access;

    struct Granted {
        Access access = 0;
        std::string writable;  // The topmost directory above the path where files may be made.
    };

    Granted granted_at(const Target& target, const Place& place);
    void require(const Target& target, const Place& place, Access access,
                 std::vector<Denial>& denials);
    void require_of_parent(const Target& target, const Place& place, Access access,
                           std::vector<Denial>& denials);
    void judge_move(const Target& target, const Attempt& attempt, std::vector<Denial>& denials);
    void require_no_gain(const Target& target, const Place& from, const Place& to,
                         std::vector<Denial>& denials);
    void require_port(Access access, std::uint16_t port, std::vector<Denial>& denials) const;

    Ruleset ruleset_;
    std::map<Inode, Access> by_inode_;
    // The rules on files, by path. On overlayfs a file's inode number can change when it is first
    // written, while the rule stays on it.
    std::multimap<std::string, std::pair<Fd, Access>> open_files_;
    // Landlock lets a process connect to the sockets that were made under its own policy.
    std::set<std::string> own_sockets_;
};

}  // namespace stockade::landlock
