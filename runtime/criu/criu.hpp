// Drives CRIU through its RPC interface, which alone reports each stage as it is reached.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/sys/process.hpp"

namespace stockade::criu {

struct Options {
    // The numbers are those of CRIU's rpc.proto.
    enum class Operation { dump = 1, restore = 2, pre_dump = 4 };
    enum class CgroupMode { ignore = 0, soft = 3, full = 4, strict = 5, usual = 6 };
    enum class Switch {
        leave_running = 3,
        external_unix_sockets = 4,
        tcp_established = 5,
        shell_job = 7,
        file_locks = 8,
        auto_dedup = 16,
        link_remap = 18,
        tcp_skip_in_flight = 46,
        lazy_pages = 48,
    };
    using Pairs = std::vector<std::pair<std::string, std::string>>;

    Operation operation = Operation::dump;
    std::string images;
    std::string work;    // For the log. Empty: with the images.
    std::string parent;  // Earlier images, relative to `images`.
    std::vector<Switch> switches;
    CgroupMode cgroup_mode = CgroupMode::usual;
    std::string page_server;
    int page_server_port = 0;
    std::string lsm_profile;
    std::string lsm_mount_context;

    pid_t pid = 0;
    std::string root;
    std::string freezer;
    Pairs external_mounts;  // Dump: mount point and key. Restore: key and source.
    std::vector<std::string> externals;
    std::vector<std::pair<std::string, int>> inherited;  // A key, and a descriptor of CRIU's.
    Pairs joined_namespaces;                             // Type and path.
    Pairs cgroup_roots;                                  // Controller and path.
};

// A stage that CRIU has reached, such as "post-dump". It waits until that has been dealt with.
struct Notice {
    std::string stage;
    pid_t pid = 0;
    Fd attached;
};

// `chosen`, or the criu on PATH. Throws if there is none.
std::string find_program(const std::string& chosen);

// One CRIU process, for one operation.
class Session {
public:
    struct Launch {
        std::string program;
        // Its descriptors from 0 up. A restored process can inherit them.
        std::vector<FdRef> descriptors;
        FdRef cgroup;                   // A v2 directory to start in.
        std::function<void()> prepare;  // Runs in the child first.
    };

    explicit Session(const Launch& launch);
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;
    ~Session();

    pid_t pid() const { return process_.pid(); }

    // A failure quotes CRIU's log. If `on_notice` throws, the operation is cancelled.
    void run(const Options& options, const std::function<void(Notice&)>& on_notice);

private:
    sys::Process process_;
    Fd socket_;
};

}  // namespace stockade::criu
