#include "oci/extensions/egress/records.hpp"

#include <algorithm>

#include "oci/state/record.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

constexpr int egress_format = 1;
constexpr const char* membership_file = "egress.json";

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

}  // namespace

std::optional<Membership> Membership::load(const Folder& folder) {
    return load_file(sys::join_path(folder.path(), membership_file), [](json::Node root) {
        return Membership{root.required("netns").integer<ino_t>(), root["netnsPath"].string(),
                          root["log"].string(), root["variables"].strings()};
    });
}

void Membership::save(const Folder& folder) const {
    json::Writer out;
    out.object([&] {
        out.field("version", egress_format).field("netns", netns).field("netnsPath", netns_path);
        out.field("log", log).key("variables").list(variables);
    });
    sys::replace_file(folder.fd(), membership_file, out.line());
}

std::optional<GuardedNetns> GuardedNetns::load(const std::string& root, ino_t inode) {
    return load_file(path_of(root, inode), [&](json::Node node) {
        const auto read_member = [](json::Node member) {
            return Member{member.required("id").string(), read_process(member["init"])};
        };
        return GuardedNetns{.inode = inode,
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
                            .members = node["members"].list(read_member)};
    });
}

bool GuardedNetns::is_alive() const {
    const auto runs = [](const Member& member) { return bool(sys::find_process(member.init)); };
    return sys::find_process(proxy) || std::ranges::any_of(members, runs);
}

Fd GuardedNetns::lock(const std::string& root) {
    sys::make_directory(FdRef::cwd(), folder_in(root), 0700);
    Fd folder = sys::open_at(FdRef::cwd(), folder_in(root), O_RDONLY | O_DIRECTORY);
    sys::lock(folder);
    return folder;
}

void GuardedNetns::save(const std::string& root) const {
    json::Writer out;
    out.object([&] {
        out.field("version", egress_format).field("owner", owner).field("floor", floor);
        out.field("policy", policy).field("log", log).key("variables").list(variables);
        out.field("certificate", certificate).field("ready", ready).field("path", path);
        cgroup.write(out.key("cgroup"));
        write_process(out, "proxy", proxy);
        out.key("members").array([&] {
            for (const Member& member : members) {
                out.object([&] { write_process(out.field("id", member.id), "init", member.init); });
            }
        });
    });
    sys::replace_file(FdRef::cwd(), path_of(root, inode), out.line());
}

void GuardedNetns::remove(const std::string& root) const {
    sys::remove_file(FdRef::cwd(), path_of(root, inode));
}

}  // namespace stockade::oci
