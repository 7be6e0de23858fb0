#include "oci/reports/inspect.hpp"

#include <linux/seccomp.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "oci/executor/executor.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/procfs.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci {
namespace {

using Names = std::vector<std::string>;

std::string listed(const Names& names) {
    return names.empty() ? "none" : text::join(names, " ");
}

InspectedLayer examine_namespaces(const Inspected& subject) {
    const Fd proc = sys::open_procfs();
    Names own;
    Names shared;
    for (const sys::NamespaceKind& kind : sys::namespace_kinds) {
        if (!sys::status_at(proc, fmt::format("self/ns/{}", kind.file))) continue;
        const bool same =
            sys::namespace_id(subject.process, ".", kind) == sys::namespace_id(proc, "self", kind);
        (same ? shared : own).emplace_back(kind.file);
    }
    return {
        .in_force = !own.empty(),
        .detail = fmt::format("{}; shared with the caller: {}", listed(own), listed(shared)),
        .facts = [=](json::Writer& out) { out.key("own").list(own).key("shared").list(shared); }};
}

InspectedLayer examine_root(const Inspected& subject) {
    const Fd root = sys::open_at(subject.process, "root", O_PATH);
    struct statvfs mount{};
    sys::check(::fstatvfs(root.get(), &mount), "examine the root");
    const bool read_only = (mount.f_flag & ST_RDONLY) != 0;
    const auto mounts = std::ranges::count(sys::read_file(subject.process, "mountinfo"), '\n');
    return {.in_force = !sys::same_file(sys::status_of(root), sys::status_at({}, "/").value()),
            .detail = fmt::format("{}, {} mounts", read_only ? "read-only" : "writable", mounts),
            .facts = [=](json::Writer& out) {
                out.field("readOnly", read_only).field("mounts", mounts);
            }};
}

InspectedLayer examine_user(const Inspected& subject) {
    const uid_t uid = subject.status.uids.at(1);
    const gid_t gid = subject.status.gids.at(1);
    return {.in_force = uid != 0,
            .detail = fmt::format("uid {}, gid {}, as the caller sees them", uid, gid),
            .facts = [=](json::Writer& out) { out.field("uid", uid).field("gid", gid); }};
}

InspectedLayer examine_capabilities(const Inspected& subject) {
    const sys::CapabilitySets sets = subject.status.capabilities;
    const Names effective = sys::capability_names(sets.effective);
    const Names bounding = sys::capability_names(sets.bounding);
    const bool limited = sets.bounding != sys::kernel_capabilities();
    std::string detail = sets.effective == sys::kernel_capabilities() ? "all" : listed(effective);
    if (sets.bounding != sets.effective)
        detail += fmt::format("; {} in the bounding set", bounding.size());
    return {.in_force = limited, .detail = detail, .facts = [=](json::Writer& out) {
                out.key("effective").list(effective).key("bounding").list(bounding);
                out.key("permitted").list(sys::capability_names(sets.permitted));
                out.key("inheritable").list(sys::capability_names(sets.inheritable));
                out.key("ambient").list(sys::capability_names(sets.ambient));
            }};
}

InspectedLayer examine_no_new_privs(const Inspected& subject) {
    return {.in_force = subject.status.no_new_privs};
}

InspectedLayer examine_seccomp(const Inspected& subject) {
    const int filters = subject.status.seccomp_filters;
    return {.in_force = subject.status.seccomp_mode == SECCOMP_MODE_FILTER,
            .detail = fmt::format("{} filter{}", filters, filters == 1 ? "" : "s"),
            .facts = [=](json::Writer& out) { out.field("filters", filters); }};
}

// A kernel with neither AppArmor nor SELinux fails the read.
std::string read_label(FdRef process, const char* path) {
    const Fd file(::openat(process.get(), path, O_RDONLY | O_CLOEXEC));
    char label[4096] = {};
    if (!file || ::read(file.get(), label, sizeof label - 1) < 0) return {};
    return std::string(text::trim(label));
}

InspectedLayer examine_label(const Inspected& subject) {
    // Until the program starts, its label waits for the execve.
    std::string label = read_label(subject.process, "attr/exec");
    if (label.empty()) label = read_label(subject.process, "attr/current");
    return {.in_force = !label.empty() && !label.starts_with("unconfined") && label != "kernel",
            .detail = label};
}

InspectedLayer examine_cgroup(const Inspected& subject) {
    const cgroup::Location& location = subject.container.record().cgroup;
    if (location.directories.empty()) return {.detail = "it has none of its own"};
    const std::vector<pid_t> pids = subject.container.cgroup().pids();
    const std::string path = location.directories.front().path;
    const size_t count = pids.size();
    return {.in_force = std::ranges::binary_search(pids, subject.container.record().init.pid),
            .detail = fmt::format("{}, {} process{}", path, count, count == 1 ? "" : "es"),
            .facts = [=](json::Writer& out) { out.field("path", path).field("processes", count); }};
}

constexpr Examiner examiners[] = {
    {"namespaces", examine_namespaces},
    {"root", examine_root},
    {"user", examine_user},
    {"capabilities", examine_capabilities},
    {"no-new-privs", examine_no_new_privs},
    {"seccomp", examine_seccomp},
    {"label", examine_label},
    {"cgroup", examine_cgroup},
};

// Init's folder in procfs; empty once it has ended.
Fd open_process(const sys::Process& init) {
    if (!init) return {};
    const Fd proc = sys::open_procfs();
    Fd folder = sys::open_if_exists(proc, sys::live_thread(proc, init.pid()), O_PATH);
    // While init lives its PID is not reused, so the folder cannot be another process's.
    return init.await_exit(0) ? Fd() : std::move(folder);
}

void examine(const Examiner& examiner, const Inspected& subject, Inspection& inspection) {
    if (examiner.examine == nullptr || (examiner.needs_process && !subject.process)) return;
    InspectedLayer layer;
    try {
        layer = examiner.examine(subject);
    } catch (const Error& error) {
        // An undumpable process is closed even to its own user, so the layer may be unknown.
        layer.detail = fmt::format("unknown: {}", error.what());
    }
    layer.name = examiner.name;
    inspection.layers.push_back(std::move(layer));
}

}  // namespace

Inspection inspect_on_host(const Container& container) {
    const sys::Process init = container.init();
    Inspection inspection{.status = container.status(init), .pid = init.pid()};
    if (inspection.status == Status::creating) throw Error("the container is still being created");
    const bool has_report = sys::status_at(container.folder().fd(), file::report).has_value();
    const jail::Report report = has_report ? container.report() : jail::Report();
    const Fd process = open_process(init);
    const sys::ThreadStatus status =
        process ? sys::parse_thread_status(sys::read_file(process, "status")) : sys::ThreadStatus();
    const Inspected subject{container, report, process, status};

    for (const Examiner& examiner : examiners) examine(examiner, subject, inspection);
    for (const Extension* extension : all_extensions()) {
        if (!applies_here(*extension, container.record())) continue;
        examine(extension->inspect, subject, inspection);
    }
    if (const auto more = executor_of(container.record()).inspect) {
        std::ranges::move(more(container), std::back_inserter(inspection.layers));
    }
    for (const jail::Report::Entry& entry : subject.report.layers) {
        if (entry.outcome == jail::Report::Outcome::applied) continue;
        inspection.notes.push_back(
            fmt::format("{}: {}: {}", entry.layer, jail::name_of(entry.outcome), entry.reason));
    }
    for (const jail::Note& note : subject.report.notes) {
        if (note.layer != "jail") inspection.notes.push_back(note.layer + ": " + note.text);
    }
    return inspection;
}

Inspection inspect(const Container& container) {
    Inspection inspection = inspect_on_host(container);
    if (const auto more = executor_of(container.record()).inspect_guest) {
        std::ranges::move(more(container), std::back_inserter(inspection.layers));
    }
    return inspection;
}

}  // namespace stockade::oci
