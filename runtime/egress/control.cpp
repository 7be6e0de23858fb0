#include "runtime/egress/control.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::egress {
namespace {

// A proxy outlives an upgrade, so later builds must go on speaking this version.
constexpr int protocol_version = 1;
constexpr std::string_view request_names[] = {"status", "change", "watch"};

void write_counters(json::Writer& out, const Counters& counters) {
    for (size_t kind = 0; kind < std::size(Counters::kinds); ++kind) {
        out.key(Counters::kinds[kind]).list(counters.decisions[kind]);
    }
    out.field("sent", counters.sent).field("received", counters.received);
    out.field("skipped", counters.skipped_denials).field("open", counters.open_connections);
}

Counters read_counters(json::Node node) {
    const auto number = [](json::Node each) { return each.integer<std::uint64_t>(); };
    Counters counters{.sent = number(node["sent"]),
                      .received = number(node["received"]),
                      .skipped_denials = number(node["skipped"]),
                      .open_connections = number(node["open"])};
    for (size_t kind = 0; kind < std::size(Counters::kinds); ++kind) {
        auto counts = node[Counters::kinds[kind]].list(number);
        counts.resize(std::size(Counters::verdicts));
        std::ranges::copy(counts, counters.decisions[kind].begin());
    }
    return counters;
}

}  // namespace

void send_document(FdRef socket, std::string_view text) {
    sys::send_message(socket, "d", sys::make_memory_file("egress", text));
}

std::optional<std::string> receive_document(FdRef socket) {
    char mark = 0;
    const sys::Received message = sys::receive_message(socket, {&mark, 1});
    if (!message.attached) return std::nullopt;
    return sys::read_all(message.attached, "a control message");
}

std::string ControlRequest::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("version", protocol_version);
        out.field("request", request_names[static_cast<size_t>(kind)]);
        if (kind == Kind::change) out.field("settings", settings.encode()).field("cause", cause);
    });
    return out.text();
}

ControlRequest ControlRequest::decode(std::string_view text) {
    const json::Document document(text, "the request", json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, protocol_version);
    const auto* name = std::ranges::find(request_names, root["request"].view());
    if (name == std::end(request_names)) root["request"].reject("this proxy is too old for it");
    ControlRequest request{.kind = static_cast<Kind>(name - std::begin(request_names)),
                           .cause = root["cause"].string()};
    if (request.kind == Kind::change) request.settings = Launch::decode(root["settings"].view());
    return request;
}

std::string Status::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("version", protocol_version).field("settings", settings.encode());
        out.field("certifiesAll", certified.all).key("certified").list(certified.domains);
        out.key("liveSecrets").list(live_secrets);
        out.field("proxy", proxy).field("restarts", restarts).field("lastExit", last_exit);
        out.field("lostLines", lost_lines);
        out.key("counters").object([&] { write_counters(out, counters); });
    });
    return out.text();
}

std::string Status::encode_failure(std::string_view error) {
    json::Writer out;
    return out.object([&] { out.field("version", protocol_version).field("error", error); }).text();
}

Status Status::decode(std::string_view text) {
    const json::Document document(text, "the proxy's reply", json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, protocol_version);
    if (root["error"]) throw Error("{}", root["error"].view());
    return {.settings = Launch::decode(root["settings"].view()),
            .certified = {root["certifiesAll"].boolean(), root["certified"].strings()},
            .live_secrets = root["liveSecrets"].strings(),
            .proxy = root["proxy"].integer<pid_t>(),
            .restarts = root["restarts"].integer<std::uint64_t>(),
            .last_exit = root["lastExit"].string(),
            .lost_lines = root["lostLines"].integer<std::uint64_t>(),
            .counters = read_counters(root["counters"])};
}

Status ask(FdRef connection, const ControlRequest& request, int patience_s) {
    send_document(connection, request.encode());
    if (!sys::await_readable(connection, patience_s * 1000)) {
        throw Error("the proxy did not answer in {} s", patience_s);
    }
    const auto reply = receive_document(connection);
    if (!reply) throw Error("the proxy exited without answering");
    return Status::decode(*reply);
}

}  // namespace stockade::egress
