#include "oci/reports/engines.hpp"

#include "oci/reports/engines/engine.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

constexpr const engines::Engine* known_engines[] = {
    &engines::podman, &engines::containerd, &engines::docker, &engines::buildkit, &engines::cri_o};

}  // namespace

std::string engine_setup(std::string_view name) {
    std::vector<std::string_view> names;
    for (const engines::Engine* engine : known_engines) {
        if (name == engine->name) return engine->setup();
        names.emplace_back(engine->name);
    }
    throw Error("unknown engine '{}'{}; it is one of {}", text::printable(name),
                text::suggestion(name, names), text::join(names, ", "));
}

std::vector<Diagnosis> examine_engines() {
    std::vector<Diagnosis> rows;
    for (const engines::Engine* engine : known_engines) {
        try {
            for (Diagnosis& row : engine->examine()) {
                if (row.name.empty()) row.name = engine->name;
                rows.push_back(std::move(row));
            }
        } catch (const Error& error) {
            rows.push_back({engine->name, Diagnosis::State::missing, error.what(),
                            "correct that file; until then this engine is not checked"});
        }
    }
    return rows;
}

}  // namespace stockade::oci
