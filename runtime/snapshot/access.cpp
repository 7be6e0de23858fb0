#include "runtime/snapshot/access.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/child_task.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/passwd.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// `file` is /etc/subuid or /etc/subgid, which we read ourselves since a static program has no NSS.
// Each id keeps its number.
std::vector<sys::IdRange> own_and_subordinate(std::uint32_t own_id, const std::string& file) {
    const std::string uid = std::to_string(::geteuid());
    const std::string passwd = sys::read_file_if_exists(FdRef::cwd(), "/etc/passwd").value_or("");
    const std::string name = sys::find_user_name(passwd, ::geteuid()).value_or(uid);
    std::vector<sys::IdRange> ranges{{own_id, own_id, 1}};
    const std::string table = sys::read_file_if_exists(FdRef::cwd(), file).value_or("");
    for (const std::string_view line : text::words(table, "\n")) {
        const auto row = text::split(line, ':');
        if (row.size() < 3) continue;
        const auto first = text::to_integer<std::uint32_t>(row[1]);
        const auto count = text::to_integer<std::uint32_t>(row[2]);
        if ((row[0] == uid || row[0] == name) && first && count) {
            ranges.push_back({*first, *first, *count});
        }
    }
    return ranges;
}

void map_ids(const sys::Process& child) {
    const std::string pid = std::to_string(child.pid());
    // newuidmap may be missing, and fails under no_new_privs. Containers then cannot have had the
    // subordinate ids either, so our own id is enough.
    const auto map = [&](sys::IdMaps maps, std::vector<sys::IdRange> sys::IdMaps::* kind) {
        try {
            sys::write_id_maps(pid, maps);
        } catch (const Error&) {
            (maps.*kind).resize(1);
            sys::write_id_maps(pid, maps);
        }
    };
    map({.uids = own_and_subordinate(::geteuid(), "/etc/subuid")}, &sys::IdMaps::uids);
    map({.gids = own_and_subordinate(::getegid(), "/etc/subgid")}, &sys::IdMaps::gids);
}

}  // namespace

std::string ask_with_file_access(const std::function<std::string()>& work) {
    const sys::CapabilityMask effective = sys::current_capabilities().effective;
    if ((effective & sys::capability_bit(CAP_DAC_OVERRIDE)) != 0) return work();

    sys::ChildTask task(
        [&](FdRef) {
            ::prctl(PR_SET_PDEATHSIG, SIGKILL);
            sys::ChildTask::Result result{.text = work()};
            log::flush_warnings();
            return result;
        },
        {.clone_flags = CLONE_NEWUSER, .before_work = map_ids});
    try {
        return task.finish().text;
    } catch (const Error&) {
        // Nobody reads our output any more. End by the same signal, as we would without a child.
        if (task.fatal_signal() == SIGPIPE) ::raise(SIGPIPE);
        throw;
    }
}

void with_file_access(const std::function<void()>& work) {
    ask_with_file_access([&] {
        work();
        return std::string();
    });
}

}  // namespace stockade::snapshot
