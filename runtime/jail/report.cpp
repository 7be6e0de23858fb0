#include "runtime/jail/report.hpp"

#include <algorithm>

#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::jail {
namespace {

constexpr std::string_view outcome_names[] = {"applied", "skipped", "failed"};

Report::Outcome read_outcome(const json::Node& node) {
    const auto* found = std::ranges::find(outcome_names, node.view());
    if (found == std::end(outcome_names)) node.reject("unknown outcome");
    return static_cast<Report::Outcome>(found - outcome_names);
}

}  // namespace

std::string_view name_of(Report::Outcome outcome) {
    return outcome_names[static_cast<size_t>(outcome)];
}

void Report::record(std::string_view layer, Outcome outcome, std::string_view reason) {
    const auto found = std::ranges::find(layers, layer, &Entry::layer);
    Entry& entry = found != layers.end() ? *found : layers.emplace_back();
    entry = {std::string(layer), outcome, std::string(reason)};
}

const Report::Entry* Report::find(std::string_view layer) const {
    const auto found = std::ranges::find(layers, layer, &Entry::layer);
    return found != layers.end() ? &*found : nullptr;
}

void Report::write(json::Writer& out) const {
    out.key("layers").array([&] {
        for (const Entry& entry : layers) {
            out.object([&] {
                out.field("name", entry.layer).field("outcome", name_of(entry.outcome));
                if (!entry.reason.empty()) out.field("reason", entry.reason);
            });
        }
    });
    out.key("notes").array([&] {
        for (const Note& note : notes) {
            out.object([&] { out.field("layer", note.layer).field("text", note.text); });
        }
    });
}

Report Report::read(const json::Node& object) {
    return {.layers = object["layers"].list([](const json::Node& entry) {
                return Entry{entry["name"].string(), read_outcome(entry["outcome"]),
                             entry["reason"].string()};
            }),
            .notes = object["notes"].list([](const json::Node& note) {
                return Note{note["layer"].string(), note["text"].string()};
            })};
}

}  // namespace stockade::jail
