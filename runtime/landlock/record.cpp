#include "runtime/landlock/record.hpp"

#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;

constexpr int format_version = 1;

// The masks are the kernel's, which never renumbers a right.
void write_rights(json::Writer& out, const ll::Rights& rights) {
    out.object([&] {
        out.field("files", rights.files)
            .field("ports", rights.ports)
            .field("scopes", rights.scopes);
    });
}

ll::Rights read_rights(const json::Node& node) {
    return {node.required("files").as<ll::Access>(), node.required("ports").as<ll::Access>(),
            node.required("scopes").as<ll::Access>()};
}

void write_path(json::Writer& out, const PathRule& rule) {
    out.object([&] {
        out.field("path", rule.path).field("access", rule.access).field("word", rule.word);
        out.field("device", rule.pinned->device).field("inode", rule.pinned->number);
        if (rule.presence == PathRule::Presence::device) out.field("implied", true);
        if (rule.presence == PathRule::Presence::init) out.field("init", true);
    });
}

PathRule read_path(const json::Node& node) {
    using enum PathRule::Presence;
    const auto presence = node["init"].boolean() ? init : optional;
    return {.path = node.required("path").string(),
            .access = node.required("access").as<ll::Access>(),
            .presence = node["implied"].boolean() ? device : presence,
            .word = node.required("word").string(),
            .pinned = Inode{node.required("device").as<std::uint64_t>(),
                            node.required("inode").as<std::uint64_t>()}};
}

void write_ruleset(json::Writer& out, const Ruleset& ruleset) {
    out.field("origin", ruleset.origin).field("abi", ruleset.kernel_abi);
    write_rights(out.key("handled"), ruleset.handled);
    write_rights(out.key("dropped"), ruleset.dropped);
    out.key("paths").array([&] {
        for (const PathRule& rule : ruleset.paths) write_path(out, rule);
    });
    out.key("ports").array([&] {
        for (const PortRule& rule : ruleset.ports) {
            out.object([&] { out.field("port", rule.port).field("access", rule.access); });
        }
    });
}

Ruleset read_ruleset(const json::Node& node) {
    return {.origin = node.required("origin").string(),
            .kernel_abi = node.required("abi").as<int>(),
            .handled = read_rights(node.required("handled")),
            .dropped = read_rights(node.required("dropped")),
            .paths = node.required("paths").list(read_path),
            .ports = node.required("ports").list([](const json::Node& rule) {
                return PortRule{rule.required("port").as<std::uint16_t>(),
                                rule.required("access").as<ll::Access>()};
            })};
}

}  // namespace

std::string encode_rulesets(std::span<const Ruleset> rulesets) {
    json::Writer out;
    out.object([&] {
        out.field("version", format_version).key("rulesets").array([&] {
            for (const Ruleset& ruleset : rulesets)
                out.object([&] { write_ruleset(out, ruleset); });
        });
    });
    return out.line();
}

std::vector<Ruleset> decode_rulesets(std::string_view text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    json::read_version(document.root(), format_version);
    return document.root().required("rulesets").list(read_ruleset);
}

}  // namespace stockade::landlock
