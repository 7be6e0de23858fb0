#include "oci/checkpoint/externals.hpp"

#include <sched.h>

#include "bundle/compile/compile.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

constexpr const char* streams_file = "descriptors.json";  // In runc's format.

std::vector<std::string> destinations_of(const jail::Root& root) {
    std::vector<std::string> destinations;
    for (ExternalMount& mount : external_mounts(root)) {
        destinations.push_back(std::move(mount.destination));
    }
    return destinations;
}

// The first release stored no list, so its containers' configs have to be compiled again.
std::vector<std::string> mounts_of_first_release(const Container& container) {
    bundle::Spec spec = container.spec();
    spec.linux.seccomp.reset();
    bundle::Options options{.id = container.id(), .bundle_dir = container.record().bundle};
    for (auto& [name, path] : container.record().cgroup.views()) {
        options.cgroups.push_back({name, path});
    }
    std::vector<std::string> destinations =
        destinations_of(bundle::compile(spec, bundle::probe_host(spec), options).root.value());
    // It could add these two. One that the container lacks is left out later.
    destinations.insert(destinations.end(), {"/dev/stockade/ca-bundle.crt", "/run/notify"});
    return destinations;
}

}  // namespace

std::vector<std::string> name_streams() {
    std::vector<std::string> names;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        struct statx status{};
        sys::check(::statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_MNT_ID, &status),
                   "examine descriptor {}", fd);
        if (S_ISFIFO(status.stx_mode)) {
            names.push_back(fmt::format("pipe:[{}]", status.stx_ino));
        } else if (S_ISREG(status.stx_mode)) {
            names.push_back(fmt::format("file[{:x}:{:x}]", status.stx_mnt_id, status.stx_ino));
        } else {
            names.emplace_back("/dev/null");
        }
    }
    return names;
}

const char* external_namespace_key(int type) {
    return type == CLONE_NEWNET ? "extRootNetNS" : "extRootPidNS";
}

std::vector<ExternalMount> external_mounts(const jail::Root& root) {
    std::vector<ExternalMount> found;
    const auto add = [&](const std::string& destination, const std::string& source) {
        found.push_back({destination, source});
    };
    for (const jail::Mount& mount : root.mounts) {
        if (mount.kind == jail::Mount::Kind::bind) add(mount.destination, mount.source);
        if (mount.kind != jail::Mount::Kind::cgroup) continue;
        for (const jail::CgroupView& view : root.cgroups) {
            if (!view.name.empty()) add(sys::join_path(mount.destination, view.name), view.path);
        }
    }
    // In a user namespace these are binds of the host's. CRIU ignores the others.
    for (const jail::Device& device : root.devices) add(device.path, device.path);
    for (const char* name : {"null", "zero", "full", "random", "urandom", "tty"}) {
        add(std::string("/dev/") + name, std::string("/dev/") + name);
    }
    return found;
}

void save_report(const Container& container, const jail::Report& report, const jail::Root& root) {
    container.save_report(report, destinations_of(root));
}

std::vector<std::string> saved_external_mounts(const Container& container) {
    auto saved = container.external_mounts();
    return saved ? std::move(*saved) : mounts_of_first_release(container);
}

void write_streams(const std::string& images, const std::vector<std::string>& streams) {
    sys::replace_file(sys::open_directory(FdRef::cwd(), images), streams_file,
                      json::Writer().list(streams).text());
}

std::vector<std::string> read_streams(const std::string& images) {
    const std::string path = sys::join_path(images, streams_file);
    const auto content = sys::read_file_if_exists(FdRef::cwd(), path);
    if (!content) throw Error("'{}' holds no checkpoint", images);
    return json::Document(*content, path).root().strings();
}

}  // namespace stockade::oci
