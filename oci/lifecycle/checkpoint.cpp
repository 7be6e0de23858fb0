#include "oci/lifecycle/checkpoint.hpp"

#include <sched.h>

#include <algorithm>

#include "bundle/compile/compile.hpp"
#include "oci/lifecycle/delete.hpp"
#include "oci/lifecycle/images.hpp"
#include "oci/lifecycle/policies.hpp"
#include "oci/lifecycle/snapshot.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci {
namespace {

jail::Root root_of(const Container& container, bundle::Spec spec) {
    spec.linux.seccomp.reset();
    bundle::Options options{.id = container.id(), .bundle_dir = container.record().bundle};
    for (auto& [name, path] : container.record().cgroup.views()) {
        options.cgroups.push_back({name, path});
    }
    return bundle::compile(spec, bundle::probe_host(spec), options).root.value();
}

// CRIU knows a mount by where it really is, after the image's symbolic links.
void add_external_mounts(const jail::Root& root, pid_t pid, criu::Options& options) {
    const Fd inside = sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/root", pid), O_PATH);
    for (const ExternalMount& mount : external_mounts(root)) {
        const Fd place = sys::find_in_root(inside, mount.destination, O_PATH);
        // A masked directory is a tmpfs.
        if (!place || (mount.key != mount.destination && S_ISDIR(sys::status_of(place).st_mode))) {
            continue;
        }
        options.external_mounts.emplace_back(
            sys::read_link(FdRef::cwd(), sys::descriptor_path(place)), mount.key);
    }
}

void add_externals(const Container& container, const bundle::Spec& spec, criu::Options& options) {
    for (const auto& [type, name] : {std::pair{CLONE_NEWNET, "net"}, {CLONE_NEWPID, "pid"}}) {
        if (!spec.linux.has_namespace(type) || spec.linux.creates_namespace(type)) continue;
        const Fd joined =
            sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/ns/{}", options.pid, name), O_PATH);
        options.externals.push_back(fmt::format("{}[{}]:{}", name, sys::status_of(joined).st_ino,
                                                external_namespace_key(type)));
    }
    for (const std::string& stream : container.record().streams) {
        if (stream.starts_with("file[")) options.externals.push_back(stream);
    }
}

// Without these CRIU fails late, and names no cause.
void require_kernel_features(const std::string& criu, const criu::Options& options) {
    const auto require = [&](std::string_view flag, const std::string& feature) {
        if (sys::run_program(criu, {"criu", "check", "--feature", feature}).wait_status == 0)
            return;
        throw Error("{}: this kernel lacks what CRIU calls {}", flag, feature);
    };
    if (options.operation == criu::Options::Operation::pre_dump || !options.parent.empty()) {
        require("--pre-dump and --parent-path", "mem_dirty_track");
    }
    if (std::ranges::count(options.switches, criu::Options::Switch::lazy_pages) > 0) {
        require("--lazy-pages", "uffd-noncoop");
    }
}

}  // namespace

void require_checkpointable(const Container& container) {
    if (const Status status = container.status();
        status != Status::running && status != Status::paused) {
        throw Error("container cannot be checkpointed in {} state", name_of(status));
    }
    require_no_landlock(saved_policies(container));
    if (!sys::is_host_root())
        throw Error("CRIU needs the host's root to save a container's memory");
}

void dump(const Settings& settings, const Container& container, criu::Options options,
          const std::function<void()>& while_held, Fd status) {
    const std::string program = criu::find_program(settings.criu);
    require_kernel_features(program, options);
    const bundle::Spec spec = container.spec();
    options.pid = container.record().init.pid;
    options.root = container.record().rootfs;
    if (const auto& cgroups = container.record().cgroup.directories; !cgroups.empty()) {
        options.freezer = cgroups[0].path;
    }
    add_external_mounts(root_of(container, spec), options.pid, options);
    add_externals(container, spec, options);
    sys::make_directories(options.images, 0700);
    write_image_records(options.images, container.record().streams,
                        {spec, saved_policies(container), container.record().has_egress});

    criu::Session({program}).run(options, [&](const criu::Notice& notice) {
        if (notice.stage == "post-dump" && while_held) while_held();
        if (notice.stage == "status-ready" && status) {
            sys::write_all(std::exchange(status, {}), std::string(1, '\0'), "--status-fd");
        }
    });
}

void checkpoint(const Settings& settings, Container& container, criu::Options options, Fd status) {
    require_checkpointable(container);
    const bool ends =
        options.operation == criu::Options::Operation::dump &&
        std::ranges::count(options.switches, criu::Options::Switch::leave_running) == 0;
    if (ends && container.record().has_snapshot && SnapshotUse::read(container).policy.ephemeral) {
        throw Error(
            "an ephemeral container's files end with it, so it could not be restored; "
            "'stockade snapshot save --memory' saves both");
    }
    dump(settings, container, std::move(options), {}, std::move(status));
    if (ends) destroy(container);
}

}  // namespace stockade::oci
