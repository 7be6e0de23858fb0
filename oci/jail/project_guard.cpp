#include "oci/jail/project_guard.hpp"

#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include "oci/jail/environment.hpp"
#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

// Tools act on these when a folder is opened or a commit is made, without being asked to build.
constexpr const char* tool_settings[] = {
    ".claude",
    ".devcontainer",
    ".envrc",
    ".githooks",
    ".hg/hgrc",
    ".husky",
    ".idea",
    ".mcp.json",
    ".vscode",
    "lefthook.yml",
    ".pre-commit-config.yaml",
};

// Git takes its config and hooks from the folder that this file names. Ours names .git itself.
constexpr const char* placeholder_name = "commondir";
constexpr std::string_view placeholder = "./\n";

// An error does not count as absence. Otherwise one jail could run `chmod 0 .git`, and the next
// would start with nothing in it protected, and undo the chmod.
std::optional<struct stat> examine(const std::string& path) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) == 0) return status;
    if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
    throw SysError(errno, "examine '{}'", path);
}

bool is_directory(const std::string& path) {
    struct stat status{};
    return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::string absolute(const std::string& base, std::string_view path) {
    return sys::clean_path(path.starts_with('/') ? path : sys::join_path(base, path));
}

// The configs that Git reads for every repository of this user.
std::vector<std::string> global_git_configs() {
    std::vector<std::string> paths{"/etc/gitconfig"};
    const std::string home = sys::environment("HOME");
    if (!home.starts_with('/')) return paths;
    const std::string settings = sys::environment("XDG_CONFIG_HOME");
    paths.push_back(absolute(home, ".gitconfig"));
    paths.push_back(absolute(home, (settings.empty() ? ".config" : settings) + "/git/config"));
    return paths;
}

// Empty unless `path` leads to a regular file inside `root`.
std::string read_regular(const std::string& root, const std::string& path) {
    const auto status = examine(path);
    if (!status || S_ISDIR(status->st_mode)) return {};
    const Fd folder = sys::open_at(FdRef::cwd(), root, O_PATH);
    const Fd file = sys::open_regular_in_root(folder, path.substr(root.size()));
    // Reading a file of procfs can have effects. Those have no size.
    return file && sys::status_of(file).st_size > 0 ? sys::read_all(file, path) : "";
}

// A value of Git's config, without its quotes, escapes and comment.
std::string git_value(std::string_view written) {
    std::string value;
    bool quoted = false;
    for (size_t i = 0; i < written.size(); ++i) {
        const char c = written[i];
        if (!quoted && (c == '#' || c == ';')) break;
        if (c == '"') {
            quoted = !quoted;
        } else {
            value += c == '\\' && i + 1 < written.size() ? written[++i] : c;
        }
    }
    return std::string(text::trim(value));
}

}  // namespace

std::vector<std::string> git_config_values(std::string_view content, std::string_view section,
                                           std::string_view key) {
    std::vector<std::string> values;
    bool in_section = false;
    for (std::string_view line : text::words(text::without_byte_order_mark(content), "\n")) {
        // A setting may follow its section's header on the same line.
        line = text::trim(line);
        if (line.starts_with('[')) {
            in_section = text::lower(line.substr(1)).starts_with(section);
            line.remove_prefix(line.find(']') + 1);
        }
        const size_t equals = line.find('=');
        if (!in_section || equals == line.npos) continue;
        if (text::lower(text::trim(line.substr(0, equals))) == key) {
            values.push_back(git_value(line.substr(equals + 1)));
        }
    }
    return values;
}

ProjectGuard::ProjectGuard(std::string project, std::vector<std::string> exempt,
                           const std::vector<std::string>& more)
    : project_(std::move(project)), exempt_(std::move(exempt)) {
    std::erase_if(exempt_, [&](const auto& path) { return sys::is_within(project_, path); });
    for (const char* name : tool_settings) protect(sys::join_path(project_, name));
    for (const std::string& path : more) protect(locate(project_, path));
    protect_repository();
}

ProjectGuard::~ProjectGuard() {
    // Removing it would also unmount it in the other jails of this project, so the last one does.
    if (!git_folder_ || ::flock(git_folder_.get(), LOCK_EX | LOCK_NB) < 0) return;
    log::attempt([&] { sys::remove_file(git_folder_, placeholder_name); });
}

// A path that is written from outside the project may still lead into it, through a link.
std::string ProjectGuard::locate(const std::string& base, const std::string& written) const {
    std::string path = absolute(base, expand_tilde(written));
    if (sys::is_within(path, project_) || ::access(path.c_str(), F_OK) < 0) return path;
    return sys::real_path(path);
}

// The folders and links on the way are bound too, or the jail could rename one and make its own.
void ProjectGuard::protect(const std::string& path, int links_left) {
    const auto contains = [&](const std::string& folder) { return sys::is_within(path, folder); };
    if (path == project_ || !contains(project_) || std::ranges::any_of(exempt_, contains)) return;
    std::vector<std::string> parents;
    std::string current = project_;
    for (const auto name : text::words(std::string_view(path).substr(project_.size()), "/")) {
        if (current != project_) parents.push_back(current);
        current = sys::join_path(current, name);
        const auto status = examine(current);
        if (!status || current == path) at_start_.emplace(path, status);
        if (!status) return;
        if (!S_ISLNK(status->st_mode)) continue;
        const std::string target = sys::read_link(FdRef::cwd(), current);
        const std::string rest = path.substr(current.size());
        if (links_left > 0)
            protect(absolute(sys::parent_of(current), target + rest), links_left - 1);
        break;
    }
    for (const std::string& parent : parents) binds_.emplace(parent, false);
    binds_[current] = true;
}

// A hook is often a link to a script among the project's files.
void ProjectGuard::protect_hooks(const std::string& folder) {
    protect(folder);
    if (!sys::is_within(folder, project_) || !is_directory(folder)) return;
    for (const std::string& name : sys::list_directory(sys::open_directory(FdRef::cwd(), folder))) {
        const std::string hook = sys::join_path(folder, name);
        const auto status = examine(hook);
        if (status && S_ISLNK(status->st_mode)) protect(hook);
    }
}

void ProjectGuard::protect_git_config(const std::string& path, int includes_left) {
    if (at_start_.contains(path)) return;
    protect(path);
    protect_named_files(path, includes_left);
}

// Git follows links and includes out of the project, and what it finds there may name files in it.
void ProjectGuard::protect_named_files(const std::string& config, int includes_left) {
    if (!sys::is_within(config, project_) && ::access(config.c_str(), R_OK) < 0) return;
    const std::string content = read_regular("/", config);
    for (const std::string& folder : git_config_values(content, "core", "hookspath")) {
        protect_hooks(locate(project_, folder));
    }
    // `git status` runs this program. The value may also be a boolean, or a name on PATH.
    for (const std::string& program : git_config_values(content, "core", "fsmonitor")) {
        if (program.find('/') != std::string::npos) protect(locate(project_, program));
    }
    for (const std::string& included : git_config_values(content, "include", "path")) {
        if (includes_left == 0) break;
        protect_git_config(locate(sys::parent_of(config), included), includes_left - 1);
    }
}

void ProjectGuard::protect_repository() {
    const std::string git = find_git_folder();
    if (git.empty()) return;
    // A failure leaves it missing, and then it is watched like any other missing file.
    ::mkdir((git + "/hooks").c_str(), 0777);
    protect_hooks(git + "/hooks");
    protect_git_config(git + "/config");
    protect_git_config(git + "/config.worktree");
    for (const std::string& config : global_git_configs()) protect_named_files(config);
    // Submodules and other work trees have their configs and hooks in these.
    protect(git + "/modules");
    protect(git + "/worktrees");
    const std::string modules = read_regular(project_, project_ + "/.gitmodules");
    for (const std::string& module : git_config_values(modules, "submodule", "path")) {
        protect(absolute(project_, module + "/.git"));
    }
    // These are only watched. Git takes the project for a bare repository, with a config of the
    // jail's, if it has a HEAD and .git is damaged. An unfinished rebase can list commands to run.
    for (const std::string& path : {project_ + "/HEAD", git + "/rebase-merge"}) {
        at_start_.emplace(path, examine(path));
    }
    add_placeholder(git);
    protect(sys::join_path(git, placeholder_name));
}

// Empty unless the repository is inside the project. ".git" may be a link or a file that names it.
std::string ProjectGuard::find_git_folder() {
    std::string path = project_ + "/.git";
    const auto status = examine(path);
    if (!status || !S_ISDIR(status->st_mode)) protect(path);
    const std::string content = read_regular(project_, path);
    if (const auto named = text::value_after(content, "gitdir:")) path = absolute(project_, *named);
    if (!is_directory(path)) return {};
    path = sys::real_path(path);
    const auto contains = [&](const std::string& folder) { return sys::is_within(path, folder); };
    return contains(project_) && std::ranges::none_of(exempt_, contains) ? path : "";
}

// Only a file that exists can be made read-only, so we keep one there while any jail runs.
void ProjectGuard::add_placeholder(const std::string& git_folder) {
    Fd folder = sys::open_directory(FdRef::cwd(), git_folder);
    sys::check(sys::retry([&] { return ::flock(folder.get(), LOCK_SH); }), "lock '{}'", git_folder);
    const std::string path = sys::join_path(git_folder, placeholder_name);
    if (!examine(path)) {
        // Git fails on an empty one, so it must appear with its content. It must not be replaced
        // either, since another jail may have just mounted it.
        const std::string draft = fmt::format("{}.{}", placeholder_name, sys::random_hex(8));
        try {
            sys::create_file(folder, draft, placeholder, 0644);
        } catch (const SysError& error) {
            // If we may not write here, nor may the jail, unless it owns the folder and can chmod
            // it.
            const bool is_ours = sys::status_of(folder).st_uid == ::geteuid();
            if (error.number() == EROFS || (error.number() == EACCES && !is_ours)) return;
            throw SysError(error.number(), "make '{}'", path);
        }
        const Undo remove_draft([&] { sys::remove_file(folder, draft); });
        // Some filesystems have no modes, and the placeholder serves without this one.
        [[maybe_unused]] const int status = ::fchmodat(folder.get(), draft.c_str(), 0644, 0);
        if (::renameat2(folder.get(), draft.c_str(), folder.get(), placeholder_name,
                        RENAME_NOREPLACE) < 0 &&
            errno != EEXIST &&
            // NFS has no such rename.
            ::linkat(folder.get(), draft.c_str(), folder.get(), placeholder_name, 0) < 0 &&
            errno != EEXIST) {
            throw SysError(errno, "make '{}'", path);
        }
    }
    if (read_regular(project_, path) == placeholder) git_folder_ = std::move(folder);
}

std::vector<jail::SelfBind> ProjectGuard::binds() const {
    std::vector<jail::SelfBind> binds;
    binds.reserve(binds_.size());
    for (const auto& [path, read_only] : binds_) binds.push_back({path, read_only});
    return binds;
}

void ProjectGuard::warn_of_changes() const {
    for (const auto& entry : at_start_) {
        log::attempt([&] {
            const auto& [path, before] = entry;
            const auto now = examine(path);
            if (!now || (before && sys::same_file(*before, *now))) return;
            log::warn("'{}' was {} while the jail ran, and tools outside it may run what is there",
                      path.substr(project_.size() + 1), before ? "replaced" : "made");
        });
    }
}

}  // namespace stockade::oci
