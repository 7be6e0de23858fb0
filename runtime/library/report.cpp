#include "runtime/jail/report.hpp"

#include <algorithm>
#include <stockade/jail.hpp>

#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"

namespace stockade {

bool JailReport::applied(const std::string& layer) const {
    const auto found = std::ranges::find(layers, layer, &Layer::name);
    return found != layers.end() && found->outcome == Outcome::applied;
}

std::string JailReport::path_of(const std::string& path) const {
    if (!path.starts_with('/')) return path;
    const std::string clean = sys::clean_path(path);
    const Bind* nearest = nullptr;
    for (const Bind& bind : binds) {
        if (!sys::is_within(clean, bind.destination)) continue;
        if (nearest == nullptr || bind.destination.size() > nearest->destination.size()) {
            nearest = &bind;
        }
    }
    if (nearest == nullptr) return path;
    return sys::clean_path(nearest->path + clean.substr(nearest->destination.size()));
}

std::string JailReport::to_json() const {
    constexpr int format_version = 1;
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("version", format_version);
        out.key("layers").array([&] {
            for (const Layer& layer : layers) {
                out.object([&] {
                    const auto outcome = static_cast<jail::Report::Outcome>(layer.outcome);
                    out.field("name", layer.name).field("outcome", jail::name_of(outcome));
                    if (!layer.reason.empty()) out.field("reason", layer.reason);
                });
            }
        });
        out.key("binds").array([&] {
            for (const Bind& bind : binds) {
                out.object(
                    [&] { out.field("destination", bind.destination).field("path", bind.path); });
            }
        });
    });
    return out.line();
}

}  // namespace stockade
