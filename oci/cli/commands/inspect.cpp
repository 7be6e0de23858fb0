#include "oci/reports/inspect.hpp"

#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {flag::format};
constexpr int format_version = 1;

std::string inspection_json(const std::string& id, const oci::Inspection& inspection) {
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("version", format_version).field("id", id);
        out.field("status", oci::name_of(inspection.status)).field("pid", inspection.pid);
        out.key("layers").array([&] {
            for (const oci::InspectedLayer& layer : inspection.layers) {
                out.object([&] {
                    out.field("name", layer.name).field("inForce", layer.in_force);
                    out.field("detail", layer.detail);
                    if (layer.facts) layer.facts(out);
                });
            }
        });
        out.key("notes").list(inspection.notes);
    });
    return out.line();
}

std::string inspection_table(const std::string& id, const oci::Inspection& inspection) {
    std::string shown = fmt::format("{} is {}", id, oci::name_of(inspection.status));
    shown += inspection.pid != 0 ? fmt::format(", PID {}\n", inspection.pid) : "\n";
    std::vector<std::vector<std::string>> rows{{"LAYER", "IN FORCE", "DETAIL"}};
    for (const oci::InspectedLayer& layer : inspection.layers) {
        rows.push_back({layer.name, layer.in_force ? "yes" : "no", layer.detail});
    }
    if (!inspection.layers.empty()) shown += text::table(rows);
    for (const std::string& note : inspection.notes)
        shown += "note: " + text::printable(note) + "\n";
    return shown;
}

// Unlike the other commands, this one takes the start of any id, and not only of an engine's.
std::string full_id(const oci::Settings& settings, const std::string& given) {
    if (oci::Folder::find(settings.root, given)) return given;
    constexpr size_t short_id = 12;
    std::vector<std::string> ids = oci::Folder::list(settings.root);
    std::erase_if(ids, [&](const std::string& id) { return !id.starts_with(given); });
    if (given.size() < short_id || ids.empty()) {
        throw Error(
            "container does not exist: '{}' (in {}{}; give a running container's id, not its "
            "engine's name for it; another state folder needs --root)",
            given, settings.root, settings.root_is_default ? " or an engine's state folder" : "");
    }
    if (ids.size() > 1) throw Error("'{}' could be any of {}", given, text::join(ids, ", "));
    return ids.front();
}

int inspect(const oci::Settings& settings, const Arguments& arguments) {
    const auto show = wants_json(arguments) ? inspection_json : inspection_table;
    const std::string id = full_id(settings, arguments.operands()[0]);
    const auto container = oci::Container::open(settings.root, id, oci::Access::look);
    sys::print(show(container.id(), oci::inspect(container)));
    return 0;
}

}  // namespace

extern constexpr Command inspect_command{
    .name = "inspect",
    .summary = "Show the layers that are in force for a container",
    .operands = "ID",
    .details =
        "Reads them from the kernel, for the container's first process. The kernel does\n"
        "not show Landlock rules, so those are as they were applied. The first 12\n"
        "characters of the id are enough.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .finds_container = true,
    .run = inspect};

}  // namespace stockade::cli
