#include "runtime/sys/id_maps.hpp"

#include <linux/capability.h>
#include <sched.h>

#include <csignal>

#include "runtime/sys/capabilities.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::sys {
namespace {

void write_directly(FdRef process, const std::string& file, const std::vector<IdRange>& ranges) {
    std::string lines;
    for (const IdRange& range : ranges) {
        lines += fmt::format("{} {} {}\n", range.inside, range.outside, range.count);
    }
    write_control(process, file, lines);
}

void write_by_helper(const std::string& name, const std::string& process,
                     const std::vector<IdRange>& ranges) {
    const auto path = find_program(name);
    if (!path) throw Error("mapping other users' ids needs {}, from the uidmap package", name);
    std::vector<std::string> args{name, process};
    for (const IdRange& range : ranges) {
        for (const auto number : {range.inside, range.outside, range.count}) {
            args.push_back(std::to_string(number));
        }
    }
    const Outcome outcome = run_program(*path, args);
    if (outcome.wait_status != 0) {
        throw Error("{} ended with {}: {}", name, describe_exit(outcome.wait_status),
                    text::trim(outcome.output));
    }
}

bool maps_only(const std::vector<IdRange>& ranges, std::uint32_t id) {
    return ranges.size() == 1 && ranges[0].count == 1 && ranges[0].outside == id;
}

}  // namespace

void write_id_maps(const std::string& process, const IdMaps& maps) {
    const Fd dir = open_at(FdRef::cwd(), "/proc/" + process, O_PATH | O_DIRECTORY);
    // A process that maps its own namespace has already lost its privilege over the outer one,
    // and no longer sees its ids there; the kernel checks that the map is of those ids.
    const bool own = process == "self";
    const CapabilityMask effective = own ? 0 : current_capabilities().effective;

    if (own || (effective & capability_bit(CAP_SETUID)) != 0 || maps_only(maps.uids, ::geteuid())) {
        if (!maps.uids.empty()) write_directly(dir, "uid_map", maps.uids);
    } else if (!maps.uids.empty()) {
        write_by_helper("newuidmap", process, maps.uids);
    }

    if (maps.gids.empty()) return;
    if ((effective & capability_bit(CAP_SETGID)) != 0) {
        write_directly(dir, "gid_map", maps.gids);
    } else if (own || maps_only(maps.gids, ::getegid())) {
        // The kernel insists, since dropping a group can gain access.
        write_control(dir, "setgroups", "deny");
        write_directly(dir, "gid_map", maps.gids);
    } else {
        write_by_helper("newgidmap", process, maps.gids);
    }
}

Fd make_user_namespace(const IdMaps& maps) {
    Pipe until_we_exit = make_pipe();
    const Process child = fork_process(CLONE_NEWUSER);
    if (!child) {
        until_we_exit.writer.reset();
        char byte = 0;
        ::_exit(::read(until_we_exit.reader.get(), &byte, 1) < 0 ? 1 : 0);
    }
    const Undo end_child([&] {
        child.signal(SIGKILL);
        child.reap();
    });
    // /proc may belong to an outer PID namespace, where the child has another number.
    const std::string facts =
        read_file(FdRef::cwd(), fmt::format("/proc/self/fdinfo/{}", child.pidfd().get()));
    const std::string pid(text::value_after(facts, "Pid:").value_or(""));
    write_id_maps(pid, maps);
    return open_at(FdRef::cwd(), fmt::format("/proc/{}/ns/user", pid), O_RDONLY);
}

}  // namespace stockade::sys
