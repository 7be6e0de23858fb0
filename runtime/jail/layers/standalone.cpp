// The layers of a jail that has no bundle, and so no root filesystem and no root user of its own.
#include <sched.h>
#include <sys/mount.h>

#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/mount.hpp"

namespace stockade::jail::layers {
namespace {

// The tmpfs goes on top of "/", where it hides nothing from us and needs no temporary folder.
void mount_minimal_root(const Plan&, Context& context) {
    const Fd old_root = sys::open_at(FdRef::cwd(), "/", O_PATH | O_DIRECTORY);
    sys::set_propagation(old_root, MS_PRIVATE | MS_REC);
    context.root = sys::make_tmpfs("755");
    sys::attach_tree(context.root, old_root);
    // Otherwise a recursive bind of the host's "/" would include it.
    sys::set_propagation(context.root, MS_UNBINDABLE);
}

bool has_last_maps(const Plan& plan) {
    return !plan.namespaces.last_maps.uids.empty();
}

void prepare_user_namespace(const Plan& plan, Context& context) {
    context.last_user_namespace = sys::make_user_namespace(plan.namespaces.last_maps);
    context.kept.push_back(context.last_user_namespace.get());
}

void join_user_namespace(const Plan&, Context& context) {
    const Fd user_namespace = std::move(context.last_user_namespace);
    std::erase(context.kept, user_namespace.get());
    sys::check(::setns(user_namespace.get(), CLONE_NEWUSER), "join the user namespace");
}

}  // namespace

constexpr Layer minimal_root{"minimal-root",
                             [](const Plan& plan) { return plan.root && plan.root->path.empty(); },
                             mount_minimal_root};

constexpr Layer last_maps{"last-maps", has_last_maps, prepare_user_namespace};

constexpr Layer last_user_namespace{"last-user-namespace", has_last_maps, join_user_namespace};

}  // namespace stockade::jail::layers
