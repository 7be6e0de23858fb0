#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/jail/plan.hpp"

namespace stockade::json {
class Node;
class Writer;
}  // namespace stockade::json

namespace stockade::jail {

// The outcome of each layer that a plan wanted, in the order of the pipeline.
struct Report {
    enum class Outcome { applied, skipped, failed };
    struct Entry {
        std::string layer;
        Outcome outcome = Outcome::applied;
        std::string reason;  // Why it was skipped, or how it failed.
    };

    // Changes the layer's entry, or adds one.
    void record(std::string_view layer, Outcome outcome, std::string_view reason = {});
    const Entry* find(std::string_view layer) const;

    // The members "layers" and "notes" of an object.
    void write(json::Writer& out) const;
    static Report read(const json::Node& object);

    std::vector<Entry> layers;
    std::vector<Note> notes;
};

std::string_view name_of(Report::Outcome outcome);

}  // namespace stockade::jail
