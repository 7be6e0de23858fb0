#include "runtime/egress/event.hpp"

#include <algorithm>

#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

constexpr int log_version = 1;
constexpr std::string_view verdict_names[] = {"allow", "audit", "deny"};

Verdict read_verdict(json::Node node) {
    const auto* found = std::ranges::find(verdict_names, node.view());
    if (found == std::end(verdict_names)) node.reject("unknown verdict");
    return static_cast<Verdict>(found - std::begin(verdict_names));
}

void put(json::Writer& out, std::string_view key, std::string_view value) {
    if (!value.empty()) out.field(key, text::printable(value.substr(0, Event::longest_text)));
}

}  // namespace

std::string_view name_of(Verdict verdict) {
    return verdict_names[static_cast<size_t>(verdict)];
}

bool Event::is_notice() const {
    return kind == "policy" || kind == "secret" || kind == "restart" || kind == "skipped";
}

std::string Event::encode() const {
    return encode_with(encode_body());
}

std::string Event::encode_with(std::string_view body) const {
    json::Writer out;
    out.object([&] {
        out.field("version", log_version).field("time", time).field("container", container);
        put(out, "containerName", labels.name);
        put(out, "pod", labels.pod);
        put(out, "podNamespace", labels.pod_namespace);
        put(out, "image", labels.image);
    });
    // Two objects become one: a comma replaces the "}" of the first and the "{" of the second.
    std::string line = out.text();
    line.back() = ',';
    return line.append(body.substr(1));
}

std::string Event::encode_body() const {
    json::Writer out;
    out.object([&] {
        put(out, "kind", kind);
        put(out, "name", name);
        if (address) out.field("address", address->text());
        if (port != 0) out.field("port", port);
        put(out, "via", via);
        if (by_request) out.field("byRequest", true);
        put(out, "method", method);
        put(out, "path", path);
        if (status != 0) out.field("status", status);
        put(out, "verdict", name_of(decision.verdict));
        put(out, "rule", decision.rule);
        put(out, "reason", decision.reason);
        put(out, "error", error);
        if (!secrets.empty()) out.key("secrets").list(secrets);
        if (open) out.field("open", true);
        if (port != 0) {
            out.field("sent", sent).field("received", received).field("durationMs", duration_ms);
        }
        if (skipped != 0) out.field("skipped", skipped);
        if (!policy.empty()) out.field("policy", policy);
        if (!floor.empty()) out.field("floor", floor);
    });
    return out.line();
}

Event Event::decode(std::string_view line, const std::string& source) {
    const json::Document document(line, source);
    const json::Node root = document.root();
    json::read_version(root, log_version);
    return {
        .time = root["time"].string(),
        .container = root["container"].string(),
        .labels = {root["containerName"].string(), root["pod"].string(),
                   root["podNamespace"].string(), root["image"].string()},
        .kind = root["kind"].string(),
        .name = root["name"].string(),
        .address = Address::parse(root["address"].view()),
        .port = root["port"].integer<std::uint16_t>(),
        .via = root["via"].string(),
        .by_request = root["byRequest"].boolean(),
        .method = root["method"].string(),
        .path = root["path"].string(),
        .status = root["status"].integer<int>(),
        .decision = {read_verdict(root["verdict"]), root["rule"].string(), root["reason"].string()},
        .error = root["error"].string(),
        .secrets = root["secrets"].strings(),
        .open = root["open"].boolean(),
        .sent = root["sent"].integer<std::uint64_t>(),
        .received = root["received"].integer<std::uint64_t>(),
        .duration_ms = root["durationMs"].integer<std::int64_t>(),
        .skipped = root["skipped"].integer<std::uint64_t>(),
        .policy = root["policy"].string(),
        .floor = root["floor"].string()};
}

}  // namespace stockade::egress
