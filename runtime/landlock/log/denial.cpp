#include "runtime/landlock/log/denial.hpp"

#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::landlock {
namespace {

constexpr int format_version = 1;

}  // namespace

Denial Denial::decode(std::string_view line, const std::string& source) {
    const json::Document document(line, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, format_version);
    return {.time = root.required("time").string(),
            .container = root["container"].string(),
            .labels = {root["containerName"].string(), root["pod"].string(),
                       root["podNamespace"].string(), root["image"].string()},
            .program = root["program"].string(),
            .origin = root["policy"].string(),
            .rights = root["rights"].strings(),
            .path = root["path"].string(),
            .port = root["port"].optional<std::uint16_t>(),
            .word = root["word"].string(),
            .gap = root["gap"].string()};
}

std::string Denial::encode() const {
    json::Writer out;
    const auto optional = [&](std::string_view key, const std::string& value) {
        if (!value.empty()) out.field(key, value);
    };
    out.object([&] {
        out.field("version", format_version).field("time", time).field("container", container);
        optional("containerName", labels.name);
        optional("pod", labels.pod);
        optional("podNamespace", labels.pod_namespace);
        optional("image", labels.image);
        optional("program", program);
        optional("policy", origin);
        if (!rights.empty()) out.key("rights").list(rights);
        optional("path", path);
        out.field("port", port);
        optional("word", word);
        optional("gap", gap);
    });
    return out.line();
}

std::string Denial::object() const {
    return port ? fmt::format("port {}", *port) : path;
}

}  // namespace stockade::landlock
