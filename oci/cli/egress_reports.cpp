#include "oci/cli/egress_reports.hpp"

#include <fmt/core.h>

#include "runtime/sys/text.hpp"

namespace stockade::cli {
namespace {

using egress::Event;

std::string format_row(const std::string& container, bool with_container,
                       const std::vector<std::string>& texts) {
    constexpr size_t widths[] = {20, 7, 7, 32, 15, 8, 8, 0};
    constexpr size_t container_width = 24;
    std::string line;
    const auto add = [&](const std::string& text, size_t width) {
        line += fmt::format("{}{:<{}}", line.empty() ? "" : "  ",
                            text.empty() ? "-" : text::printable(text), width);
    };
    for (size_t i = 0; i < texts.size(); ++i) {
        add(texts[i], widths[i]);
        if (i == 0 && with_container) add(container, container_width);
    }
    return line + '\n';
}

// As its engine shows it.
std::string container_of(const Event& event) {
    constexpr size_t long_id = 64;
    constexpr size_t short_id = 12;
    const policy::Labels& labels = event.labels;
    if (!labels.pod.empty()) return fmt::format("{}/{}", labels.pod_namespace, labels.pod);
    if (!labels.name.empty()) return labels.name;
    return event.container.substr(0, event.container.size() == long_id ? short_id : long_id);
}

std::string notice_detail(const Event& event) {
    const std::string& reason = event.decision.reason;
    if (event.kind == "skipped") {
        if (reason.empty()) return fmt::format("{} more denials were not logged", event.skipped);
        return fmt::format("{} missing: {}", event.skipped, reason);
    }
    std::string detail = event.secrets.empty() ? reason : event.secrets.front() + " " + reason;
    if (!event.error.empty()) detail += ": " + event.error;
    if (!event.policy.empty()) detail += "; now: " + event.policy;
    if (!event.floor.empty()) detail += "; floor: " + event.floor;
    return detail;
}

std::string traffic_detail(const Event& event) {
    std::vector<std::string> parts;
    if (!event.method.empty()) {
        parts.push_back(fmt::format("{} {}", event.method, event.path));
        if (event.status != 0) parts.back() += fmt::format(" {}", event.status);
    }
    const egress::Decision& decision = event.decision;
    const bool by_rule =
        decision.verdict == egress::Verdict::allow || decision.rule.starts_with("deny:");
    parts.push_back(by_rule ? decision.rule : decision.reason);
    if (!event.error.empty()) parts.push_back(event.error);
    if (!event.via.empty()) parts.push_back("via " + event.via);
    for (const std::string& secret : event.secrets) parts.push_back("secret " + secret);
    if (event.open) parts.emplace_back("still open");
    return text::join(parts, "; ");
}

}  // namespace

std::string egress_header(bool with_container) {
    return format_row(
        "CONTAINER", with_container,
        {"TIME", "VERDICT", "KIND", "DESTINATION", "ADDRESS", "SENT", "RECEIVED", "DETAIL"});
}

std::string egress_row(const Event& event, bool with_container) {
    const std::string time =
        event.time.empty() ? "" : event.time.substr(0, event.time.find_first_of(".Z")) + "Z";
    if (event.is_notice()) {
        return format_row(container_of(event), with_container,
                          {time, "", event.kind, "", "", "", "", notice_detail(event)});
    }
    std::string target =
        event.name.empty() && event.address ? event.address->literal() : event.name;
    if (event.port != 0) target += fmt::format(":{}", event.port);
    const bool has_bytes = event.decision.passes() && event.method.empty();
    return format_row(
        container_of(event), with_container,
        {time, std::string(name_of(event.decision.verdict)), event.kind, target,
         event.address ? event.address->text() : "", has_bytes ? std::to_string(event.sent) : "",
         has_bytes ? std::to_string(event.received) : "", traffic_detail(event)});
}

}  // namespace stockade::cli
