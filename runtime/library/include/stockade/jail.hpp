// Stockade's jail, for a program that confines itself or its children. Needs C++17.
// Failures are std::runtime_error with a one-line message. Warnings go to standard error.
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace stockade {

// Lists of allowed system calls. Any other call fails with EPERM, or ENOSYS if it is newer.
enum class Profile {
    standard,  // "default": ordinary programs, without ptrace, mount and the like.
    vmm,       // Threads, event loops, files and open sockets. No execve, no new connection.
    vcpu,      // For confine_thread: the KVM requests of a run loop, and little else.
};

struct JailConfig {
    struct Mount {
        enum class Kind { bind, readonly_bind, tmpfs, proc };
        Kind kind = Kind::bind;
        std::string source;       // On the host; only for the two kinds of bind.
        std::string destination;  // Absolute, in the jail.
    };
    struct User {
        uid_t uid = 0;
        gid_t gid = 0;
    };

    JailConfig& add_bind_mount(std::string source, std::string destination);
    JailConfig& add_readonly_bind_mount(std::string source, std::string destination);
    JailConfig& add_tmpfs(std::string destination);
    // For root, which otherwise keeps uid 0, with no capabilities.
    JailConfig& map_to_user(uid_t uid, gid_t gid);
    // Adds a call, with any arguments, to the process's profile.
    JailConfig& allow_syscall(std::string name);
    // Narrows the jail by a Landlock policy, as in "rx:/usr rw:/data connect:443", whose paths are
    // the jail's. An access must be allowed by every policy that is added.
    JailConfig& add_landlock(std::string policy);

    // The versioned form that a spawner hands to its child.
    std::string to_json() const;
    static JailConfig from_json(const std::string& text, const std::string& source = "jail config");

    Profile profile = Profile::standard;
    std::vector<Mount> mounts;  // Besides /dev/null, /dev/zero, /dev/urandom, and /dev/kvm for vmm.
    std::optional<User> user;
    std::vector<std::string> extra_syscalls;
    std::vector<std::string> landlock;
    bool share_network = false;
    bool strict = false;        // An unavailable layer is an error, not a warning.
    bool defer_filter = false;  // Leaves the profile to apply_process_filter().
    bool no_jail = false;       // For debugging, like STOCKADE_NO_JAIL=1: applies nothing.
};

struct JailReport {
    enum class Outcome { applied, skipped, failed };
    struct Layer {
        std::string name;
        Outcome outcome = Outcome::applied;
        std::string reason;  // Why it was skipped, or how it failed.
    };
    struct Bind {
        std::string destination;
        std::string path;  // The destination; or the source, in a jail without a root of its own.
    };

    bool applied(const std::string& layer) const;
    // Where a path at or below a bind's destination is to be found. Any other path is unchanged.
    std::string path_of(const std::string& path) const;
    std::string to_json() const;

    std::vector<Layer> layers;
    std::vector<Bind> binds;
};

// Jails the calling process, which must have no other thread. The jail is first tried in a child,
// so a config that cannot be applied throws and leaves the process as it was.
JailReport enter_jail(const JailConfig& config);

// Applies the filter that JailConfig::defer_filter deferred, to every thread. Call it before any
// confine_thread().
void apply_process_filter();

// Narrows the calling thread, and those that it starts later, to a profile.
void confine_thread(Profile profile, const std::vector<std::string>& extra_syscalls = {});

inline constexpr int jail_config_descriptor = 5;

// Reads and closes descriptor 5. Empty if the parent passed no config there.
std::optional<JailConfig> read_jail_config();
// Enters the jail that the parent passed. Empty, and nothing is applied, if it passed none.
[[nodiscard]] std::optional<JailReport> enter_jail_from_parent();

struct SpawnConfig {
    // `arguments` does not include the program's name.
    explicit SpawnConfig(std::string path, std::vector<std::string> arguments = {});

    SpawnConfig& with_jail_config(JailConfig config = {});
    // The child gets our descriptor `ours` as `theirs`. Otherwise it has only 0, 1, 2 and 5.
    SpawnConfig& with_descriptor(int theirs, int ours);

    std::string program;
    std::vector<std::string> args;
    std::optional<std::vector<std::string>> env;  // If absent, it inherits ours.
    JailConfig jail;
    std::vector<std::pair<int, int>> descriptors;
};

// A running child. It is killed with this object.
class Child {
public:
    Child(Child&&) noexcept;
    Child& operator=(Child&&) noexcept;
    ~Child();

    pid_t pid() const;
    void signal(int number) const;
    // Its exit status, or 128 plus the signal that ended it.
    int wait();

private:
    friend Child spawn(const SpawnConfig& config);
    struct State;
    explicit Child(std::unique_ptr<State> state);

    std::unique_ptr<State> state_;
};

// Starts a program in a PID namespace of its own, with the config for enter_jail_from_parent().
// The caller may have threads.
Child spawn(const SpawnConfig& config);

// Owns a close-on-exec file descriptor.
class Descriptor {
public:
    explicit Descriptor(int number = -1) noexcept : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
    Descriptor& operator=(Descriptor&& other) noexcept;
    ~Descriptor();

    int get() const noexcept { return number_; }
    int release() noexcept { return std::exchange(number_, -1); }

private:
    int number_;
};

// A directory whose paths come from someone untrusted, such as a guest. Paths are relative. Each
// failure is a std::system_error; one that would have left the directory has EXDEV.
class SharedDir {
public:
    explicit SharedDir(const std::string& path);

    // Only regular files and directories are opened. Modes lose their setuid and setgid bits.
    Descriptor open(const std::string& path, int flags = O_RDONLY, mode_t mode = 0644) const;
    // A new file, for reading and writing.
    Descriptor create(const std::string& path, mode_t mode = 0644) const;
    void make_directory(const std::string& path, mode_t mode = 0755) const;
    // Sorted, without "." and "..".
    std::vector<std::string> list(const std::string& path = ".") const;
    void rename(const std::string& from, const std::string& to) const;
    // A file, a link or an empty directory.
    void remove(const std::string& path) const;

private:
    Descriptor root_;
};

}  // namespace stockade
