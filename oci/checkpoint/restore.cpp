#include "oci/checkpoint/restore.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "oci/checkpoint/externals.hpp"
#include "oci/checkpoint/protections.hpp"
#include "oci/state/freeze.hpp"
#include "runtime/jail/overlay.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/mount.hpp"
#include "runtime/sys/netlink.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/thread.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

constexpr const char* root_folder = "criu-root";

// CRIU brings back the content of a tmpfs, but expects the mount points on the root and on binds.
void make_mount_points(const jail::Root& root, FdRef mounted) {
    for (auto mount = root.mounts.begin(); mount != root.mounts.end(); ++mount) {
        const auto parent = std::find_if(
            std::make_reverse_iterator(mount), root.mounts.rend(), [&](const jail::Mount& each) {
                return sys::is_within(mount->destination, each.destination);
            });
        Fd source;
        std::string path = mount->destination;
        if (parent != root.mounts.rend()) {
            path.erase(0, parent->destination.size());
            if (parent->kind != jail::Mount::Kind::bind || path.empty()) continue;
            source = sys::open_at(FdRef::cwd(), parent->source, O_PATH);
        }
        const bool is_file =
            mount->kind == jail::Mount::Kind::bind &&
            !S_ISDIR(sys::status_of(sys::open_at(FdRef::cwd(), mount->source, O_PATH)).st_mode);
        const FdRef place = source ? source : mounted;
        is_file ? sys::make_file_in_root(place, path) : sys::make_directories_in_root(place, path);
    }
}

// In CRIU's process, which gets a mount namespace of its own so that nothing is left to unmount.
void mount_root(const jail::Root& root, const std::string& place) {
    sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
    sys::set_propagation(sys::open_at(FdRef::cwd(), "/", O_PATH), MS_SLAVE | MS_REC);
    const Fd tree = root.overlay ? jail::make_overlay(*root.overlay)
                                 : sys::clone_tree(FdRef::cwd(), root.path, sys::Depth::recursive);
    sys::attach_tree(tree, sys::open_at(FdRef::cwd(), place, O_PATH));
    make_mount_points(root, tree);
}

// In CRIU's process too, from which the restored ones inherit what it does not save: the session
// keyring and, in CRIU 3.17, no_new_privs.
void apply_unsaved_layers(const jail::Plan& plan) {
    if (!plan.keyring.empty()) sys::join_session_keyring(plan.keyring);
    if (plan.no_new_privs) sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
}

// Returns the descriptors that CRIU is to have after the standard three.
std::vector<Fd> add_namespaces(const jail::Namespaces& namespaces, criu::Options& options) {
    std::vector<Fd> inherited;
    for (const auto& [type, path] : namespaces.join) {
        if (type == CLONE_NEWNET || type == CLONE_NEWPID) {
            options.inherited.emplace_back(external_namespace_key(type),
                                           STDERR_FILENO + 1 + inherited.size());
            inherited.push_back(sys::open_at(FdRef::cwd(), path, O_RDONLY | O_NONBLOCK));
            continue;
        }
        const char* name =
            std::ranges::find(sys::namespace_kinds, type, &sys::NamespaceKind::flag)->file;
        if (type == CLONE_NEWCGROUP || type == CLONE_NEWNS) {
            throw Error("CRIU cannot restore into an existing {} namespace", name);
        }
        options.joined_namespaces.emplace_back(name, path);
    }
    return inherited;
}

void add_streams_and_mounts(const jail::Root& root, criu::Options& options) {
    const std::vector<std::string> streams = read_streams(options.images);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && fd < std::ssize(streams); ++fd) {
        if (streams[fd].starts_with("pipe:")) {
            options.inherited.emplace_back(streams[fd], fd);
        }
        // Given the file's name, CRIU demands a file of the old size. Given its path, it accepts
        // any stream. CRIU takes the path to be the name without its first character.
        if (streams[fd].starts_with("file[")) {
            options.inherited.emplace_back(streams[fd].substr(1), fd);
        }
    }
    for (const ExternalMount& mount : external_mounts(root)) {
        options.external_mounts.emplace_back(mount.destination, mount.source);
    }
}

// The processes go where CRIU itself was put, whatever cgroups they had before.
void add_cgroup_roots(pid_t criu, criu::Options& options) {
    const std::string lines = sys::read_file(FdRef::cwd(), fmt::format("/proc/{}/cgroup", criu));
    for (std::string_view line : text::words(lines, "\n")) {
        line.remove_prefix(line.find(':') + 1);
        const size_t colon = line.find(':');
        for (const std::string_view controller : text::split(line.substr(0, colon), ',')) {
            options.cgroup_roots.emplace_back(controller, line.substr(colon + 1));
        }
    }
}

// CRIU reads some of the images as the root of the container's user namespace.
void let_mapped_root_read(const bundle::Spec& spec, const std::string& images) {
    const std::vector<jail::IdRange>& gids = spec.linux.mappings.gids;
    const auto root = std::ranges::find(gids, 0U, &jail::IdRange::inside);
    if (root == gids.end() || root->outside == 0) return;
    const gid_t group = root->outside;
    const Fd folder = sys::open_directory(FdRef::cwd(), images);
    const mode_t mode = sys::status_of(folder).st_mode & ALLPERMS;
    sys::check(::fchown(folder.get(), -1, group), "set the group of '{}'", images);
    sys::check(::fchmod(folder.get(), mode | S_IXGRP), "set the mode of '{}'", images);
}

// CRIU leaves a new network namespace empty.
void set_up_network(const jail::Plan& plan, const sys::Process& init) {
    const bool is_new = (plan.namespaces.create & CLONE_NEWNET) != 0;
    const Fd ours = sys::open_at(FdRef::cwd(), "/proc/self/ns/net", O_RDONLY);
    const Fd theirs =
        sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/ns/net", init.pid()), O_RDONLY);
    if (sys::same_file(sys::status_of(ours), sys::status_of(theirs))) return;
    for (const jail::NetDevice& device : plan.net_devices) {
        sys::move_interface(device.host_name, theirs, device.name);
    }
    const auto enter = [](FdRef network) {
        sys::check(::setns(network.get(), CLONE_NEWNET), "enter a network namespace");
    };
    enter(theirs);
    // After a failure, cleaning up and the poststop hooks need the host's network too.
    Undo leave([&] { enter(ours); });
    if (is_new) sys::bring_up_loopback();
    for (const jail::Sysctl& sysctl : plan.sysctls) {
        if (!sysctl.path.starts_with("net/")) continue;
        sys::write_control(FdRef::cwd(), "/proc/sys/" + sysctl.path, sysctl.value);
    }
    enter(ours);
    leave.commit();
}

// Restored processes cannot wait at the barrier, so they are stopped. This forks a process that
// waits there in their place, and continues them at start.
void fork_start_waiter(const Container& container, const sys::Process& init,
                       const jail::Barrier& barrier) {
    if (sys::fork_process()) return;
    ::setsid();
    const int keep[] = {barrier.start.get(), barrier.result.get(), init.pidfd().get()};
    sys::close_descriptors(STDIN_FILENO, keep);
    pollfd events[] = {{barrier.start.get(), POLLIN, 0}, {init.pidfd().get(), POLLIN, 0}};
    sys::retry([&] { return ::poll(events, std::size(events), -1); });
    try {
        if (events[1].revents == 0) continue_processes(container);
    } catch (const std::exception& error) {
        const std::string_view cause = error.what();
        ::_exit(::write(barrier.result.get(), cause.data(), cause.size()) < 0 ? 2 : 1);
    }
    ::_exit(0);
}

jail::Report report_of(const jail::Plan& plan) {
    jail::Report report{.notes = plan.notes};
    report.record("restore", jail::Report::Outcome::applied);
    report.notes.push_back(
        {"restore", "the processes have the layers that they were saved with", false});
    for (const jail::Note& note : plan.notes) {
        if (note.warn) log::warn("{}", note.text);
    }
    return report;
}

// The images are those that the flags name, else an extension's, else ./checkpoint.
criu::Options restore_options(const criu::Options* given, const std::string& memory,
                              const Container& container) {
    criu::Options options = given != nullptr ? *given : criu::Options{};
    if (options.images.empty() && !memory.empty()) {
        // Others share these images, so nothing may be written to them.
        options.images = memory;
        options.switches = {criu::Options::Switch::file_locks};
        if (options.work.empty()) options.work = sys::join_path(container.folder().path(), "criu");
    }
    if (options.images.empty()) options.images = "checkpoint";
    return options;
}

}  // namespace

Restored restore(const Settings& settings, const Prepared& prepared, const Container& container,
                 jail::Supervision& supervision, const criu::Options* given) {
    criu::Options options = restore_options(given, prepared.saved_memory, container);
    const jail::Plan& plan = prepared.plan;
    options.operation = criu::Options::Operation::restore;
    add_streams_and_mounts(*plan.root, options);
    require_protections(options.images, prepared.spec,
                        checkpoint_terms(container, prepared.policies, CriuUse::restore),
                        !options.lsm_profile.empty());
    if (!sys::is_host_root()) throw Error("CRIU needs the host's root to restore saved memory");
    let_mapped_root_read(prepared.spec, options.images);
    sys::make_directory(container.folder().fd(), root_folder, 0700);
    options.root = sys::real_path(sys::join_path(container.folder().path(), root_folder));

    criu::Session::Launch launch{
        criu::find_program(settings.criu), {FdRef(0), FdRef(1), FdRef(2)}, supervision.cgroup, [&] {
            supervision.join_cgroups();
            mount_root(*plan.root, options.root);
            apply_unsaved_layers(plan);
        }};
    const std::vector<Fd> namespaces = add_namespaces(plan.namespaces, options);
    launch.descriptors.insert(launch.descriptors.end(), namespaces.begin(), namespaces.end());

    sys::Process init;
    Fd terminal;
    {
        criu::Session session(launch);
        if (supervision.waits_before_setup) {
            supervision.on_setup_started(sys::Process::open(session.pid()));
        }
        add_cgroup_roots(session.pid(), options);
        session.run(options, [&](criu::Notice& notice) {
            if (notice.stage == "setup-namespaces") {
                init = sys::Process::open(notice.pid);
                supervision.on_forked(init);
                set_up_network(plan, init);
                supervision.on_mounted(init);
            } else if (notice.stage == "orphan-pts-master") {
                terminal = std::move(notice.attached);
            } else if (notice.stage == "pre-resume" && supervision.barrier != nullptr) {
                for (const pid_t pid : processes_of(container)) {
                    if (pid != session.pid()) ::kill(pid, SIGSTOP);
                }
            }
        });
    }
    if (!init) throw Error("criu did not say which process it restored");
    if (supervision.barrier != nullptr) fork_start_waiter(container, init, *supervision.barrier);
    save_report(container, report_of(plan), *plan.root);
    return {std::move(init), std::move(terminal)};
}

}  // namespace stockade::oci
