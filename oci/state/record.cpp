#include "oci/state/record.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

// state.json has a flag such as "hasEgress" for each extension in use. Its other flags are listed
// here.
std::vector<std::string> read_extensions(const json::Node& root) {
    constexpr std::string_view own_flags[] = {"hasprocess", "haslaterhooks", "hasownpidnamespace",
                                              "haskeyring"};
    std::vector<std::string> names;
    for (const json::Node& member : root.members()) {
        const std::string key = text::lower(member.key());
        const auto name = std::string_view(key).substr(std::min(key.size(), std::strlen("has")));
        if (!key.starts_with("has") || name.empty() || std::ranges::count(own_flags, key) > 0)
            continue;
        if (member.kind() == json::Kind::boolean && member.boolean()) names.emplace_back(name);
    }
    return names;
}

}  // namespace

bool Record::uses(std::string_view extension) const {
    return std::ranges::count(extensions, extension) > 0;
}

std::string encode_record(const Record& record) {
    json::Writer out;
    out.object([&] {
        out.field("version", state_format).field("id", record.id).field("bundle", record.bundle);
        out.field("rootfs", record.rootfs).field("created", record.created);
        out.key("annotations").object([&] {
            for (const auto& [key, value] : record.annotations) out.field(key, value);
        });
        record.cgroup.write(out.key("cgroup"));
        out.key("init").object([&] {
            out.field("pid", record.init.pid).field("startTime", record.init.start_time);
            out.field("bootId", record.init.boot_id);
        });
        out.field("hasProcess", record.has_process).field("hasLaterHooks", record.has_later_hooks);
        out.field("hasOwnPidNamespace", record.has_own_pid_namespace);
        out.field("hasKeyring", record.has_keyring).field("notifySocket", record.notify_socket);
        if (record.in_vm) out.field("inVm", true);
        out.key("streams").list(record.streams);
        for (const std::string& name : record.extensions) {
            out.field("has" + text::upper(name.substr(0, 1)) + name.substr(1), true);
        }
    });
    return out.line();
}

Record decode_record(std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, state_format);
    const json::Node init = root.required("init");
    Record record{.id = root.required("id").string(),
                  .bundle = root.required("bundle").string(),
                  .rootfs = root["rootfs"].string(),
                  .created = root["created"].string(),
                  .cgroup = cgroup::Location::read(root.required("cgroup")),
                  .init = {init["pid"].integer<pid_t>(0),
                           init["startTime"].integer<std::uint64_t>(), init["bootId"].string()},
                  .has_process = root["hasProcess"].boolean(),
                  .has_later_hooks = root["hasLaterHooks"].boolean(),
                  .has_own_pid_namespace = root["hasOwnPidNamespace"].boolean(),
                  .has_keyring = root["hasKeyring"].boolean(),
                  .in_vm = root["inVm"].boolean(),
                  .extensions = read_extensions(root),
                  .streams = root["streams"].strings(),
                  .notify_socket = root["notifySocket"].string()};
    for (const json::Node& annotation : root["annotations"].members()) {
        record.annotations.emplace_back(annotation.key(), annotation.raw_string());
    }
    return record;
}

}  // namespace stockade::oci
