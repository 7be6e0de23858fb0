#include "oci/checkpoint/dump.hpp"

#include <sched.h>

#include <algorithm>

#include "oci/checkpoint/externals.hpp"
#include "oci/checkpoint/protections.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::oci {
namespace {

// CRIU knows a mount by where it really is, after the image's symbolic links.
void add_external_mounts(const Container& container, const bundle::Spec& spec,
                         criu::Options& options) {
    const Fd inside = sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/root", options.pid), O_PATH);
    const auto add = [&](FdRef place, const std::string& key) {
        options.external_mounts.emplace_back(
            sys::read_link(FdRef::cwd(), sys::descriptor_path(place)), key);
    };
    for (const std::string& destination : saved_external_mounts(container)) {
        if (const Fd place = sys::find_in_root(inside, destination, O_PATH)) {
            add(place, destination);
        }
    }
    // A masked file is a bind of /dev/null, and a masked directory is a tmpfs.
    for (const std::string& path : spec.linux.masked_paths) {
        const Fd place = sys::find_in_root(inside, path, O_PATH);
        if (place && !S_ISDIR(sys::status_of(place).st_mode)) add(place, "/dev/null");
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
        if (sys::run_program(criu, {"criu", "check", "--feature", feature}).wait_status == 0) {
            return;
        }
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

bool ends_container(const criu::Options& options) {
    return options.operation == criu::Options::Operation::dump &&
           std::ranges::count(options.switches, criu::Options::Switch::leave_running) == 0;
}

void dump(const Settings& settings, const Container& container, criu::Options options,
          const std::function<void()>& while_frozen, Fd status) {
    if (const Status now = container.status(); now != Status::running && now != Status::paused) {
        throw Error("container cannot be checkpointed in {} state", name_of(now));
    }
    const CheckpointTerms terms =
        checkpoint_terms(container, saved_policies(container),
                         ends_container(options) ? CriuUse::dump_and_delete : CriuUse::dump);
    if (!sys::is_host_root()) {
        throw Error("CRIU needs the host's root to save a container's memory");
    }
    const std::string program = criu::find_program(settings.criu);
    require_kernel_features(program, options);
    const bundle::Spec spec = container.spec();
    options.pid = container.record().init.pid;
    options.root = container.record().rootfs;
    if (const auto& cgroups = container.record().cgroup.directories; !cgroups.empty()) {
        options.freezer = cgroups[0].path;
    }
    add_external_mounts(container, spec, options);
    add_externals(container, spec, options);
    sys::make_directories(options.images, 0700);
    write_streams(options.images, container.record().streams);
    write_protections(options.images, container, spec, terms);

    criu::Session({program}).run(options, [&](const criu::Notice& notice) {
        if (notice.stage == "post-dump" && while_frozen) while_frozen();
        if (notice.stage == "status-ready" && status) {
            sys::write_all(std::exchange(status, {}), std::string(1, '\0'), "--status-fd");
        }
    });
}

Diagnosis try_criu(const Settings& settings) {
    std::string program;
    try {
        program = criu::find_program(settings.criu);
    } catch (const Error& error) {
        return Diagnosis::missing(error.what(), "sudo apt-get install criu");
    }
    if (!sys::is_host_root()) {
        return Diagnosis::missing("CRIU needs the host's root", "run as root");
    }
    const sys::Outcome outcome = sys::run_program(program, {"criu", "check"});
    if (outcome.wait_status == 0) return {.detail = program};
    return Diagnosis::missing("'criu check' ends with " + sys::describe_exit(outcome.wait_status),
                              "see what 'sudo criu check' lacks");
}

}  // namespace stockade::oci
