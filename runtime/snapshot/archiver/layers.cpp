#include "runtime/snapshot/archiver/layers.hpp"

#include <algorithm>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/archiver/archive.hpp"
#include "runtime/snapshot/draft.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::snapshot {
namespace {

// `written` are the topmost snapshot layers of `layers`, whose changes are to be written.
ArchiveContent content_of(const Store& store, const std::vector<Layer>& layers,
                          const std::vector<Layer>& written) {
    ArchiveContent content{.header = {layers[0].image, layers[0].volumes},
                           .trees = store.trees(written)};
    for (const std::string& volume : layers[0].volumes) {
        content.baselines.push_back(store.baseline(layers, volume).text());
    }
    return content;
}

bool continues(const std::vector<Layer>& layers, const Layer& older) {
    return !older.saved_from.empty() && std::ranges::any_of(layers, [&](const Layer& each) {
        return each.saved_from == older.saved_from && each.saved_ns > older.saved_ns;
    });
}

void require_fit_parent(const Chain& parent, const LayerImport& request) {
    if (parent.layers.size() == max_chain) {
        throw Error("snapshot '{}' has {} layers, which is the most", request.parent, max_chain);
    }
    if (parent.layers[0].owners.describe() != request.owners.describe()) {
        throw Error("snapshot '{}' is for {}, not for {}", request.parent,
                    parent.layers[0].owners.describe(), request.owners.describe());
    }
}

}  // namespace

void export_layer(const Store& store, const Layer& layer, FdRef output, Compression compression,
                  const std::function<void(std::string_view)>& observe_tar) {
    const Chain chain = store.chain(layer.id);
    export_snapshot(store, chain.layers, {chain.layers.begin() + 1, chain.layers.end()},
                    {output, compression, observe_tar});
}

void export_snapshot(const Store& store, const std::vector<Layer>& layers,
                     const std::vector<Layer>& since, const ArchiveOutput& output) {
    if (!since.empty() && since[0].owners.describe() != layers[0].owners.describe()) {
        throw Error("the two snapshots are for different id mappings");
    }
    const auto ancestor =
        since.empty() ? layers.end() : std::ranges::find(layers, since[0].id, &Layer::id);
    const IdTranslator ids(layers[0].owners);
    with_file_access([&] {
        ArchiveContent content = content_of(store, layers, {layers.begin(), ancestor});
        if (ancestor == layers.end() && !since.empty()) {
            content.since = store.trees(since);
            content.continues = continues(layers, since[0]);
        }
        write_archive(content, ids, output);
    });
}

Chain import_layer(const Store& store, FdRef input, const LayerImport& request) {
    const Chain parent = request.parent.empty() ? Chain() : store.chain(request.parent);
    Layer layer{.owners = request.owners};
    if (!parent.layers.empty()) {
        require_fit_parent(parent, request);
        layer.parent = parent.layers[0].id;
        layer.base = parent.layers[0].base;
        layer.image = parent.layers[0].image;
    }
    const IdTranslator ids(request.owners);
    Draft draft(store, request.name);
    // This may run in a child process, so the record comes back as a file.
    constexpr const char* record = "unpacked.json";
    draft.fill([&](Budget& budget) {
        const Unpacked unpacked = read_archive(input, ids, draft.folder(), budget,
                                               store.trees(parent.layers), request.shows_progress);
        if (!unpacked.header.image.empty()) layer.image = unpacked.header.image;
        layer.volumes = unpacked.header.volumes;
        layer.has_implied = unpacked.has_implied;
        sys::create_file(draft.folder(), record, layer.text());
    });
    layer = Layer::read("", sys::read_file(draft.folder(), record), record);
    sys::remove_file(draft.folder(), record);
    if (request.verify) request.verify();
    return store.chain(draft.publish(layer));
}

}  // namespace stockade::snapshot
