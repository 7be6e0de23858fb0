#include "oci/jail/project.hpp"

#include <algorithm>
#include <array>

#include "oci/jail/private_files.hpp"
#include "runtime/library/mount_tree.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/passwd.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using Kind = JailConfig::Mount::Kind;

// On most systems all but the first are links into it.
constexpr const char* system_folders[] = {"/usr",   "/bin",   "/sbin",  "/lib",
                                          "/lib32", "/lib64", "/libx32"};
// These contain other programs' files, and the sockets of services that run commands on request.
constexpr const char* shared_folders[] = {"/boot",     "/dev", "/dev/shm", "/etc",     "/run",
                                          "/run/user", "/tmp", "/var",     "/var/lib", "/var/tmp"};
// Some systems keep these in /run or /var, and only a link in /etc.
constexpr const char* linked_settings[] = {"/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs",
                                           "/etc/ssl/ca-bundle.pem"};

bool is_system_path(const std::string& path) {
    const auto contains = [&](const char* folder) { return sys::is_within(path, folder); };
    return std::ranges::any_of(system_folders, contains) ||
           std::ranges::any_of(std::array{"/etc", "/proc", "/sys", "/dev"}, contains);
}

// HOME can be set to anything, so the user's entry in /etc/passwd counts too.
std::vector<std::string> real_homes() {
    const Fd root = sys::open_at(FdRef::cwd(), "/", O_PATH);
    std::vector<std::string> homes;
    for (const std::string& home :
         {sys::environment("HOME"), sys::home_directory(root, ::getuid())}) {
        if (home.starts_with('/') && ::access(home.c_str(), F_OK) == 0) {
            homes.push_back(sys::real_path(home));
        }
    }
    return homes;
}

// Their profiles decide what a later jail gets, and a project of dotfiles may contain them.
std::vector<std::string> own_configs(const std::vector<std::string>& homes) {
    std::vector<std::string> files{"/etc/stockade/config.json"};
    for (const std::string& home : homes) files.push_back(home + "/.config/stockade/config.json");
    return files;
}

// The caller's own path where that is possible, so that "~" in a flag means the same inside.
std::string home_in_jail(const std::string& project) {
    const std::string written = sys::environment("HOME");
    const std::string home = sys::clean_path(written);
    const bool usable = written.starts_with('/') && home != "/" && home != "/tmp" &&
                        !is_system_path(home) && !sys::is_within(home, project);
    return usable ? home : "/home/jail";
}

}  // namespace

void check_project_folder(const std::string& folder, const std::vector<std::string>& homes) {
    const auto refuse = [&](std::string_view why) {
        throw Error("--project: '{}' {}; change to the project's own folder first", folder, why);
    };
    if (folder == "/") refuse("is the root folder");
    for (const std::string& home : homes) {
        if (home == folder) refuse("is your home folder");
        if (sys::is_within(home, folder)) refuse("contains your home folder");
    }
    const auto is_folder = [&](const char* path) { return folder == path; };
    if (std::ranges::any_of(system_folders, is_folder) ||
        std::ranges::any_of(shared_folders, is_folder) || sys::parent_of(folder) == "/run/user" ||
        sys::is_within(folder, "/proc") || sys::is_within(folder, "/sys")) {
        refuse("is a folder of the system");
    }
}

Project::Project(JailConfig& config)
    : folder_(in_context("--project", [] { return sys::real_path("."); })),
      home_(home_in_jail(folder_)),
      homes_(real_homes()) {
    check_project_folder(folder_, homes_);
    for (const JailConfig::Mount& mount : config.mounts) {
        given_.push_back(sys::clean_path(mount.destination));
    }
    // Landlock cannot replace a missing namespace here, since it cannot protect .git/hooks.
    config.strict = true;
    add_system(config);
    add_etc(config);
    add(config, {Kind::proc, {}, "/proc"});
    add(config, {Kind::tmpfs, {}, "/tmp"});
    add(config, {Kind::tmpfs, {}, home_});
    add(config, {Kind::bind, folder_, folder_});
}

bool Project::is_replaced(const std::string& destination) const {
    return std::ranges::find(given_, destination) != given_.end();
}

void Project::add(JailConfig& config, JailConfig::Mount mount) const {
    if (!is_replaced(mount.destination)) config.mounts.push_back(std::move(mount));
}

void Project::add_system(JailConfig& config) {
    for (const char* folder : system_folders) {
        const auto status = sys::status_at(FdRef::cwd(), folder);
        if (!status || is_replaced(folder)) continue;
        if (S_ISLNK(status->st_mode)) {
            links_.push_back({folder, sys::read_link(FdRef::cwd(), folder)});
        } else {
            config.add_readonly_bind_mount(folder, folder);
        }
    }
}

void Project::add_etc(JailConfig& config) const {
    if (is_replaced("/etc")) return;
    config.add_readonly_bind_mount("/etc", "/etc");
    for (const char* path : linked_settings) {
        const auto covers = [&](const std::string& given) { return sys::is_within(path, given); };
        struct stat status{};
        if (std::ranges::any_of(given_, covers) || ::stat(path, &status) < 0) continue;
        if (is_public(status) && !is_system_path(sys::real_path(path))) {
            config.add_readonly_bind_mount(path, path);
        }
    }
}

void Project::adjust(jail::Plan& plan) {
    jail::Root& root = plan.root.value();
    for (jail::Mount& mount : root.mounts) {
        if (mount.type != "tmpfs" || mount.destination != home_) continue;
        // ssh and others refuse a home that every user can write to.
        mount.data = "mode=700";
        if (plan.user) mount.data += fmt::format(",uid={},gid={}", plan.user->uid, plan.user->gid);
    }
    // Searching /etc takes about as long as building the jail, so the two run side by side.
    root.asks_for_masks = !is_replaced("/etc");
    if (!guard_)
        in_context("--project", [&] { guard_.emplace(folder_, given_, own_configs(homes_)); });
    root.self_binds = guard_->binds();
}

std::vector<std::string> Project::find_masks() {
    std::vector<std::string> wanted = given_;
    wanted.push_back(folder_);
    return find_private_files("/etc", wanted);
}

void Project::on_exit(int /*exit_code*/) {
    guard_->warn_of_changes();
}

std::optional<std::string> advise_on_program(const JailConfig& config,
                                             const library::Command& command) {
    const std::string& name = command.program.args.front();
    std::vector<std::string> candidates;
    if (name.starts_with('/')) candidates.push_back(name);
    if (name.find('/') == std::string::npos) {
        const std::string path = sys::environment("PATH");
        for (const std::string_view folder : text::words(path, ":")) {
            if (folder.starts_with('/')) candidates.push_back(sys::join_path(folder, name));
        }
    }
    const auto mounts = library::resolve_mounts(config, false, command.links);
    const library::MountTree tree(mounts, command.links);
    const auto can_run = [](const std::string& file) { return ::access(file.c_str(), X_OK) == 0; };
    const auto in_jail = [&](const std::string& file) {
        return can_run(tree.on_host(tree.resolve(file)).value_or(""));
    };
    const auto on_host = std::ranges::find_if(candidates, can_run);
    if (on_host == candidates.end() || std::ranges::any_of(candidates, in_jail)) return {};
    // A tool's bin folder usually needs the lib folder beside it. Some folders also have secrets.
    const auto has_secrets = [homes = real_homes()](const std::string& folder) {
        return folder == "/" || std::ranges::any_of(homes, [&](const std::string& home) {
                   return sys::is_within(home, folder) || folder == home + "/.local" ||
                          folder == home + "/.cargo";
               });
    };
    const std::string file = tree.resolve(*on_host);
    std::string bound = file;
    if (!has_secrets(sys::parent_of(bound))) bound = sys::parent_of(bound);
    if (sys::base_name(bound) == "bin" && !has_secrets(sys::parent_of(bound))) {
        bound = sys::parent_of(bound);
    }
    return fmt::format("the jail does not show '{0}': add --ro-bind '{1}' '{1}'", file, bound);
}

}  // namespace stockade::oci
