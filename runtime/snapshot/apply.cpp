#include "runtime/snapshot/apply.hpp"

#include <algorithm>
#include <cstdio>
#include <deque>

#include "runtime/snapshot/baseline.hpp"
#include "runtime/snapshot/copy.hpp"
#include "runtime/snapshot/diff.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

// A file is prepared under this name in its directory. The name is fixed, so that the next call
// removes what an interrupted one left.
constexpr const char* draft_name = ".stockade-apply";

mode_t safe_mode(const Node& node) {
    return node.status().st_mode & (node.is_directory() ? ACCESSPERMS | S_ISVTX : ACCESSPERMS);
}

// Whether applying `wanted` would leave `present` as it is.
bool is_applied(const Node& wanted, const Node& present) {
    const mode_t mode = present.status().st_mode;
    if ((mode & S_IFMT) != (wanted.status().st_mode & S_IFMT)) return false;
    if (present.is_directory()) return (mode & (ACCESSPERMS | S_ISVTX)) == safe_mode(wanted);
    return (mode & ALLPERMS) == safe_mode(wanted) && same_content(wanted, present);
}

void set_mode(const Node& wanted, FdRef file) {
    // A directory keeps the set-gid bit that the host gave it.
    const mode_t kept = wanted.is_directory() ? sys::status_of(file).st_mode & S_ISGID : 0;
    sys::check(::chmod(sys::descriptor_path(file).c_str(), safe_mode(wanted) | kept),
               "set the mode");
}

void make_draft(const Node& wanted, FdRef dir, const struct stat& owner, bool replaces) {
    const bool is_link = S_ISLNK(wanted.status().st_mode);
    Fd made;
    if (wanted.is_directory()) {
        sys::check(::mkdirat(dir.get(), draft_name, 0700), "create");
        made = sys::open_at(dir, draft_name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    } else if (is_link) {
        sys::check(::symlinkat(wanted.link_target().c_str(), dir.get(), draft_name), "create");
        made = sys::open_at(dir, draft_name, O_PATH | O_NOFOLLOW);
    } else {
        made = sys::open_at(dir, draft_name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        copy_content(wanted, made);
        // Or else a power cut could leave an empty file in place of both versions.
        if (replaces) sys::check(::fdatasync(made.get()), "flush");
    }
    // An ordinary user cannot give a file to another, and then keeps it.
    if (::fchownat(made.get(), "", owner.st_uid, owner.st_gid, AT_EMPTY_PATH) < 0 &&
        errno != EPERM && errno != EINVAL) {
        throw SysError(errno, "set the owner");
    }
    if (!is_link) set_mode(wanted, made);
}

class Applier {
public:
    Applier(FdRef folder, Baseline baseline, std::vector<Node> older, const ApplyOptions& options)
        : folder_(folder),
          baseline_(std::move(baseline)),
          older_(std::move(older)),
          options_(options) {}

    // `host` is null in a dry run, for a directory that would have been made.
    void merge(const Node& changes, const Node* host, const std::string& dir_path) {
        if (host != nullptr) remove_draft(*host);
        const bool replaces = changes.hides_image() && host != nullptr;
        for (const std::string& name : all_names(replaces ? host : nullptr, changes)) {
            const std::string path = dir_path + "/" + name;
            const auto wanted = changes.child(name);
            if (name == draft_name) {
                if (wanted && !wanted->is_deletion()) report(Outcome::skipped, path, *wanted);
                continue;
            }
            std::optional<Node> present;
            if (host != nullptr && !find(*host, name, path, present)) continue;
            if (!wanted || wanted->is_deletion()) {
                if (present) remove(*host, *present, path);
            } else if (wanted->is_directory()) {
                apply_directory(*wanted, host, present, path);
            } else if (S_ISREG(wanted->status().st_mode) || S_ISLNK(wanted->status().st_mode)) {
                apply_file(*wanted, host, present, path);
            } else {
                report(Outcome::skipped, path, *wanted);
            }
        }
    }

private:
    void report(Outcome outcome, const std::string& path, const Node& node) const {
        options_.report(outcome, path.substr(1), node.is_directory());
    }

    // False, after reporting a conflict, if a mount or a lack of permission is in the way.
    bool find(const Node& dir, const std::string& name, const std::string& path,
              std::optional<Node>& found) const {
        try {
            found = dir.child(name);
            return true;
        } catch (const Error& error) {
            log::warn("{}", error.what());
            options_.report(Outcome::conflict, path.substr(1), false);
            return false;
        }
    }

    void remove_draft(const Node& dir) const {
        if (options_.dry_run) return;
        // Our draft of a directory is always empty. Any other of that name is the host's: an error.
        const int fd = dir.descriptor().get();
        if (::unlinkat(fd, draft_name, 0) == 0 || errno == ENOENT ||
            ::unlinkat(fd, draft_name, AT_REMOVEDIR) == 0)
            return;
        throw SysError(errno, "remove '{}'", sys::join_path(dir.path(), draft_name));
    }

    // Whether `test` is true of the file at `path` in one of the snapshot's ancestors.
    template <class Test>
    bool any_older(const std::string& path, const Test& test) const {
        return std::ranges::any_of(older_, [&](const Node& root) {
            std::deque<Node> ancestors;
            const Node* node = &root;
            for (const std::string_view name : text::words(path, "/")) {
                auto next = node->is_directory() ? node->child(std::string(name)) : std::nullopt;
                if (!next) return false;
                node = &ancestors.emplace_back(std::move(*next));
            }
            return test(*node);
        });
    }

    // The host has not changed a file that is as the container found it, or as applying an
    // ancestor of the snapshot left it.
    bool may_replace(const Node& present, const std::string& path) const {
        return options_.force || fingerprint(present) == baseline_.at(path) ||
               any_older(path, [&](const Node& older) { return is_applied(older, present); });
    }

    bool may_create(const Node& wanted, const std::string& path) const {
        // A change between file and directory takes two steps, and may have been interrupted.
        const bool changes_type = wanted.is_directory() != baseline_.had_directory(path);
        return options_.force || baseline_.at(path).empty() || changes_type ||
               any_older(path, [](const Node& older) { return older.is_deletion(); });
    }

    // Returns whether it is gone. A directory stays if anything in it does.
    bool remove(const Node& dir, const Node& present, const std::string& path) {
        if (present.is_directory()) {
            remove_draft(present);
            bool is_empty = true;
            for (const std::string& name : present.names()) {
                if (name == draft_name) continue;
                const std::string inner = path + "/" + name;
                std::optional<Node> child;
                if (!find(present, name, inner, child) ||
                    (child && !remove(present, *child, inner))) {
                    is_empty = false;
                }
            }
            if (!is_empty) return false;
        }
        if (!may_replace(present, path)) {
            report(Outcome::conflict, path, present);
            return false;
        }
        if (!options_.dry_run) {
            sys::check(::unlinkat(dir.descriptor().get(), present.name().c_str(),
                                  present.is_directory() ? AT_REMOVEDIR : 0),
                       "remove '{}'", present.path());
        }
        report(Outcome::deleted, path, present);
        return true;
    }

    // Hard links are kept, or many links to one large file could fill the host's disk.
    bool link_draft(const Node& wanted, FdRef dir) const {
        const auto copy = copies_.find({wanted.status().st_dev, wanted.status().st_ino});
        if (copy == copies_.end()) return false;
        const auto& [path, status] = copy->second;
        try {
            const Fd file =
                sys::open_beneath(folder_, path.substr(1), O_PATH, sys::Follow::nothing);
            return sys::same_file(sys::status_of(file), status) &&
                   ::linkat(AT_FDCWD, sys::descriptor_path(file).c_str(), dir.get(), draft_name,
                            AT_SYMLINK_FOLLOW) == 0;
        } catch (const SysError&) {
            return false;
        }
    }

    // The new file gets the owner of the one that it replaces, or else that of its directory.
    void write(const Node& wanted, const Node* dir, const Node* replaced, const std::string& path) {
        if (!options_.dry_run) {
            in_context(fmt::format("'{}'", sys::join_path(dir->path(), wanted.name())), [&] {
                const int fd = dir->descriptor().get();
                Undo discard([&] { remove_draft(*dir); });
                if (!link_draft(wanted, dir->descriptor())) {
                    make_draft(wanted, dir->descriptor(),
                               (replaced != nullptr ? replaced : dir)->status(),
                               replaced != nullptr);
                    if (const struct stat& status = wanted.status();
                        S_ISREG(status.st_mode) && status.st_nlink > 1) {
                        copies_[{status.st_dev, status.st_ino}] = {
                            path, sys::status_at(dir->descriptor(), draft_name).value()};
                    }
                }
                const auto now = sys::status_at(dir->descriptor(), wanted.name());
                if (now && (replaced == nullptr || !is_untouched(replaced->status(), *now))) {
                    throw Error("it was changed just now; run the command again");
                }
                sys::check(::renameat(fd, draft_name, fd, wanted.name().c_str()), "rename");
                discard.commit();
            });
        }
        report(Outcome::written, path, wanted);
    }

    static bool is_untouched(const struct stat& before, const struct stat& now) {
        return sys::same_file(before, now) && before.st_ctim.tv_sec == now.st_ctim.tv_sec &&
               before.st_ctim.tv_nsec == now.st_ctim.tv_nsec;
    }

    void apply_file(const Node& wanted, const Node* dir, const std::optional<Node>& present,
                    const std::string& path) {
        if (present && is_applied(wanted, *present)) return;
        if (present && present->is_directory()) {
            if (remove(*dir, *present, path)) write(wanted, dir, nullptr, path);
        } else if (present ? may_replace(*present, path) : may_create(wanted, path)) {
            write(wanted, dir, present ? &*present : nullptr, path);
        } else if (fingerprint(wanted) != baseline_.at(path)) {
            // Otherwise the container only touched it, and the host's change stands.
            report(Outcome::conflict, path, wanted);
        }
    }

    void apply_directory(const Node& wanted, const Node* dir, const std::optional<Node>& present,
                         const std::string& path) {
        if (present && present->is_directory()) {
            apply_directory_mode(wanted, *present, path);
            merge(wanted, &*present, path);
            return;
        }
        if (present && !remove(*dir, *present, path)) return;
        if (!present && !may_create(wanted, path)) {
            report(Outcome::conflict, path, wanted);
            return;
        }
        write(wanted, dir, nullptr, path);
        const auto made = options_.dry_run ? std::nullopt : dir->child(wanted.name());
        if (!options_.dry_run && !(made && made->is_directory())) {
            throw Error("'{}' was changed just now; run the command again", path.substr(1));
        }
        merge(wanted, made ? &*made : nullptr, path);
    }

    void apply_directory_mode(const Node& wanted, const Node& present, const std::string& path) {
        if (wanted.is_implied() || is_applied(wanted, present)) return;
        if (may_replace(present, path)) {
            if (!options_.dry_run) {
                present.with_path_in_errors([&] { set_mode(wanted, present.descriptor()); });
            }
            report(Outcome::written, path, wanted);
        } else if (fingerprint(wanted) != baseline_.at(path)) {
            report(Outcome::conflict, path, wanted);
        }
    }

    FdRef folder_;
    Baseline baseline_;
    std::vector<Node> older_;
    const ApplyOptions& options_;
    // For each of the snapshot's files that has several links, the path and status of our copy.
    std::map<std::pair<dev_t, ino_t>, std::pair<std::string, struct stat>> copies_;
};

}  // namespace

std::string_view name_of(Outcome outcome) {
    constexpr std::string_view names[] = {"written", "deleted", "conflict", "skipped"};
    return names[static_cast<int>(outcome)];
}

void apply_volume(const Store& store, const std::vector<Layer>& layers, const std::string& volume,
                  FdRef folder, const ApplyOptions& options) {
    const Trees trees = store.trees(layers);
    const auto changes = trees.find(volume);
    if (changes == trees.end()) return;
    std::vector<Node> older;
    for (size_t i = 1; i < layers.size(); ++i) {
        auto entry = store.trees({layers[i]}).extract(volume);
        if (entry) older.push_back(std::move(entry.mapped()));
    }
    const Node host = Node::of_directory(sys::open_directory(folder, "."),
                                         sys::real_path(sys::descriptor_path(folder)));
    // Two calls at once would use the same draft name.
    if (!options.dry_run) sys::lock(host.descriptor());
    Applier(folder, store.baseline(layers, volume), std::move(older), options)
        .merge(changes->second, &host, "");
    if (!options.dry_run) sys::check(::syncfs(host.descriptor().get()), "flush '{}'", host.path());
}

}  // namespace stockade::snapshot
