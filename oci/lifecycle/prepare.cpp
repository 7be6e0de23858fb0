#include "oci/lifecycle/prepare.hpp"

#include <sched.h>

#include "bundle/compile/compile.hpp"
#include "bundle/spec/decode.hpp"
#include "bundle/validate/validate.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/extensions/near_miss.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// Engines name the bundle as they know it, and expect that name back in the state.
std::string absolute_bundle(const std::string& path) {
    if (path.starts_with('/') && path.find("..") == std::string::npos) return sys::clean_path(path);
    return in_context("--bundle", [&] { return sys::real_path(path); });
}

std::string read_config(const std::string& path, bool is_default) {
    // A FIFO in the bundle must not block us; one that the caller names is the caller's choice.
    const Fd file =
        sys::open_if_exists(FdRef::cwd(), path, O_RDONLY | (is_default ? O_NONBLOCK : 0));
    if (!file) throw Error("{}: no such file; 'stockade spec' writes one to start from", path);
    if (is_default && !S_ISREG(sys::status_of(file).st_mode)) {
        throw Error("{}: not a regular file", path);
    }
    return sys::read_all(file, path);
}

cgroup::Driver driver_for(const Settings& settings) {
    using enum Settings::CgroupManager;
    if (settings.cgroup_manager == disabled) return cgroup::Driver::none;
    return settings.cgroup_manager == systemd ? cgroup::Driver::systemd : cgroup::Driver::cgroupfs;
}

// Before 1.3 the spec had no way to leave pids.limit out, and engines wrote 0 for "no limit".
cgroup::Resources resources_of(const bundle::Spec& spec) {
    cgroup::Resources resources = spec.linux.resources;
    for (const char* older : {"1.0.", "1.1.", "1.2."}) {
        if (resources.pids_limit == 0 && spec.version.starts_with(older)) resources.pids_limit = -1;
    }
    return resources;
}

cgroup::Request cgroup_request(const Settings& settings, const std::string& id,
                               const bundle::Spec& spec) {
    return {.driver = driver_for(settings),
            .id = id,
            .path = spec.linux.cgroups_path,
            .rootless = settings.rootless,
            .resources = resources_of(spec),
            .intel_rdt = spec.linux.intel_rdt,
            .annotations = spec.annotations,
            .owner = bundle::cgroup_owner(spec)};
}

// If systemd has socket-activated us, tells the program so. Returns how many descriptors that is.
int pass_on_activation(bundle::Spec& spec) {
    const std::string count = sys::environment("LISTEN_FDS");
    if (count.empty() || !spec.process) return 0;
    if (text::to_integer<pid_t>(sys::environment("LISTEN_PID")) != ::getpid()) return 0;
    const auto descriptors = text::to_integer<std::uint16_t>(count);
    if (!descriptors) throw Error("LISTEN_FDS: '{}' is not a number of descriptors", count);
    std::vector<std::string>& env = spec.process->env;
    env.insert(env.end(), {"LISTEN_FDS=" + count, "LISTEN_PID=1"});
    if (const std::string names = sys::environment("LISTEN_FDNAMES"); !names.empty()) {
        env.push_back("LISTEN_FDNAMES=" + names);
    }
    return *descriptors;
}

}  // namespace

std::string filter_cache(const Settings& settings) {
    return sys::join_path(settings.root, ".seccomp");
}

Prepared prepare(const Settings& settings, const CreateRequest& request) {
    const std::string bundle_dir = absolute_bundle(request.bundle);
    const std::string source =
        request.config.starts_with('/')
            ? request.config
            : sys::join_path(bundle_dir, request.config.empty() ? file::config : request.config);
    Prepared prepared{.config_text = read_config(source, request.config.empty())};
    bundle::Spec& spec = prepared.spec = bundle::decode_spec(prepared.config_text, source);
    bundle::require_valid(spec, source);
    prepared.operator_file = current_operator_file(settings);
    prepared.policies = read_policies(spec.annotations, decode_config(prepared.operator_file));

    CreateRequest activated = request;
    activated.handover.preserved_descriptors += pass_on_activation(spec);
    check_handover(activated.handover, spec.process && spec.process->terminal);
    make_plan(settings, activated,
              {.bundle_dir = bundle_dir,
               .source = source,
               .cache_dir = filter_cache(settings),
               .shares_stderr = !settings.has_log_file},
              prepared);
    in_context(source + ": root.path",
               [&] { sys::open_at(FdRef::cwd(), prepared.record.rootfs, O_PATH | O_DIRECTORY); });
    return prepared;
}

void make_plan(const Settings& settings, const CreateRequest& request, const PlanOptions& options,
               Prepared& prepared) {
    const bundle::Spec& spec = prepared.spec;
    prepared.folder = sys::join_path(settings.root, request.id);
    prepared.source = options.source;
    prepared.cgroup = cgroup_request(settings, request.id, spec);
    cgroup::Location location;
    if (options.locates_cgroup) {
        location = in_context(options.source, [&] { return cgroup::locate(prepared.cgroup); });
    }
    bundle::Options compiling{.id = request.id,
                              .bundle_dir = options.bundle_dir,
                              .source = options.source,
                              .no_pivot = request.no_pivot,
                              .no_new_keyring = request.no_new_keyring,
                              .preserved_descriptors = request.handover.preserved_descriptors,
                              .cache_dir = options.cache_dir,
                              .shares_stderr = options.shares_stderr};
    for (auto& [name, path] : location.views()) compiling.cgroups.push_back({name, path});
    prepared.plan = bundle::compile(spec, bundle::probe_host(spec), compiling);
    for (const auto& note : location.notes) {
        prepared.plan.notes.push_back({"cgroups", note.text, note.warn});
    }
    for (const auto& [key, value] : spec.annotations) {
        if (const auto meant = intended_annotation(key)) {
            prepared.plan.notes.push_back(
                {"annotations",
                 fmt::format("annotation {} has no effect (did you mean '{}'?)", key, *meant)});
        }
    }

    jail::Root& root = prepared.plan.root.value();
    // These mounts are made in the host's namespace, so they go where delete will find them.
    if (root.entry == jail::Root::Entry::chroot) {
        root.mount_point = sys::join_path(prepared.folder, file::mount_point);
    }
    prepared.record = {
        .id = request.id,
        .bundle = options.bundle_dir,
        .rootfs = root.path,
        .created = sys::timestamp(sys::Precision::nanoseconds),
        .annotations = spec.annotations,
        .cgroup = std::move(location),
        .has_process = spec.process.has_value(),
        .has_later_hooks = !spec.hooks.poststart.empty() || !spec.hooks.poststop.empty(),
        .has_own_pid_namespace = spec.linux.creates_namespace(CLONE_NEWPID),
        .has_keyring = !request.no_new_keyring};

    for (const Extension* extension : all_extensions()) {
        if (!applies_here(*extension, prepared.record)) continue;
        if (auto setup = extension->plan_create(prepared))
            prepared.setups.push_back(std::move(setup));
    }
    if (request.finish_plan) request.finish_plan(prepared.plan);
}

}  // namespace stockade::oci
