#include "runtime/snapshot/draft.hpp"

#include <cstdio>

#include "runtime/snapshot/access.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/snapshot/quota.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

constexpr const char* intent_file = "intent.json";

std::string free_name(const Store& store, std::string name) {
    if (!name.empty()) store.require_free(name);
    return name;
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

    bool is_published(const Store& store) const {
        try {
            return store.find_name(name) == layer;
        } catch (const Error&) {
            // The name is damaged. Its file left this folder if it was published.
            return !sys::status_at(store.folder(), "layers/" + layer + "/name");
        }
    }

    void complete(const Store& store) const {
        store.flush("names");
        const std::string next = "layers/" + layer + "/work.json";
        if (sys::status_at(store.folder(), next)) move(store, next, "work/" + work + "/meta.json");
        store.flush("work/" + work);
    }

    void undo(const Store& store) const {
        const std::string folder = "layers/" + layer;
        for (const auto& [saved, written] :
             {std::pair("/volumes", "/volumes"), std::pair("/fs", "/upper")}) {
            if (!sys::status_at(store.folder(), folder + saved)) continue;
            move(store, folder + saved, "work/" + work + written);
            store.flush("work/" + work);
        }
        sys::remove_tree(store.folder(), folder);
    }
};

// A snapshot layer contains its container's next record for as long as its save is in progress.
std::vector<Intent> find_intents(const Store& store) {
    std::vector<Intent> intents;
    for (const std::string& id : store.list("layers")) {
        const std::string path = "layers/" + id + "/work.json";
        const auto next = sys::read_file_if_exists(store.folder(), path);
        if (!next) continue;
        const Work work = Work::read("", *next, store.path_of(path));
        const std::string name = Backup::read(store, "layers/" + id).value_or(Backup()).owner;
        for (const std::string& key : store.list("work")) {
            log::attempt([&] {
                const std::string record = "work/" + key + "/meta.json";
                const Work other = Work::read(key, sys::read_file(store.folder(), record), record);
                if (other.state_dir == work.state_dir && other.anchor.path == work.anchor.path) {
                    intents.push_back({id, name, key});
                }
            });
        }
    }
    return intents;
}

std::vector<Intent> read_intents(const Store& store, std::string_view content) {
    try {
        const json::Document document(content, store.path_of(intent_file));
        const json::Node root = document.root();
        json::read_version(root, format_with_volumes);
        const Intent intent{root["layer"].string(), root["name"].string(), root["work"].string()};
        if (!is_layer_id(intent.layer)) root["layer"].reject("not a layer's id");
        return {intent};
    } catch (const NewerFormat&) {
        throw;
    } catch (const Error& damage) {
        log::warn("{}; recovering the save from its files", damage.what());
        return find_intents(store);
    }
}

}  // namespace

Draft::Draft(const Store& store, std::string name, Effort effort)
    : store_(store),
      name_(free_name(store, std::move(name))),
      effort_(effort),
      room_(find_room(store, effort)),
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

// The lock is taken only now, so that a slow input keeps no other draft waiting.
void Draft::claim_room() {
    if (!room_) return;
    quota_lock_ = sys::open_at(store_.folder(), "../format", O_RDONLY);
    sys::lock(quota_lock_);
    Budget(find_room(store_, Effort::brief)).charge(size_.value_or(0));
    make_room(store_, size_.value_or(0), effort_);
}

void Draft::write_records(Layer layer) {
    claim_room();
    layer.created = sys::timestamp(sys::Precision::seconds);
    layer.size = size_;
    sys::create_file(folder(), "meta.json", layer.text());
    Backup{layer.parent, name_}.write(store_, scratch_.path());
    if (!name_.empty()) sys::create_file(folder(), "name", scratch_.id() + "\n");
    flush_everything(store_);
}

std::string Draft::publish(Layer layer) {
    write_records(std::move(layer));
    const Store::Lock lock(store_);
    if (!name_.empty()) store_.require_free(name_);
    const std::string place = "layers/" + scratch_.id();
    move(store_, scratch_.path(), place);
    Undo unpublish([&] { move(store_, place, scratch_.path()); });
    store_.flush("layers");
    if (!name_.empty()) move(store_, place + "/name", "names/" + name_, RENAME_NOREPLACE);
    unpublish.commit();
    store_.flush("names");
    return scratch_.id();
}

std::string Draft::publish_writes_of(const Work& work) {
    if (room_) {
        fill([&](Budget& budget) { budget.charge(measure(store_.trees({}, &work))); });
    } else {
        size_.reset();
    }
    Work next = work;
    next.parent = scratch_.id();
    sys::create_file(folder(), "work.json", next.text());
    write_records(work.next_layer());

    const Store::Lock lock(store_);
    store_.require_free(name_);
    json::Writer intent;
    intent.object([&] {
        intent.field("version", work.volumes.empty() ? store_format : format_with_volumes);
        intent.field("layer", scratch_.id());
        intent.field("name", name_).field("work", work.key);
    });
    const Undo finish([&] { recover_interrupted_save(store_); });
    write_flushed(store_.folder(), intent_file, intent.line());
    const std::string place = "layers/" + scratch_.id();
    move(store_, scratch_.path(), place);
    move(store_, work.folder() + "/upper", place + "/fs");
    if (sys::status_at(store_.folder(), work.folder() + "/volumes")) {
        move(store_, work.folder() + "/volumes", place + "/volumes");
    }
    store_.flush("layers");
    store_.flush(place);
    move(store_, place + "/name", "names/" + name_, RENAME_NOREPLACE);
    return scratch_.id();
}

void recover_interrupted_save(const Store& store) {
    const auto content = sys::read_file_if_exists(store.folder(), intent_file);
    if (!content) return;
    for (const Intent& intent : read_intents(store, *content)) {
        if (intent.is_published(store)) {
            intent.complete(store);
        } else {
            intent.undo(store);
        }
    }
    sys::remove_file(store.folder(), intent_file);
    store.flush(".");
}

}  // namespace stockade::snapshot
