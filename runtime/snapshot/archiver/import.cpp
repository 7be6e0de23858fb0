// Unpacks an OCI layer to the tree that containerd's overlayfs snapshotter would make of it.

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "runtime/snapshot/archiver/archive.hpp"
#include "runtime/snapshot/archiver/tar_reader.hpp"
#include "runtime/snapshot/archiver/tree_builder.hpp"
#include "runtime/snapshot/baseline.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/snapshot/volumes.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::snapshot {
namespace {

constexpr auto block = static_cast<std::int64_t>(block_size);

bool is_zero(std::string_view bytes) {
    return bytes[0] == '\0' && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// Writes a new file, and leaves a hole wherever a block has only zeros.
class SparseWriter {
public:
    SparseWriter(FdRef file, Budget& budget) : file_(file), budget_(budget) {}

    void write(std::string_view bytes, std::int64_t offset) {
        size_t run = 0;  // Where the data that is not yet written starts.
        for (size_t at = 0; at < bytes.size();) {
            const auto position = offset + static_cast<std::int64_t>(at);
            const std::string_view piece = bytes.substr(at, block - position % block);
            if (is_zero(piece)) {
                write_data(bytes.substr(run, at - run), offset + static_cast<std::int64_t>(run));
                run = at + piece.size();
            }
            at += piece.size();
        }
        write_data(bytes.substr(run), offset + static_cast<std::int64_t>(run));
    }

    void finish(std::int64_t size) const {
        if (position_ < size) sys::check(::ftruncate(file_.get(), size), "set the size");
    }

private:
    void write_data(std::string_view bytes, std::int64_t offset) {
        if (bytes.empty()) return;
        if (offset != position_) sys::check(::lseek(file_.get(), offset, SEEK_SET), "seek");
        // charge_entry() has already counted the file's first block of data.
        const std::int64_t first =
            std::max(charged_until_, offset / block) + (position_ == 0 ? 1 : 0);
        position_ = offset + std::ssize(bytes);
        charged_until_ = (position_ - 1) / block + 1;
        budget_.charge((charged_until_ - first) * block_size);
        sys::write_all(file_, bytes, "its data");
    }

    FdRef file_;
    Budget& budget_;
    std::int64_t position_ = 0;
    std::int64_t charged_until_ = 0;
};

// A whole image would unpack without an error, but to its manifest and blobs and not its files.
void refuse_whole_image(FdRef root) {
    const auto has = [&](const char* name) { return sys::status_at(root, name).has_value(); };
    bool is_image = has("oci-layout") && has("index.json") && has("blobs");
    if (const Fd file = sys::open_regular_in_root(root, "manifest.json")) {
        std::string start(block_size, '\0');
        start.resize(
            sys::check(::read(file.get(), start.data(), start.size()), "read 'manifest.json'"));
        is_image = is_image || (start.starts_with('[') && start.find("\"Config\"") != start.npos &&
                                start.find("\"Layers\"") != start.npos);
    }
    if (!is_image) return;
    throw Error(
        "this is a whole image, as from 'podman save', and not one layer; load it with 'podman "
        "load', or unpack it with tar and import one of its layers");
}

class Importer {
public:
    Importer(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget,
             bool shows_progress)
        : ids_(ids),
          budget_(budget),
          folder_(folder),
          progress_(shows_progress ? "importing" : "",
                    [input] { return sys::status_of(input).st_size; }),
          tar_(input) {}

    Unpacked run(const Trees& parent) {
        Unpacked result{tar_.header().value_or(ExportHeader())};
        for (const std::string& volume : result.header.volumes) read_baseline(volume);
        for (const auto& [path, tree] : parent) {
            if (path != "/") add_volume_path(result.header.volumes, path);
        }
        make_trees(result.header.volumes);
        while (archive_entry* entry = tar_.next_entry()) {
            const char* name = archive_entry_pathname(entry);
            in_context(fmt::format("'{:.200}'", name != nullptr ? name : ""),
                       [&] { add(entry, split_path(name)); });
            progress_.reach(tar_.input_bytes());
        }
        if (!tar_.header()) refuse_whole_image(trees_.front().builder.root());
        for (Tree& tree : trees_) {
            const auto below = parent.find(tree.path);
            result.has_implied |=
                tree.builder.finish(below != parent.end() ? &below->second : nullptr);
        }
        omissions_.warn();
        return result;
    }

private:
    struct Tree {
        std::string path;
        Path components;
        TreeBuilder builder;
    };

    void make_trees(const std::vector<std::string>& volumes) {
        trees_.push_back({"/", {}, {folder_, "fs", ids_, budget_}});
        if (volumes.empty()) return;
        sys::make_directory(folder_, "volumes", 0700);
        const Fd folder = sys::open_directory(folder_, "volumes");
        for (const std::string& path : volumes) {
            trees_.push_back(
                {path, split_path(path.c_str()), {folder, volume_key(path), ids_, budget_}});
        }
    }

    void read_baseline(const std::string& volume) {
        const std::string source = fmt::format("the archive's baseline of '{}'", volume);
        if (tar_.next_entry() == nullptr) throw Error("{} is missing", source);
        std::string content;
        while (const auto part = tar_.next_block()) {
            content += part->bytes;
            if (content.size() > max_baseline_size) throw Error("{} is too large", source);
        }
        budget_.charge(content.size());
        Baseline::read(content, source);
        sys::make_directory(folder_, "baselines", 0700);
        sys::create_file(folder_, "baselines/" + volume_key(volume), content);
    }

    // The innermost volume that contains `path`, or else the root filesystem. `path` becomes
    // relative to it.
    TreeBuilder& tree_for(Path& path) {
        // They are sorted, so an inner volume comes after the one that contains it.
        const auto tree = std::find_if(trees_.rbegin(), trees_.rend(), [&](const Tree& each) {
            return each.components.size() <= path.size() &&
                   std::equal(each.components.begin(), each.components.end(), path.begin());
        });
        path.erase(path.begin(), path.begin() + std::ssize(tree->components));
        return tree->builder;
    }

    // containerd ignores the root's entry, which tar copies from whatever folder was packed. Those
    // of our exports count. The first release's had no comment, but were pax without user names.
    bool root_counts(archive_entry* entry) const {
        const char* user = archive_entry_uname(entry);
        return tar_.header() || (tar_.entry_is_pax() && (user == nullptr || *user == '\0'));
    }

    // Returns false if the path has nothing to do with whiteouts.
    bool add_whiteout(Path path) {
        const auto mark = std::ranges::find_if(
            path, [](const std::string& name) { return name.starts_with(whiteout_prefix); });
        if (mark == path.end()) return false;
        const std::string name = mark->substr(whiteout_prefix.size());
        const bool is_opaque_mark = *mark == opaque_entry;
        if (name.starts_with(whiteout_prefix) && !is_opaque_mark) {
            omissions_.add("files of AUFS", *mark);
            return true;
        }
        if (mark + 1 != path.end()) throw Error("a deletion cannot contain files");
        if (name.empty() || name == "." || name == "..") throw Error("it deletes no file");
        path.pop_back();
        TreeBuilder& tree = tree_for(path);
        if (!is_opaque_mark) {
            path.push_back(name);
            tree.add_deletion(path);
        } else if (path.empty()) {
            omissions_.add("an opaque mark on the root, which overlayfs ignores", opaque_entry);
        } else {
            tree.add_opaque_mark(path);
        }
        return true;
    }

    void add(archive_entry* entry, const Path& whole_path) {
        if (add_whiteout(whole_path)) return;
        Path path = whole_path;
        TreeBuilder& tree = tree_for(path);
        const mode_t type = archive_entry_filetype(entry);
        if (const char* link = archive_entry_hardlink(entry)) {
            Path target = split_path(link);
            if (devices_.contains(target)) return omit_device(entry, whole_path);
            if (&tree_for(target) != &tree) throw Error("a hard link cannot cross a volume's edge");
            tree.add_hard_link(path, std::move(target));
        } else if (type == AE_IFDIR) {
            if (whole_path.empty() && !root_counts(entry)) return;
            tree.add_directory(path, attributes_of(entry, ids_, omissions_));
        } else if (type == AE_IFCHR && archive_entry_rdev(entry) == 0) {
            // A whiteout as overlayfs stores it, from a builder that packed an upper directory.
            tree.add_deletion(path);
        } else if (type == AE_IFREG || type == AE_IFLNK || type == AE_IFIFO) {
            tree.add_file(
                path, attributes_of(entry, ids_, omissions_),
                [&](FdRef dir, const std::string& name) { return make_file(entry, dir, name); });
        } else {
            return omit_device(entry, whole_path);
        }
        devices_.erase(whole_path);
    }

    void omit_device(archive_entry* entry, const Path& path) {
        // They are remembered only for the sake of hard links to them.
        constexpr size_t max_remembered = 10'000;
        constexpr size_t max_depth = 16;
        if (devices_.size() < max_remembered && path.size() <= max_depth) devices_.insert(path);
        omissions_.add("devices", archive_entry_pathname(entry));
    }

    Fd make_file(archive_entry* entry, FdRef dir, const std::string& name) {
        const mode_t type = archive_entry_filetype(entry);
        if (type == AE_IFREG) {
            Fd file = sys::open_at(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
            write_content(file, archive_entry_size(entry));
            return file;
        }
        const char* target = archive_entry_symlink(entry);
        sys::check(type == AE_IFLNK
                       ? ::symlinkat(target != nullptr ? target : "", dir.get(), name.c_str())
                       : ::mkfifoat(dir.get(), name.c_str(), 0600),
                   "create");
        return sys::open_at(dir, name, O_PATH | O_NOFOLLOW);
    }

    void write_content(FdRef file, std::int64_t size) {
        SparseWriter writer(file, budget_);
        std::int64_t position = 0;
        while (const auto part = tar_.next_block()) {
            if (part->bytes.empty()) continue;
            if (part->offset < position || part->offset > size ||
                std::ssize(part->bytes) > size - part->offset) {
                throw Error("its map of holes is damaged");
            }
            writer.write(part->bytes, part->offset);
            position = part->offset + std::ssize(part->bytes);
            progress_.reach(tar_.input_bytes());
        }
        writer.finish(size);
    }

    const IdTranslator& ids_;
    Budget& budget_;
    FdRef folder_;
    Progress progress_;
    TarReader tar_;
    std::deque<Tree> trees_;  // The root filesystem first.
    Omissions omissions_;
    std::set<Path> devices_;
};

}  // namespace

Unpacked read_archive(FdRef input, const IdTranslator& ids, FdRef folder, Budget& budget,
                      const Trees& parent, bool shows_progress) {
    return Importer(input, ids, folder, budget, shows_progress).run(parent);
}

}  // namespace stockade::snapshot
