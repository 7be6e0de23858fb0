#include "oci/cli/command.hpp"
#include "oci/cli/jail_profiles.hpp"
#include "oci/extensions/extension.hpp"
#include "oci/jail/environment.hpp"
#include "oci/jail/ports.hpp"
#include "oci/jail/project.hpp"
#include "runtime/library/config.hpp"
#include "runtime/library/run.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::cli {
namespace {

using Kind = JailConfig::Mount::Kind;

constexpr Flag flags[] = {
    {"project", 0, "", "work in the current folder, with the system's programs and an empty home"},
    {"profile", 0, "NAME", "a profile of your config; or the system calls: default, or vmm"},
    {"ro-bind", 0, "SRC DST", "show the host's SRC at DST, read-only"},
    {"bind", 0, "SRC DST", "show the host's SRC at DST, writable"},
    {"tmpfs", 0, "DST", "mount an empty, writable tmpfs"},
    {"proc", 0, "DST", "mount a read-only procfs of the jail's own processes"},
    {"chdir", 0, "DIR", "start in this folder of the jail"},
    {"clear-env", 0, "", "pass on none of the caller's variables"},
    {"env", 0, "NAME[=VALUE]", "set a variable, or pass on the caller's"},
    {"keep-fd", 0, "N", "pass on this open descriptor"},
    {"publish", 0, "PORT", "serve the jail's TCP PORT on the host's loopback; or HOST_PORT:PORT"},
    {"host-port", 0, "PORT", "reach this TCP port of the host's loopback; or PORT:JAIL_PORT"},
    {"allow-syscall", 0, "NAME", "allow one more system call, such as ptrace for a debugger"},
    {"user", 0, "UID[:GID]", "for root: run as this unprivileged user"},
    {"share-net", 0, "", "keep the caller's network"},
    {"egress", 0, "POLICY", "reach only these hosts, as in 'api.example.com *.example.org:443'"},
    {"landlock", 0, "WORDS", "narrow the jail by a Landlock policy, as in 'rx:/usr connect:443'"},
    {"snapshot", 0, "WORDS", "make a bind copy-on-write, as in 'volume=. save-on-exit=try-1'"},
    {"strict", 0, "", "refuse to run if a layer cannot be had"},
    {"config-fd", 0, "N", "start from the JSON config on this descriptor"},
    {"report", 0, "FILE", "write each layer's outcome and each bind's place, as JSON"},
    {"no-jail", 0, "", "for debugging: run the program with no jail at all"},
};

JailConfig starting_config(const Arguments& arguments) {
    const auto number = arguments.integer<int>("config-fd", 0);
    if (!number) return {};
    auto config = library::read_config(FdRef(*number));
    if (!config) throw Error("--config-fd: there is no config on descriptor {}", *number);
    return std::move(*config);
}

JailConfig::User parse_user(const std::string& written) {
    const auto parts = text::split(written, ':');
    const auto uid = text::to_integer<uid_t>(parts.front());
    const auto gid = text::to_integer<gid_t>(parts.back());
    if (parts.size() > 2 || !uid || !gid) {
        throw Error("--user: '{}' is not UID or UID:GID, in numbers", written);
    }
    return {*uid, *gid};
}

JailConfig config_of(const Arguments& arguments) {
    JailConfig config = starting_config(arguments);
    for (const auto& [name, values] : arguments.given()) {
        if (name == "ro-bind") config.add_readonly_bind_mount(values[0], values[1]);
        if (name == "bind") config.add_bind_mount(values[0], values[1]);
        if (name == "allow-syscall") config.allow_syscall(values[0]);
        if (name == "tmpfs") config.add_tmpfs(values[0]);
        if (name == "proc") config.mounts.push_back({Kind::proc, {}, values[0]});
    }
    if (arguments.has("profile")) {
        const bool vmm = arguments.choice("profile", {"default", "vmm"}) == "vmm";
        config.profile = vmm ? Profile::vmm : Profile::standard;
    }
    if (const auto user = arguments.value("user")) config.user = parse_user(*user);
    config.share_network |= arguments.is_on("share-net");
    config.strict |= arguments.is_on("strict");
    config.no_jail |= arguments.is_on("no-jail");
    if (config.mounts.empty() && !arguments.is_on("project") && !library::is_switched_off(config)) {
        throw Error("nothing is bound, so the jail has no program; add --project, or see --help");
    }
    return config;
}

Fd open_report(const Arguments& arguments) {
    const auto path = arguments.value("report");
    if (!path) return {};
    // An earlier jail may have left a link there, so only those to our own descriptors are
    // followed.
    const bool stream = path->starts_with("/dev/std") || path->starts_with("/dev/fd/") ||
                        path->starts_with("/proc/self/fd/");
    const int how = stream ? O_APPEND : O_CREAT | O_TRUNC | O_NOFOLLOW;
    return in_context("--report",
                      [&] { return sys::open_at(FdRef::cwd(), *path, O_WRONLY | how, 0666); });
}

void seal_executable() {
    const std::string line = sys::read_file(FdRef::cwd(), "/proc/self/cmdline");
    // Each word ends in a NUL, so the last piece is empty.
    const auto pieces = text::split(line, '\0');
    const std::vector<std::string> words(pieces.begin(), pieces.end() - 1);
    sys::seal_executable(text::c_strings(words).data());
}

oci::Environment environment_of(const Arguments& arguments, const oci::Project* project,
                                const std::string& cwd) {
    const oci::Environment caller = oci::caller_environment();
    oci::Environment result;
    if (!arguments.is_on("clear-env")) result = project ? oci::harmless_variables(caller) : caller;
    if (project != nullptr) {
        oci::set_variable(result, "HOME=" + project->home(), caller);
        // Under --user, the caller's values would name root.
        for (const char* name : {"USER", "LOGNAME"}) {
            if (arguments.has("user")) oci::set_variable(result, name, {});
        }
    }
    if (cwd != "/") oci::set_variable(result, "PWD=" + cwd, caller);
    for (const std::string& each : arguments.values("env")) oci::set_variable(result, each, caller);
    oci::ensure_path(result);
    return result;
}

void refuse_folder(int number) {
    struct stat status{};
    if (::fstat(number, &status) < 0 || !S_ISDIR(status.st_mode)) return;
    throw Error("descriptor {} is a folder, from which '..' leads out of the jail; use --bind",
                number);
}

int kept_descriptor(const std::string& written) {
    const int number = text::to_integer<int>(written).value_or(-1);
    if (number < 0) throw Error("--keep-fd: '{}' is not a descriptor's number", written);
    // One that is close-on-exec is our own.
    if (::fcntl(number, F_GETFD) != 0) throw Error("--keep-fd: descriptor {} is not open", number);
    in_context("--keep-fd", [&] { refuse_folder(number); });
    return number;
}

library::Command command_of(const Arguments& arguments, const oci::Project* project) {
    library::Command command{.program = {.args = arguments.operands()}};
    jail::Program& program = command.program;
    if (project != nullptr) {
        command.links = project->links();
        program.cwd = project->folder();
    }
    if (const auto folder = arguments.value("chdir")) {
        if (folder->empty()) throw Error("--chdir: the folder's name is empty");
        program.cwd =
            sys::clean_path(folder->starts_with('/') ? *folder : program.cwd + '/' + *folder);
    }
    program.env = environment_of(arguments, project, program.cwd);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) refuse_folder(stream);
    for (const std::string& written : arguments.values("keep-fd")) {
        program.kept_descriptors.push_back(kept_descriptor(written));
    }
    // In a pipeline another program, such as a pager, may need our terminal as it is.
    if (::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1) {
        program.terminal = {.keeps_redirections = true};
    }
    return command;
}

void add_ports(library::JailSetups& setups, const Arguments& arguments, const JailConfig& config) {
    if (!arguments.has("publish") && !arguments.has("host-port")) return;
    if (config.share_network) {
        throw Error("--publish and --host-port exclude --share-net, which shares every port");
    }
    const auto ports =
        oci::Ports::parse(arguments.values("publish"), arguments.values("host-port"));
    if (library::is_switched_off(config)) return;
    setups.push_back(std::make_unique<oci::PortForwarding>(ports));
}

int run(const oci::Settings& settings, const Arguments& written) {
    if (library::needs_sealed_executable()) seal_executable();
    const Arguments arguments = expand_jail_profiles(written, flags, settings);
    JailConfig config = config_of(arguments);
    auto project = arguments.is_on("project") ? std::make_unique<oci::Project>(config) : nullptr;
    const library::Command command = command_of(arguments, project.get());
    library::JailSetups setups;
    if (project) setups.push_back(std::move(project));
    add_ports(setups, arguments, config);
    for (const oci::Extension* extension : oci::all_extensions()) {
        const std::string_view flag = extension->annotation.key;
        if (extension->plan_jail == nullptr || !arguments.has(flag)) continue;
        const std::string words = text::join(arguments.values(flag), " ");
        if (auto setup = extension->plan_jail(settings, words, config)) {
            setups.push_back(std::move(setup));
        }
    }
    try {
        return library::run_jailed(config, command, open_report(arguments), setups);
    } catch (const Error& error) {
        const auto advice =
            arguments.is_on("project") ? oci::advise_on_program(config, command) : std::nullopt;
        if (!advice) throw;
        throw Error("{}; {}", error.what(), *advice);
    }
}

}  // namespace

extern constexpr Command jail_command{
    .name = "jail",
    .summary = "Run a program in a jail, with no bundle",
    .operands = "-- PROGRAM [ARG...]",
    .details =
        "The program sees only what is bound and a small /dev. It has no network, no\n"
        "capabilities and a short list of system calls; with the global flag --debug each\n"
        "blocked one is named. Returns the program's status, or 125 if it could not be\n"
        "started.\n"
        "\n"
        "--project binds what an ordinary tool needs, and clears the environment but for\n"
        "PATH, the terminal and the language. The current folder is writable, except for\n"
        "what would run later outside, such as .git/hooks. Other flags add to it:\n"
        "\n"
        "  stockade jail --project -- make\n"
        "  stockade jail --project --egress npm.example.com -- npm install\n"
        "  stockade jail --project --publish 8000 -- python3 -m http.server",
    .flags = flags,
    .min_operands = 1,
    .max_operands = any_number,
    .flags_end_after = 1,
    .failure_status = 125,
    .run = run};

}  // namespace stockade::cli
