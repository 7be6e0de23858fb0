// The commands that show containers' state: state for one, list for all.
#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "oci/state/container.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/passwd.hpp"

namespace stockade::cli {
namespace {

constexpr Flag list_flags[] = {flag::format, {"quiet", 'q', "", "print only the IDs"}};

// The spec's state, and what runc adds to it.
void write_state(json::Writer& out, const oci::Container& container, oci::Status status,
                 std::string_view owner) {
    const oci::Record& record = container.record();
    out.object([&] {
        container.write_state(out, status, record.init.pid);
        out.field("rootfs", record.rootfs).field("created", record.created).field("owner", owner);
    });
}

int state(const oci::Settings& settings, const Arguments& arguments) {
    const auto container =
        oci::Container::open(settings.root, arguments.operands()[0], oci::Access::look);
    json::Writer out(json::Writer::Style::indented);
    write_state(out, container, container.status(), "");
    sys::print(out.line());
    return 0;
}

// A container that is damaged, or that goes away meanwhile, does not hide the others.
template <class Visit>
void for_each_container(const std::string& root, const Visit& visit) {
    const std::string passwd = sys::read_file_if_exists(FdRef::cwd(), "/etc/passwd").value_or("");
    for (const std::string& id : oci::Folder::list(root)) {
        log::attempt([&] {
            auto folder = oci::Folder::find(root, id);
            auto record = folder ? oci::Container::read_record(*folder) : std::nullopt;
            if (!record) return;
            const uid_t uid = sys::status_of(folder->fd()).st_uid;
            const oci::Container container(std::move(*folder), std::move(*record));
            visit(container, container.status(),
                  sys::find_user_name(passwd, uid).value_or(fmt::format("#{}", uid)));
        });
    }
}

std::string list_as_json(const std::string& root) {
    json::Writer out;
    bool any = false;
    out.array([&] {
        for_each_container(root, [&](const auto& container, auto status, const auto& owner) {
            write_state(out, container, status, owner);
            any = true;
        });
    });
    return any ? out.line() : "null\n";  // As runc prints it.
}

int list(const oci::Settings& settings, const Arguments& arguments) {
    const bool quiet = arguments.is_on("quiet");
    if (wants_json(arguments) && !quiet) {
        sys::print(list_as_json(settings.root));
        return 0;
    }
    std::vector<std::vector<std::string>> rows;
    if (!quiet) rows.push_back({"ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"});
    for_each_container(settings.root, [&](const auto& container, auto status, const auto& owner) {
        const oci::Record& record = container.record();
        const pid_t pid = status == oci::Status::stopped ? 0 : record.init.pid;
        rows.push_back({record.id, std::to_string(pid), std::string(oci::name_of(status)),
                        record.bundle, record.created, owner});
        if (quiet) rows.back().resize(1);
    });
    sys::print(text::table(rows));
    return 0;
}

}  // namespace

extern constexpr Command state_command{
    .name = "state",
    .summary = "Print a container's state as JSON",
    .operands = "ID",
    .details = "The status is creating, created, running, paused or stopped.",
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = state};

extern constexpr Command list_command{
    .name = "list",
    .summary = "List the containers",
    .details = "Lists those under --root. containerd and Docker each keep theirs under another.",
    .flags = list_flags,
    .runc_log_format = true,
    .run = list};

}  // namespace stockade::cli
