#include "oci/extensions/egress/records.hpp"

#include <sys/file.h>

#include <algorithm>

#include "oci/state/record.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr int egress_format = 1;
constexpr const char* membership_file = "egress.json";
constexpr const char* early_cgroup_file = "egress-cgroup.json";
constexpr const char* spare_file = "egress-spare.json";

std::string folder_in(const std::string& root) {
    return sys::join_path(root, ".egress");
}

std::string path_of(const std::string& root, ino_t inode) {
    return fmt::format("{}/{}.json", folder_in(root), inode);
}

template <class Decode>
auto load_file(const std::string& path, const Decode& decode)
    -> std::optional<decltype(decode(std::declval<json::Node>()))> {
    const auto text = sys::read_file_if_exists(FdRef::cwd(), path);
    if (!text) return std::nullopt;
    const json::Document document(*text, path, json::Encoding::any_bytes);
    json::read_version(document.root(), egress_format);
    return decode(document.root());
}

void write_process(json::Writer& out, std::string_view key, const sys::ProcessIdentity& process) {
    out.key(key).object([&] {
        out.field("pid", process.pid).field("startTime", process.start_time);
        out.field("bootId", process.boot_id);
    });
}

sys::ProcessIdentity read_process(json::Node node) {
    return {node["pid"].integer<pid_t>(), node["startTime"].integer<std::uint64_t>(),
            node["bootId"].string()};
}

std::optional<GuardedNetns> load_netns(const std::string& path, ino_t inode) {
    return load_file(path, [&](json::Node node) {
        const auto read_member = [](json::Node member) {
            return GuardedNetns::Member{member.required("id").string(),
                                        read_process(member["init"])};
        };
        // Before "servesVm" was recorded, every monitor installed the rules for a VM.
        return GuardedNetns{
            .inode = inode,
            .owner = node["owner"].string(),
            .path = node["path"].string(),
            .floor = node["floor"].string(),
            .policy = node["policy"].string(),
            .log = node["log"].string(),
            .variables = node["variables"].strings(),
            .certificate = node["certificate"].string(),
            .cgroup = cgroup::Location::read(node.required("cgroup")),
            .proxy = read_process(node["proxy"]),
            .ready = node["ready"].boolean(),
            .members = node["members"].list(read_member),
            .has_monitor = node["hasMonitor"].boolean(),
            .operator_config = node["operatorConfig"].string(),
            .pod_namespace = node["podNamespace"].string(),
            .serves_vm = node[node["servesVm"] ? "servesVm" : "hasMonitor"].boolean()};
    });
}

std::string encode(const GuardedNetns& guard) {
    json::Writer out;
    out.object([&] {
        out.field("version", egress_format).field("owner", guard.owner);
        out.field("floor", guard.floor).field("policy", guard.policy).field("log", guard.log);
        out.key("variables").list(guard.variables).field("certificate", guard.certificate);
        out.field("ready", guard.ready).field("path", guard.path);
        guard.cgroup.write(out.key("cgroup"));
        write_process(out, "proxy", guard.proxy);
        out.key("members").array([&] {
            for (const GuardedNetns::Member& member : guard.members) {
                out.object([&] { write_process(out.field("id", member.id), "init", member.init); });
            }
        });
        out.field("hasMonitor", guard.has_monitor).field("operatorConfig", guard.operator_config);
        out.field("podNamespace", guard.pod_namespace).field("servesVm", guard.serves_vm);
    });
    return out.line();
}

}  // namespace

std::optional<Membership> Membership::load(const Folder& folder) {
    return load_file(sys::join_path(folder.path(), membership_file), [](json::Node root) {
        Membership membership{root.required("netns").integer<ino_t>(), root["netnsPath"].string(),
                              root["log"].string(), root["variables"].strings()};
        if (root["replaced"]) membership.replaced = root["replaced"].strings();
        return membership;
    });
}

void Membership::save(const Folder& folder) const {
    json::Writer out;
    out.object([&] {
        out.field("version", egress_format).field("netns", netns).field("netnsPath", netns_path);
        out.field("log", log).key("variables").list(variables);
        if (replaced) out.key("replaced").list(*replaced);
    });
    sys::replace_file(folder.fd(), membership_file, out.line());
}

void Membership::remove(const Folder& folder) {
    sys::remove_tree(folder.fd(), membership_file);
}

bool Membership::exists(FdRef root, const std::string& id) {
    return ::faccessat(root.get(), sys::join_path(id, membership_file).c_str(), F_OK, 0) == 0;
}

std::optional<EarlyCgroup> EarlyCgroup::load(const Folder& folder) {
    return load_file(sys::join_path(folder.path(), early_cgroup_file), [](json::Node root) {
        return EarlyCgroup{cgroup::Location::read(root.required("cgroup"))};
    });
}

void EarlyCgroup::save(const Folder& folder) const {
    json::Writer out;
    out.object([&] { location.write(out.field("version", egress_format).key("cgroup")); });
    sys::replace_file(folder.fd(), early_cgroup_file, out.line());
}

void EarlyCgroup::remove(const Folder& folder) {
    sys::remove_file(folder.fd(), early_cgroup_file);
}

std::optional<GuardedNetns> GuardedNetns::load(const std::string& root, ino_t inode) {
    return load_netns(path_of(root, inode), inode);
}

std::vector<ino_t> GuardedNetns::list(const std::string& root) {
    constexpr std::string_view suffix = ".json";
    const Fd folder = sys::open_if_exists(FdRef::cwd(), folder_in(root), O_RDONLY | O_DIRECTORY);
    if (!folder) return {};
    std::vector<ino_t> inodes;
    for (const std::string& name : sys::list_directory(folder)) {
        if (!name.ends_with(suffix)) continue;
        const auto inode = text::to_integer<ino_t>(name.substr(0, name.size() - suffix.size()));
        if (inode) inodes.push_back(*inode);
    }
    return inodes;
}

void GuardedNetns::save(const std::string& root) const {
    sys::replace_file(FdRef::cwd(), path_of(root, inode), encode(*this));
}

void GuardedNetns::remove(const std::string& root, ino_t inode) {
    sys::remove_file(FdRef::cwd(), control_socket_path(root, inode));
    sys::remove_tree(FdRef::cwd(), path_of(root, inode));
}

std::optional<GuardedNetns> GuardedNetns::load_spare(const Folder& folder, ino_t inode) {
    return load_netns(sys::join_path(folder.path(), spare_file), inode);
}

void GuardedNetns::save_spare(const Folder& folder) const {
    sys::replace_file(folder.fd(), spare_file, encode(*this));
}

bool GuardedNetns::is_alive() const {
    const auto runs = [](const Member& member) { return bool(sys::find_process(member.init)); };
    return sys::find_process(proxy) || std::ranges::any_of(members, runs);
}

std::string control_socket_path(const std::string& root, ino_t inode) {
    return fmt::format("{}/{}.sock", folder_in(root), inode);
}

// The first release locks the whole folder, and its `run` may still be in progress after an
// upgrade. A shared lock on the folder keeps that out, and the lock on the file keeps out only the
// commands that want the same namespace.
NetnsLock::NetnsLock(const std::string& root, ino_t inode) : name_(fmt::format("{}.lock", inode)) {
    sys::make_directory(FdRef::cwd(), folder_in(root), 0700);
    folder_ = sys::open_directory(FdRef::cwd(), folder_in(root));
    sys::check(sys::retry([&] { return ::flock(folder_.get(), LOCK_SH); }), "lock '{}'",
               folder_in(root));
    for (;;) {
        file_.reset(::openat(folder_.get(), name_.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
        // A full state folder must not stop `delete`, so it then locks the whole folder.
        sys::lock(file_ ? file_ : folder_);
        // The previous holder removes the file, so the one that we waited for may be obsolete.
        if (!file_ || sys::status_of(file_).st_nlink > 0) return;
    }
}

NetnsLock::~NetnsLock() {
    if (file_) ::unlinkat(folder_.get(), name_.c_str(), 0);
}

ino_t netns_inode(const std::string& path) {
    struct stat status{};
    if (::stat(path.c_str(), &status) == 0) return status.st_ino;
    // procfs gives ESRCH or EACCES for a process that is exiting, or whose PID was reused.
    if (errno == ENOENT || errno == ENOTDIR || errno == ESRCH || errno == EACCES) return 0;
    throw SysError(errno, "examine '{}'", path);
}

std::string netns_path_of(pid_t pid) {
    return fmt::format("/proc/{}/ns/net", sys::live_thread(sys::open_procfs(), pid));
}

}  // namespace stockade::oci
