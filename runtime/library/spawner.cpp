#include <sched.h>

#include <csignal>

#include "runtime/jail/reaper.hpp"
#include "runtime/library/config.hpp"
#include "runtime/library/obstacles.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/id_maps.hpp"
#include "runtime/sys/log.hpp"

namespace stockade {

struct Child::State {
    State() = default;
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() {
        if (!process || exit_code) return;
        log::attempt([this] {
            process.signal(SIGKILL);
            process.reap();
        });
    }

    std::optional<jail::Reaper> reaper;
    sys::Process process;
    std::optional<int> exit_code;
};

namespace {

// What the first child needs to put a second into a new PID namespace.
struct NamespaceSetup {
    const jail::Reaper& reaper;
    sys::SocketPair link = sys::make_socket_pair();
};

// Returns in the second child, after the first has told us which that is.
void move_to_pid_namespace(const void* context) {
    const auto& setup = *static_cast<const NamespaceSetup*>(context);
    if (library::needs_user_namespace()) {
        const jail::IdMaps maps = library::own_id_maps();
        sys::check(::unshare(CLONE_NEWUSER), "make a user namespace");
        sys::write_id_maps("self", maps);
    }
    sys::check(::unshare(CLONE_NEWPID), "make a PID namespace");
    setup.reaper.start();
    const sys::Process second = sys::fork_process(CLONE_PARENT);
    if (!second) return;
    jail::send_process(setup.link.second, second);
    ::_exit(0);
}

// Returns the errno if no PID namespace can be made. Other failures throw.
int start_in_pid_namespace(sys::Command command, const jail::Reaper& reaper, sys::Process& child) {
    const NamespaceSetup setup{reaper};
    command.prepare = move_to_pid_namespace;
    command.prepare_context = &setup;
    try {
        sys::spawn(command).reap();
        child = jail::receive_process(setup.link.first);
        return child ? 0 : ECHILD;
    } catch (const SysError& error) {
        child = jail::receive_process(setup.link.first);
        if (child) throw;
        return error.number();
    }
}

std::vector<FdRef> descriptors_of(const SpawnConfig& config, FdRef jail_config) {
    constexpr int highest = 1023;
    std::vector<FdRef> descriptors(jail_config_descriptor + 1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
        if (fd != jail_config.get() && ::fcntl(fd, F_GETFD) >= 0) descriptors[fd] = FdRef(fd);
    }
    descriptors[jail_config_descriptor] = jail_config;
    for (const auto& [theirs, ours] : config.descriptors) {
        if (theirs < 0 || theirs > highest || theirs == jail_config_descriptor) {
            throw Error("a child's descriptor is from 0 to {}, and not {}", highest,
                        jail_config_descriptor);
        }
        if (ours == jail_config.get() || ::fcntl(ours, F_GETFD) < 0) {
            throw SysError(EBADF, "pass descriptor {}", ours);
        }
        if (descriptors.size() <= static_cast<size_t>(theirs)) descriptors.resize(theirs + 1);
        descriptors[theirs] = FdRef(ours);
    }
    return descriptors;
}

}  // namespace

SpawnConfig::SpawnConfig(std::string path, std::vector<std::string> arguments)
    : program(std::move(path)), args(std::move(arguments)) {}

SpawnConfig& SpawnConfig::with_jail_config(JailConfig config) {
    jail = std::move(config);
    return *this;
}

SpawnConfig& SpawnConfig::with_descriptor(int theirs, int ours) {
    descriptors.emplace_back(theirs, ours);
    return *this;
}

Child spawn(const SpawnConfig& config) {
    const bool has_path = config.program.find('/') != std::string::npos;
    const auto path = has_path ? config.program : sys::find_program(config.program);
    if (!path) throw SysError(ENOENT, "run '{}'", config.program);
    JailConfig jail = config.jail;
    // The child may get another environment.
    jail.no_jail = library::is_switched_off(jail);
    const Fd file = sys::make_memory_file("jail-config", jail.to_json());
    // The parent-death signal would come when the calling thread ends; the reaper waits for the
    // whole process.
    sys::Command command{.path = *path,
                         .args = config.args,
                         .env = config.env,
                         .descriptors = descriptors_of(config, file),
                         .dies_with_us = false};
    command.args.insert(command.args.begin(), config.program);

    auto state = std::make_unique<Child::State>();
    if (!jail.no_jail) {
        const int failure =
            start_in_pid_namespace(command, state->reaper.emplace(), state->process);
        if (failure == 0) return Child(std::move(state));
        const std::string shortfall = fmt::format(
            "no pid-namespace: {}; 'stockade doctor' names the cure", describe_errno(failure));
        if (jail.strict) throw Error("the jail is strict, and would have {}", shortfall);
        log::warn("the jail has {}", shortfall);
    }
    state->process = sys::spawn(command);
    return Child(std::move(state));
}

Child::Child(std::unique_ptr<State> state) : state_(std::move(state)) {}
Child::Child(Child&&) noexcept = default;
Child& Child::operator=(Child&&) noexcept = default;
Child::~Child() = default;

pid_t Child::pid() const {
    return state_->process.pid();
}

void Child::signal(int number) const {
    state_->process.signal(number);
}

int Child::wait() {
    if (!state_->exit_code) state_->exit_code = sys::exit_code(state_->process.reap());
    state_->reaper.reset();
    return *state_->exit_code;
}

}  // namespace stockade
