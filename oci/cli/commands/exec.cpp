#include "oci/lifecycle/exec.hpp"

#include <algorithm>

#include "bundle/spec/decode.hpp"
#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"process", 'p', "FILE", "take the process from this JSON file, as in config.json"},
    {"cwd", 0, "DIR", "the working directory"},
    {"env", 'e', "NAME=VALUE", "set a variable; may be repeated"},
    {"tty", 't', "", "give it a terminal"},
    {"user", 'u', "UID[:GID]", "run as these numeric ids"},
    {"additional-gids", 'g', "GID", "add a group; may be repeated"},
    {"cap", 'c', "CAP_NAME", "add a capability; may be repeated"},
    {"no-new-privs", 0, "", "set no_new_privs"},
    {"apparmor", 0, "PROFILE", "the AppArmor profile"},
    {"process-label", 0, "LABEL", "the SELinux label"},
    {"cgroup", 0, "[CONTROLLER:]PATH", "run in this existing sub-cgroup of the container"},
    {"ignore-paused", 0, "", "enter a paused container too"},
    flag::detach,
    flag::console_socket,
    flag::pidfd_socket,
    flag::pid_file,
    flag::preserve_fds,
};

// An id must be a number, and not the one that the kernel reads as "leave it unchanged".
uid_t parse_id(std::string_view flag, std::string_view word) {
    const auto id = text::to_integer<uid_t>(word);
    if (!id || *id == static_cast<uid_t>(-1)) {
        throw Error("--{}: '{}' is not a number from 0 to 4294967294", flag, word);
    }
    return *id;
}

void change_user(const Arguments& arguments, bundle::User& user) {
    if (const auto written = arguments.value("user")) {
        const size_t colon = written->find(':');
        user.uid = parse_id("user", written->substr(0, colon));
        if (colon != std::string::npos) user.gid = parse_id("user", written->substr(colon + 1));
    }
    for (const std::string& gid : arguments.values("additional-gids")) {
        user.additional_gids.push_back(parse_id("additional-gids", gid));
    }
}

// It never becomes inheritable here, and the kernel lets it be ambient only if it is that already.
void add_capability(const std::string& name, bundle::Capabilities& sets) {
    sets.bounding.push_back(name);
    sets.effective.push_back(name);
    sets.permitted.push_back(name);
    if (std::ranges::find(sets.inheritable, name) != sets.inheritable.end()) {
        sets.ambient.push_back(name);
    }
}

void apply_flags(const Arguments& arguments, const bundle::Spec& spec, bundle::Process& process) {
    if (auto cwd = arguments.value("cwd")) process.cwd = std::move(*cwd);
    for (std::string& entry : arguments.values("env")) process.env.push_back(std::move(entry));
    if (arguments.has("tty")) process.terminal = arguments.is_on("tty");
    change_user(arguments, process.user);
    for (const std::string& name : arguments.values("cap")) {
        if (!process.capabilities && spec.process)
            process.capabilities = spec.process->capabilities;
        if (!process.capabilities) process.capabilities.emplace();
        add_capability(name, *process.capabilities);
    }
    if (arguments.has("no-new-privs")) process.no_new_privileges = arguments.is_on("no-new-privs");
    if (auto profile = arguments.value("apparmor")) process.apparmor_profile = std::move(*profile);
    if (auto label = arguments.value("process-label")) process.selinux_label = std::move(*label);
}

int exec(const oci::Settings& settings, const Arguments& arguments) {
    const std::vector<std::string>& operands = arguments.operands();
    const auto container = oci::Container::open(settings.root, operands[0], oci::Access::look);
    const bundle::Spec spec = container.spec();
    oci::ExecRequest request{.source = arguments.value("process").value_or("exec"),
                             .cgroups = arguments.values("cgroup"),
                             .ignore_paused = arguments.is_on("ignore-paused"),
                             .handover = read_handover(arguments)};
    if (arguments.has("process")) {
        request.process =
            bundle::decode_process(sys::read_file(FdRef::cwd(), request.source), request.source);
    } else {
        if (operands.size() < 2) throw Error("exec needs a COMMAND after the ID, or --process");
        request.process = spec.process.value_or(bundle::Process{.cwd = "/"});
        request.process.args.assign(operands.begin() + 1, operands.end());
        request.process.terminal = false;
    }
    apply_flags(arguments, spec, request.process);
    return oci::exec(settings, container, spec, request);
}

}  // namespace

extern constexpr Command exec_command{
    .name = "exec",
    .summary = "Run a further program in a container",
    .operands = "ID [COMMAND [ARG...]]",
    .details =
        "The program gets the container's namespaces, cgroup and filters, and the settings of\n"
        "its first process unless flags change them. The exit status is the program's, or 255\n"
        "if it could not be started.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = any_number,
    .flags_end_after = 1,
    .enters_container = true,
    .runc_log_format = true,
    .failure_status = 255,
    .run = exec};

}  // namespace stockade::cli
