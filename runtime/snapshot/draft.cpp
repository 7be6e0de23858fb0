#include "runtime/snapshot/draft.hpp"

#include <cstdio>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

constexpr const char* intent_file = "intent.json";

Fd lock_quota(const Store& store, const std::string& name) {
    store.require_free(name);
    if (!store.options().max_bytes) return {};
    Fd lock = sys::open_at(store.folder(), "../format", O_RDONLY);
    sys::lock(lock);
    return lock;
}

std::optional<std::uint64_t> find_room(const Store& store) {
    std::optional<std::uint64_t> room = store.options().max_bytes;
    if (!room) return room;
    for (const Store& each : store.all_namespaces()) {
        collect(each);
        const Store::Lock lock(each);
        for (const std::string& id : each.list("layers")) {
            *room -= std::min(*room, each.size_of(each.layer(id)));
        }
    }
    return room;
}

void flush_everything(const Store& store) {
    sys::check(::syncfs(store.folder().get()), "flush '{}'", store.options().path);
}

void write_flushed(FdRef dir, const std::string& path, std::string_view content) {
    sys::replace_file(dir, path, content, 0600, sys::Durability::flushed);
}

// A save by rename in progress. The draft already contains its name file and the container's next
// record, so only renames remain, and the files show which of them have happened. The save counts
// as done once the name is published.
struct Intent {
    std::string layer;
    std::string name;
    std::string work;

    void complete(const Store& store) const {
        store.flush("names");
        const std::string next = "layers/" + layer + "/work.json";
        if (sys::status_at(store.folder(), next)) move(store, next, "work/" + work + "/meta.json");
        store.flush("work/" + work);
    }

    void undo(const Store& store) const {
        const std::string folder = "layers/" + layer;
        if (sys::status_at(store.folder(), folder + "/fs")) {
            move(store, folder + "/fs", "work/" + work + "/upper");
            store.flush("work/" + work);
        }
        sys::remove_tree(store.folder(), folder);
    }
};

}  // namespace

Draft::Draft(const Store& store, std::string name)
    : store_(store),
      name_(std::move(name)),
      quota_lock_(lock_quota(store, name_)),
      room_(find_room(store)),
      scratch_(store) {}

void Draft::fill(const std::function<void(Budget&)>& write) {
    size_ = text::to_integer<std::uint64_t>(ask_with_file_access([&] {
        Budget budget(room_);
        budget.charge(size_.value_or(0));
        write(budget);
        return std::to_string(budget.spent());
    }));
}

void Draft::charge_for(const std::string& name) {
    const std::string relative = scratch_.path() + "/" + name;
    fill([&](Budget& budget) { budget.charge(measure(store_.tree({}, relative))); });
}

void Draft::describe(Layer layer) {
    layer.created = sys::timestamp(sys::Precision::seconds);
    layer.size = size_;
    sys::create_file(folder(), "meta.json", layer.text());
    sys::create_file(folder(), "name", scratch_.id() + "\n");
    flush_everything(store_);
}

std::string Draft::publish(Layer layer) {
    describe(std::move(layer));
    const Store::Lock lock(store_);
    store_.require_free(name_);
    const std::string place = "layers/" + scratch_.id();
    move(store_, scratch_.path(), place);
    Undo unpublish([&] { move(store_, place, scratch_.path()); });
    store_.flush("layers");
    move(store_, place + "/name", "names/" + name_, RENAME_NOREPLACE);
    unpublish.commit();
    store_.flush("names");
    return scratch_.id();
}

std::string Draft::publish_writes_of(const Work& work) {
    const std::string upper = "work/" + work.key + "/upper";
    if (room_) fill([&](Budget& budget) { budget.charge(measure(store_.tree({}, upper))); });
    Work next = work;
    next.parent = scratch_.id();
    sys::create_file(folder(), "work.json", next.text());
    describe({.parent = work.parent, .owners = work.owners, .base = work.base});

    const Store::Lock lock(store_);
    store_.require_free(name_);
    json::Writer intent;
    intent.object([&] {
        intent.field("version", store_format).field("layer", scratch_.id());
        intent.field("name", name_).field("work", work.key);
    });
    const Undo finish([&] { recover_interrupted_save(store_); });
    write_flushed(store_.folder(), intent_file, intent.line());
    const std::string place = "layers/" + scratch_.id();
    move(store_, scratch_.path(), place);
    move(store_, upper, place + "/fs");
    store_.flush("layers");
    store_.flush(place);
    move(store_, place + "/name", "names/" + name_, RENAME_NOREPLACE);
    return scratch_.id();
}

void recover_interrupted_save(const Store& store) {
    const auto content = sys::read_file_if_exists(store.folder(), intent_file);
    if (!content) return;
    const json::Document document(*content, store.path_of(intent_file));
    const json::Node root = document.root();
    json::read_version(root, store_format);
    const Intent intent{root["layer"].string(), root["name"].string(), root["work"].string()};
    if (!is_layer_id(intent.layer)) root["layer"].reject("not a layer's id");
    if (store.find_name(intent.name) == intent.layer) {
        intent.complete(store);
    } else {
        intent.undo(store);
    }
    sys::remove_file(store.folder(), intent_file);
    store.flush(".");
}

}  // namespace stockade::snapshot
