// The layers of a jail that has no bundle, and so no root filesystem and no root user of its own.
#include <sched.h>
#include <sys/mount.h>

#include "runtime/jail/layers/building.hpp"
#include "runtime/jail/layers/layers.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/path.hpp"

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

void make_links(const Plan& plan, Context& context) {
    const ExactModes exact_modes;
    for (const Link& link : plan.root->links) {
        const Fd parent = sys::make_directories_in_root(context.root, sys::parent_of(link.path));
        sys::check(
            ::symlinkat(link.target.c_str(), parent.get(), sys::base_name(link.path).c_str()),
            "link '{}'", link.path);
    }
}

void bind_onto_themselves(const Plan& plan, Context& context) {
    using enum sys::Depth;
    for (const SelfBind& bind : plan.root->self_binds) {
        in_context(bind.path, [&] {
            const Fd place = sys::find_in_root(context.root, bind.path, O_PATH | O_NOFOLLOW);
            // Another mount hides the host's file, which is then safe.
            if (!place) return;
            const Fd tree = sys::clone_tree(place, "", recursive);
            if (bind.read_only) sys::set_mount_attributes(tree, MOUNT_ATTR_RDONLY, 0, single);
            sys::attach_tree(tree, place);
        });
    }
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

constexpr Layer links{
    "links", [](const Plan& plan) { return plan.root && !plan.root->links.empty(); }, make_links};

constexpr Layer self_binds{
    "self-binds", [](const Plan& plan) { return plan.root && !plan.root->self_binds.empty(); },
    bind_onto_themselves};

constexpr Layer last_maps{"last-maps", has_last_maps, prepare_user_namespace};

constexpr Layer last_user_namespace{"last-user-namespace", has_last_maps, join_user_namespace};

}  // namespace stockade::jail::layers
