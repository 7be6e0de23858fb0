#include "runtime/sys/procfs.hpp"

#include <linux/magic.h>
#include <sys/mount.h>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::sys {
namespace {

std::string_view row(std::string_view status, std::string_view label) {
    const auto value = text::value_after(status, label);
    if (!value) throw Error("the process's status has no '{}' row", label);
    return *value;
}

template <class Integer>
Integer number(std::string_view digits, int base = 10) {
    const auto value = text::to_integer<Integer>(digits, base);
    if (!value) throw Error("the process's status holds '{}' in place of a number", digits);
    return *value;
}

std::vector<uid_t> ids(std::string_view status, std::string_view label) {
    std::vector<uid_t> values;
    for (const std::string_view word : text::words(row(status, label))) {
        values.push_back(number<uid_t>(word));
    }
    return values;
}

}  // namespace

Fd open_procfs() {
    constexpr ino_t root_inode = 1;
    Fd proc = open_at(FdRef::cwd(), "/proc", O_PATH | O_DIRECTORY);
    if (filesystem_type(proc) != PROC_SUPER_MAGIC || status_of(proc).st_ino != root_inode) {
        throw Error("/proc is not a procfs");
    }
    return proc;
}

Fd open_private_procfs() {
    constexpr unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
    const Fd filesystem(::fsopen("proc", FSOPEN_CLOEXEC));
    if (filesystem && ::fsconfig(filesystem.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
        if (Fd proc{::fsmount(filesystem.get(), FSMOUNT_CLOEXEC, attributes)}) return proc;
    }
    return open_procfs();
}

void write_procfs(FdRef proc, const std::string& path, std::string_view value) {
    const Fd file = open_in_root(proc, path, O_WRONLY, Follow::links);
    check(retry([&] { return ::write(file.get(), value.data(), value.size()); }),
          "write '{}' to /proc/{}", value, path);
}

ThreadStatus parse_thread_status(std::string_view status) {
    const auto mask = [&](std::string_view label) {
        return number<CapabilityMask>(row(status, label), 16);
    };
    // A kernel without seccomp lacks those rows.
    const auto count = [&](std::string_view label) {
        return number<int>(text::value_after(status, label).value_or("0"));
    };
    return {.uids = ids(status, "Uid:"),
            .gids = ids(status, "Gid:"),
            .groups = ids(status, "Groups:"),
            .capabilities = {.bounding = mask("CapBnd:"),
                             .effective = mask("CapEff:"),
                             .permitted = mask("CapPrm:"),
                             .inheritable = mask("CapInh:"),
                             .ambient = mask("CapAmb:")},
            .no_new_privs = count("NoNewPrivs:") == 1,
            .seccomp_mode = count("Seccomp:"),
            .seccomp_filters = count("Seccomp_filters:"),
            .threads = count("Threads:")};
}

// Reading the link is cheaper than following it, which allocates an inode.
ino_t namespace_id(FdRef proc, std::string_view process, const NamespaceKind& kind) {
    const std::string link = read_link(proc, fmt::format("{}/ns/{}", process, kind.file));
    const size_t start = link.find('[') + 1;
    return number<ino_t>(std::string_view(link).substr(start, link.size() - start - 1));
}

std::string live_thread(FdRef proc, pid_t pid) {
    const auto is_live = [&](const std::string& folder) {
        char byte = 0;
        return ::readlinkat(proc.get(), (folder + "/ns/mnt").c_str(), &byte, 1) >= 0;
    };
    std::string process = std::to_string(pid);
    if (is_live(process)) return process;
    try {
        for (const std::string& id : list_directory(open_directory(proc, process + "/task"))) {
            std::string thread = fmt::format("{}/task/{}", process, id);
            if (is_live(thread)) return thread;
        }
    } catch (const SysError& error) {
        // The process has gone, or is not ours to look at. The caller's next step finds that out.
        log::debug("{}", error.what());
    }
    return process;
}

}  // namespace stockade::sys
