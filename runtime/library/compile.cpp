#include "runtime/library/compile.hpp"

#include <linux/capability.h>
#include <sched.h>

#include <algorithm>

#include "runtime/library/config.hpp"
#include "runtime/library/files.hpp"
#include "runtime/library/landlock.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::library {
namespace {

namespace ll = sys::landlock;
using Outcome = JailReport::Outcome;

bool has_capability(int capability) {
    return (sys::current_capabilities().effective & sys::capability_bit(capability)) != 0;
}

// The user to become, if that is someone else.
std::optional<jail::User> other_user(const JailConfig& config) {
    if (!config.user) return std::nullopt;
    const auto [uid, gid] = *config.user;
    if (uid == 0 || uid == static_cast<uid_t>(-1) || gid == static_cast<gid_t>(-1)) {
        throw Error("user {}:{} is not an unprivileged user", uid, gid);
    }
    if (uid == ::geteuid() && gid == ::getegid()) return std::nullopt;
    if (!has_capability(CAP_SETUID) || !has_capability(CAP_SETGID)) {
        throw Error("only root can be mapped to user {}:{}", uid, gid);
    }
    return jail::User{uid, gid};
}

void list_binds(JailReport& report, const std::vector<ResolvedMount>& mounts, bool has_root) {
    for (const ResolvedMount& mount : mounts) {
        if (!mount.is_bind()) continue;
        report.binds.push_back({mount.destination, has_root ? mount.destination : mount.source});
    }
}

class Compiler {
public:
    Compiler(const JailConfig& config, Obstacles obstacles, const std::optional<Command>& command)
        : config_(config),
          command_(command.value_or(Command())),
          usual_devices_(command && config.profile == Profile::standard),
          obstacles_(std::move(obstacles)),
          mounts_(resolve_mounts(config, usual_devices_, command_.links)) {
        if (command) plan_.program = command->program;
        plan_.user = other_user(config);
    }

    Compiled run() && {
        add_user_namespace();
        add_namespaces();
        add_root();
        add_usual_devices();
        add_landlock();
        add_policies(result_, config_, mounts_);
        add_privileges();
        add_filter();
        for (const auto& [reason, layers] : missing_) {
            result_.shortfalls.push_back(
                fmt::format("no {}: {}", text::join(layers, ", "), reason));
        }
        return std::move(result_);
    }

private:
    void applied(std::string layer) { result_.report.layers.push_back({std::move(layer)}); }
    void skipped(std::string layer, std::string reason) {
        result_.report.layers.push_back({std::move(layer), Outcome::skipped, std::move(reason)});
    }
    // Skipped although it was wanted. Layers with the same reason share a warning.
    void missing(const std::string& layer, const std::string& reason) {
        skipped(layer, reason);
        auto same = std::ranges::find(missing_, reason, &Missing::reason);
        if (same == missing_.end()) same = missing_.insert(same, {reason, {}});
        same->layers.push_back(layer);
    }
    bool has(int type) const { return (plan_.namespaces.create & type) != 0; }

    void add_namespace(int type, const std::string& layer, const std::string& obstacle) {
        if (!obstacle.empty()) return missing(layer, obstacle);
        plan_.namespaces.create |= type;
        applied(layer);
    }

    void add_user_namespace() {
        const std::string layer = "user-namespace";
        if (plan_.user) applied("user");
        if (plan_.user && needs_user_namespace()) {
            const std::string why = "root lacks CAP_SYS_ADMIN; grant it, or start as that user";
            obstacles_ = {why, why, why, why, why};
        }
        if (needs_user_namespace()) {
            plan_.namespaces.maps = own_id_maps();
            add_namespace(CLONE_NEWUSER, layer, obstacles_.user);
        } else if (!plan_.user) {
            skipped(layer, "the caller is privileged, and asked for no other user");
        } else if (!obstacles_.user.empty()) {
            missing(layer, obstacles_.user);
        } else {
            const jail::User& user = *plan_.user;
            plan_.namespaces.last_maps = {{{user.uid, user.uid, 1}}, {{user.gid, user.gid, 1}}};
            applied(layer);
        }
    }

    void add_namespaces() {
        add_namespace(CLONE_NEWNS, "mount-namespace", obstacles_.mount);
        add_namespace(CLONE_NEWIPC, "ipc-namespace", obstacles_.ipc);
        if (config_.share_network) {
            skipped("network-namespace", "the network is shared on request");
        } else {
            add_namespace(CLONE_NEWNET, "network-namespace", obstacles_.network);
        }
        if (plan_.program) {
            add_namespace(CLONE_NEWPID, "pid-namespace", obstacles_.pid);
        } else if (::getpid() == 2 && ::getppid() == 0) {
            // PID 1 is the reaper of spawn(), so the namespace is our own.
            applied("pid-namespace");
        } else {
            skipped("pid-namespace", "a process cannot move itself into one");
        }
    }

    void add_root() {
        list_binds(result_.report, mounts_, has(CLONE_NEWNS));
        if (!has(CLONE_NEWNS)) return missing("root", obstacles_.mount);
        const auto is_proc = [](const ResolvedMount& mount) {
            return mount.kind == ResolvedMount::Kind::proc;
        };
        if (!has(CLONE_NEWPID) && std::erase_if(mounts_, is_proc) != 0) {
            missing("proc", "without a new PID namespace it would show the host's processes");
        }
        plan_.root = minimal_root(mounts_, !plan_.user && ::geteuid() == 0);
        plan_.root->links = command_.links;
        applied("root");
    }

    void add_usual_devices() {
        const bool has_terminals =
            usual_devices_ && plan_.root && add_terminals_and_links(*plan_.root, mounts_);
        // Only a PID namespace ends a program that is the session leader's child and not ours.
        if (plan_.program && !(has_terminals && has(CLONE_NEWPID))) plan_.program->terminal.reset();
    }

    // Where the jail lacks a namespace, Landlock provides as much of its protection as it can.
    void add_landlock() {
        if (has(CLONE_NEWNS) && has(CLONE_NEWPID) && !blocks_network_by_filter()) return;
        landlock::Ruleset ruleset{.origin = "the jail", .kernel_abi = ll::kernel_abi()};
        const ll::Access scopes = ll::rights_of(ruleset.kernel_abi).scopes;
        if (!has(CLONE_NEWNS) && ruleset.kernel_abi == 0) {
            missing("landlock-files",
                    "every file of this user is within reach; add landlock to the kernel's lsm=");
        } else if (!has(CLONE_NEWNS)) {
            confine_to_sources(ruleset, mounts_);
            applied("landlock-files");
            note_writable_read_only_binds();
        }
        if (!has(CLONE_NEWPID) && (scopes & ll::scope_signal) == 0) {
            skipped("landlock-signals", "it needs Linux 6.12");
        } else if (!has(CLONE_NEWPID)) {
            ruleset.handled.scopes |= ll::scope_signal;
            applied("landlock-signals");
        }
        if (blocks_network_by_filter())
            ruleset.handled.scopes |= scopes & ll::scope_abstract_socket;
        if (ruleset.handled.any()) plan_.landlock.push_back(std::move(ruleset));
    }

    // Landlock's rules can only grant access, so it cannot keep a part of a writable folder
    // read-only.
    void note_writable_read_only_binds() {
        using enum ResolvedMount::Kind;
        std::vector<std::string> writable;
        for (const ResolvedMount& inner : mounts_) {
            const auto makes_it_writable = [&](const ResolvedMount& outer) {
                return outer.kind == bind && sys::is_within(inner.source, outer.source);
            };
            if (inner.kind == readonly_bind && std::ranges::any_of(mounts_, makes_it_writable)) {
                writable.push_back(fmt::format("'{}'", text::printable(inner.source)));
            }
        }
        if (writable.empty()) return;
        missing("read-only-binds", fmt::format("{} can be written to through a writable bind",
                                               text::join(writable, ", ")));
    }

    bool blocks_network_by_filter() const { return !config_.share_network && !has(CLONE_NEWNET); }

    void add_privileges() {
        plan_.no_new_privs = true;
        applied("no-new-privs");
        applied("capabilities");
        if (!has(CLONE_NEWUSER) && !has_capability(CAP_SETPCAP)) {
            plan_.capabilities.bounding = sys::current_bounding_set();
        }
        if (plan_.capabilities.bounding == 0) return applied("bounding-set");
        skipped("bounding-set",
                "emptying it needs CAP_SETPCAP; no_new_privs keeps it out of reach");
    }

    void add_filter() {
        if (config_.profile == Profile::vcpu) {
            throw Error("the profile vcpu is for confine_thread, not for a process");
        }
        seccomp::BuiltinOptions options{.extra_syscalls = config_.extra_syscalls,
                                        .only_unix_sockets = blocks_network_by_filter(),
                                        .notify = command_.name_blocked};
        if (plan_.program && config_.profile == Profile::vmm) {
            options.launch_cookie = plan_.program->launch_cookie = seccomp::random_cookie();
        }
        seccomp::Filter filter = seccomp::builtin_filter(builtin_of(config_.profile), options);
        // A separate program could not call apply_process_filter().
        if (config_.defer_filter && !plan_.program) {
            result_.deferred_filter = std::move(filter);
            return skipped("seccomp", "it is left to apply_process_filter()");
        }
        plan_.filters.push_back(std::move(filter));
        if (std::exchange(options.notify, false)) {
            result_.quiet_filter = seccomp::builtin_filter(builtin_of(config_.profile), options);
        }
        applied("seccomp");
    }

    struct Missing {
        std::string reason;
        std::vector<std::string> layers;
    };

    const JailConfig& config_;
    const Command command_;
    const bool usual_devices_;
    Obstacles obstacles_;
    std::vector<ResolvedMount> mounts_;
    std::vector<Missing> missing_;
    Compiled result_;
    jail::Plan& plan_ = result_.plan;
};

}  // namespace

Compiled compile(const JailConfig& config, const Obstacles& obstacles,
                 const std::optional<Command>& command) {
    return Compiler(config, obstacles, command).run();
}

void refuse_shortfalls(const JailConfig& config, const Compiled& compiled) {
    if (config.strict && !compiled.shortfalls.empty()) {
        throw Error("the jail is strict, and would have {}", compiled.shortfalls.front());
    }
}

JailReport conclude(const JailConfig& config, Compiled compiled, const jail::Report& verified) {
    std::vector<JailReport::Layer>& layers = compiled.report.layers;
    for (const std::string& shortfall : compiled.shortfalls)
        log::warn("the jail has {}", shortfall);
    // A jail that is spawned has logged its notes already.
    for (const jail::Note& note : compiled.plan.notes) {
        if (note.warn && !compiled.plan.program) log::warn("{}", note.text);
    }
    for (const jail::Report::Entry& entry : verified.layers) {
        if (entry.outcome != jail::Report::Outcome::failed) continue;
        const std::string message =
            fmt::format("{}: verification failed: {}", entry.layer, entry.reason);
        if (config.strict) throw Error("{}", message);
        log::warn("{}", message);
        std::erase_if(layers,
                      [&](const JailReport::Layer& each) { return each.name == entry.layer; });
        layers.push_back({entry.layer, Outcome::failed, entry.reason});
    }
    return std::move(compiled.report);
}

JailReport report_switched_off(const JailConfig& config) {
    const std::string_view by = config.no_jail ? "--no-jail" : "STOCKADE_NO_JAIL=1";
    JailReport report;
    list_binds(report, resolve_mounts(config), false);
    log::warn("THE JAIL IS SWITCHED OFF by {}: nothing confines this program", by);
    for (const char* layer :
         {"user-namespace", "mount-namespace", "ipc-namespace", "network-namespace",
          "pid-namespace", "root", "no-new-privs", "capabilities", "bounding-set", "seccomp"}) {
        report.layers.push_back({layer, Outcome::skipped, fmt::format("switched off by {}", by)});
    }
    return report;
}

}  // namespace stockade::library
