#include "oci/cli/snapshot_reports.hpp"

#include <algorithm>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/snapshot/diff.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::cli {
namespace {

using snapshot::Store;

struct Summary {
    std::string name;
    snapshot::Chain chain;
    std::uint64_t size = 0;  // Of the topmost snapshot layer alone.
    std::vector<std::string> containers;

    const snapshot::Layer& top() const { return chain.layers.front(); }

    std::vector<std::string> layer_ids() const {
        std::vector<std::string> ids;
        ids.reserve(chain.layers.size());
        for (const snapshot::Layer& layer : chain.layers) ids.push_back(layer.id);
        return ids;
    }

    void write(json::Writer& out) const {
        out.object([&] {
            out.field("name", name).field("id", top().id).field("created", top().created);
            out.field("size", size).field("memory", top().has_memory);
            out.key("layers").list(layer_ids());
            out.key("volumes").list(top().volumes).field("image", top().image);
            out.key("containers").list(containers);
            top().owners.write(out);
        });
    }
};

Summary summarise(const Store& store, const std::string& name, snapshot::Chain chain,
                  const std::vector<snapshot::Work>& works) {
    Summary summary{name, std::move(chain)};
    summary.size = store.size_of(summary.top());
    for (const snapshot::Work& work : works) {
        if (work.parent != summary.top().id) continue;
        // A container that its engine has removed still has writes here until gc runs.
        if (work.is_in_use() || work.outlives_container()) {
            summary.containers.push_back(work.container_id());
        }
    }
    std::ranges::sort(summary.containers);
    return summary;
}

// Empty if it has lost its name.
std::string name_of(const Store& store, const std::string& id) {
    for (const std::string& name : store.list("names")) {
        try {
            if (store.find_name(name) == id) return name;
        } catch (const Error& damage) {
            log::debug("{}", damage.what());
        }
    }
    return {};
}

// JSON can express any character, but no byte that is not UTF-8.
std::string json_safe(std::string_view path) {
    const auto is_ascii = [](char byte) { return static_cast<unsigned char>(byte) < 0x80; };
    std::string safe;
    for (auto at = path.begin(); at != path.end();) {
        const auto start = std::find_if_not(at, path.end(), is_ascii);
        const auto end = std::find_if(start, path.end(), is_ascii);
        safe.append(at, start).append(text::printable({start, end}));
        at = end;
    }
    return safe;
}

// A tree may be far larger than memory, so the lines are printed as they come.
class ChangePrinter {
public:
    explicit ChangePrinter(ReportFormat format) : json_(format == ReportFormat::json) {}

    void add(std::string_view change, const std::string& path, bool is_directory) {
        if (json_) {
            json::Writer out;
            out.object([&] { out.field("change", change).field("path", json_safe(path)); });
            pending_ += (is_empty_ ? "[\n  " : ",\n  ") + out.text();
        } else {
            pending_ +=
                fmt::format("{:8}  {}{}\n", change, text::printable(path), is_directory ? "/" : "");
        }
        is_empty_ = false;
        constexpr size_t enough = size_t{64} << 10;
        if (pending_.size() > enough) sys::print(std::exchange(pending_, {}));
    }

    void finish() {
        if (json_) pending_ += is_empty_ ? "[]\n" : "\n]\n";
        sys::print(pending_);
    }

private:
    bool json_;
    bool is_empty_ = true;
    std::string pending_;
};

}  // namespace

void print_snapshots(const Store& store, ReportFormat format) {
    const std::vector<snapshot::Work> works = store.works();
    std::vector<std::vector<std::string>> rows{
        {"NAME", "ID", "CREATED", "SIZE", "LAYERS", "MEMORY", "CONTAINERS"}};
    json::Writer out(json::Writer::Style::indented);
    const auto chain_if_named = [&](const std::string& name) {
        const Store::Lock lock(store);
        return store.find_name(name) ? std::optional(store.chain(name)) : std::nullopt;
    };
    out.array([&] {
        for (const std::string& name : store.list("names")) {
            std::optional<Summary> summary;
            snapshot::skip_if_damaged(store, [&] {
                if (auto chain = chain_if_named(name))
                    summary = summarise(store, name, std::move(*chain), works);
            });
            if (!summary) continue;
            const Summary& each = *summary;
            each.write(out);
            rows.push_back(
                {name, each.top().id, each.top().created, snapshot::describe_size(each.size),
                 std::to_string(each.chain.layers.size()), each.top().has_memory ? "yes" : "no",
                 std::to_string(each.containers.size())});
        }
    });
    sys::print(format == ReportFormat::json ? out.line() : text::table(rows));
}

void print_snapshot(const Store& store, const std::string& name_or_id, ReportFormat format) {
    const Summary summary = summarise(
        store, snapshot::is_layer_id(name_or_id) ? name_of(store, name_or_id) : name_or_id,
        store.chain(name_or_id), store.works());
    if (format == ReportFormat::json) {
        json::Writer out(json::Writer::Style::indented);
        summary.write(out);
        sys::print(out.line());
        return;
    }
    const snapshot::Layer& top = summary.top();
    std::vector<std::vector<std::string>> rows{
        {"name", summary.name},
        {"id", top.id},
        {"created", top.created},
        {"owners", top.owners.describe()},
        {"memory", top.has_memory ? "yes" : "no"},
        {"containers", summary.containers.empty() ? "none" : text::join(summary.containers, " ")}};
    if (!top.image.empty()) rows.push_back({"image", top.image});
    for (const std::string& volume : top.volumes) rows.push_back({"volume", volume});
    for (const snapshot::Layer& layer : summary.chain.layers) {
        const std::uint64_t size = &layer == &top ? summary.size : store.size_of(layer);
        rows.push_back({"layer", std::string(text::trim(fmt::format("{}  {:>10}  {}", layer.id,
                                                                    snapshot::describe_size(size),
                                                                    name_of(store, layer.id))))});
    }
    sys::print(text::table(rows));
}

void print_changes(const std::optional<oci::Changes>& before, const oci::Changes& after,
                   ReportFormat format) {
    snapshot::with_file_access([&] {
        const auto old_trees = before ? std::optional(before->open()) : std::nullopt;
        ChangePrinter printer(format);
        snapshot::compare(old_trees ? &*old_trees : nullptr, after.open(),
                          [&](snapshot::Change change, const snapshot::Node& node) {
                              printer.add(name_of(change), node.path(), node.is_directory());
                          });
        printer.finish();
    });
}

void apply_and_print(const Store& store, const std::string& name_or_id, const std::string& volume,
                     const std::string& folder, snapshot::ApplyOptions options,
                     ReportFormat format) {
    const snapshot::Chain chain = store.chain(name_or_id);
    const std::vector<std::string>& volumes = chain.layers[0].volumes;
    const std::string path = sys::clean_path(volume);
    if (std::ranges::count(volumes, path) == 0) {
        throw Error("snapshot '{}' has no volume '{}'; it has {}", name_or_id, volume,
                    volumes.empty() ? "none" : text::join(volumes, ", "));
    }
    const Fd target = sys::open_directory(FdRef::cwd(), folder);
    snapshot::with_file_access([&] {
        ChangePrinter printer(format);
        size_t conflicts = 0;
        options.report = [&](snapshot::Outcome outcome, const std::string& file,
                             bool is_directory) {
            if (outcome == snapshot::Outcome::conflict) ++conflicts;
            printer.add(name_of(outcome), file, is_directory);
        };
        {
            // What was done before a failure is listed too.
            const Undo finish([&] { printer.finish(); });
            snapshot::apply_volume(store, chain.layers, path, target, options);
        }
        if (conflicts == 0) return;
        throw Error(
            "{} conflict{}: what has changed in '{}' since the container started is not "
            "overwritten without --force",
            conflicts, conflicts == 1 ? "" : "s", folder);
    });
}

}  // namespace stockade::cli
