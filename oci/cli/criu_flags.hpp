// The flags that checkpoint and restore share. They are runc's.
#pragma once

#include "oci/cli/arguments.hpp"
#include "runtime/criu/criu.hpp"

namespace stockade::cli {

namespace flag {
inline constexpr Flag image_path{"image-path", 0, "DIR", "CRIU's images (default: ./checkpoint)"};
inline constexpr Flag work_path{"work-path", 0, "DIR", "CRIU's log (default: with the images)"};
inline constexpr Flag tcp_established{"tcp-established", 0, "", "allow open TCP connections"};
inline constexpr Flag ext_unix_sk{"ext-unix-sk", 0, "", "allow Unix sockets that lead outside"};
inline constexpr Flag shell_job{"shell-job", 0, "", "allow a session or terminal from outside"};
inline constexpr Flag file_locks{"file-locks", 0, "", "allow file locks"};
inline constexpr Flag lazy_pages{"lazy-pages", 0, "", "move memory on demand, through userfaultfd"};
inline constexpr Flag auto_dedup{"auto-dedup", 0, "", "drop pages from the images once superseded"};
inline constexpr Flag manage_cgroups_mode{"manage-cgroups-mode", 0, "MODE",
                                          "soft (default), full, strict or ignore"};
inline constexpr Flag empty_ns{"empty-ns", 0, "network",
                               "accepted for runc's sake; the network is never saved"};
}  // namespace flag

// Reads whichever of the two commands' flags were given. The images stay empty without a flag.
criu::Options read_criu_options(const Arguments& arguments);

}  // namespace stockade::cli
