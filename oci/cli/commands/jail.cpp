#include "oci/cli/command.hpp"
#include "oci/extensions/extension.hpp"
#include "runtime/library/config.hpp"
#include "runtime/library/run.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"

namespace stockade::cli {
namespace {

using Kind = JailConfig::Mount::Kind;

constexpr Flag flags[] = {
    {"ro-bind", 0, "SRC DST", "show the host's SRC at DST, read-only"},
    {"bind", 0, "SRC DST", "show the host's SRC at DST, writable"},
    {"tmpfs", 0, "DST", "mount an empty, writable tmpfs"},
    {"proc", 0, "DST", "mount a read-only procfs of the jail's own processes"},
    {"profile", 0, "NAME", "the allowed system calls: default, or vmm (no execve, no connections)"},
    {"user", 0, "UID[:GID]", "for root: run as this unprivileged user"},
    {"share-net", 0, "", "keep the caller's network"},
    {"egress", 0, "POLICY", "reach only these hosts, as in 'api.example.com *.example.org:443'"},
    {"landlock", 0, "WORDS", "narrow the jail by a Landlock policy, as in 'rx:/usr connect:443'"},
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
    if (config.mounts.empty() && !library::is_switched_off(config)) {
        throw Error("nothing is bound, so the jail holds no program; see 'stockade jail --help'");
    }
    return config;
}

Fd open_report(const Arguments& arguments) {
    const auto path = arguments.value("report");
    if (!path) return {};
    // The file may lie where an earlier jail could leave a link. /dev/stdout and its like are ours.
    const bool stream = path->starts_with("/dev/std") || path->starts_with("/dev/fd/") ||
                        path->starts_with("/proc/self/fd/");
    const int how = stream ? O_APPEND : O_CREAT | O_TRUNC | O_NOFOLLOW;
    return in_context("--report",
                      [&] { return sys::open_at(FdRef::cwd(), *path, O_WRONLY | how, 0666); });
}

void seal_executable() {
    const std::string line = sys::read_file(FdRef::cwd(), "/proc/self/cmdline");
    // Each word ends in a NUL, so the last piece is none.
    const auto pieces = text::split(line, '\0');
    const std::vector<std::string> words(pieces.begin(), pieces.end() - 1);
    sys::seal_executable(text::c_strings(words).data());
}

library::Command command_of(const Arguments& arguments) {
    jail::Program program{.args = arguments.operands()};
    for (char** entry = environ; *entry != nullptr; ++entry) program.env.emplace_back(*entry);
    if (sys::environment("PATH").empty()) {
        std::erase(program.env, "PATH=");
        program.env.emplace_back("PATH=/usr/local/bin:/usr/bin:/bin");
    }
    if (::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1) {
        program.terminal = {.keeps_redirections = true};
    }
    return {.program = std::move(program)};
}

int run(const oci::Settings& settings, const Arguments& arguments) {
    if (library::needs_sealed_executable()) seal_executable();
    JailConfig config = config_of(arguments);
    library::JailSetups setups;
    for (const oci::Extension* extension : oci::all_extensions()) {
        const std::string_view flag = extension->annotation.key;
        if (extension->plan_jail == nullptr || !arguments.has(flag)) continue;
        const std::string words = text::join(arguments.values(flag), " ");
        if (auto setup = extension->plan_jail(settings, words, config)) {
            setups.push_back(std::move(setup));
        }
    }
    return library::run_jailed(config, command_of(arguments), open_report(arguments), setups);
}

}  // namespace

extern constexpr Command jail_command{
    .name = "jail",
    .summary = "Run a program in a jail, with no bundle",
    .operands = "-- PROGRAM [ARG...]",
    .details =
        "The program sees only what is bound, and /dev/null, /dev/zero and /dev/urandom.\n"
        "It has no network, no capabilities and a short list of system calls; with the\n"
        "global flag --debug each blocked one is named. Returns the program's status,\n"
        "or 125 if it could not be started. For example:\n"
        "\n"
        "  stockade jail --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind /lib64 /lib64 -- ls /",
    .flags = flags,
    .min_operands = 1,
    .max_operands = any_number,
    .flags_end_after = 1,
    .failure_status = 125,
    .run = run};

}  // namespace stockade::cli
