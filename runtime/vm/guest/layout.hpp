// Where things are in the guest, as both sides need to know.
#pragma once

#include <sys/stat.h>
#include <sys/sysmacros.h>

namespace stockade::vm::guest {

// The host's tree, as the file server shows it. Binds take their sources from here.
inline constexpr const char* share = "/share";
// The same again as the container's root, where its own mounts cover parts of the tree.
inline constexpr const char* root = "/rootfs";
// The kernel's modules, inside that tree. The container's own /dev covers them.
inline constexpr const char* modules_in_tree = "/dev/.stockade-modules";
// The modules for the guest's interface, and for translating its addresses.
inline constexpr const char* network_modules[] = {"virtio_net", "sch_ingress", "cls_u32",
                                                  "act_pedit"};

// The user namespace that the container joins, if it has one on the host.
inline constexpr const char* user_namespace = "/run/user-namespace";

// A folder with a socket at which a service says that it is ready.
inline constexpr const char* readiness_folder = "/run/readiness";
inline constexpr const char* readiness_socket = "notify.sock";

// Whether a node is for a device that every Linux has, and that is therefore the guest's own.
inline bool has_own_device(mode_t mode, dev_t number) {
    constexpr unsigned memory = 1;
    constexpr unsigned terminals = 5;
    const dev_t tun = makedev(10, 200);
    const dev_t fuse = makedev(10, 229);
    const dev_t loop_control = makedev(10, 237);
    return S_ISFIFO(mode) ||
           (S_ISCHR(mode) && (major(number) == memory || major(number) == terminals ||
                              number == tun || number == fuse || number == loop_control));
}

}  // namespace stockade::vm::guest
