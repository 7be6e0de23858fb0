#include "runtime/landlock/learn/observer.hpp"

#include <dirent.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

using Kind = Use::Kind;

enum class Action {
    open,
    open_how,
    creat,
    truncate,
    execute,
    make,
    remove,
    move,
    bind,
    connect,
    send_to,
    send_message,
    exit,
};

constexpr int none = -1;

// A watched system call, with the positions of its directory and path arguments.
struct Syscall {
    int number;
    Action action;
    int dir = none;
    int path = none;
    int second_dir = none;  // Of the new name, for a rename or a link.
    int second_path = none;
};

constexpr Syscall syscalls[] = {
    {SYS_openat, Action::open, 0, 1},
    {SYS_openat2, Action::open_how, 0, 1},
    {SYS_truncate, Action::truncate, none, 0},
    {SYS_execve, Action::execute, none, 0},
    {SYS_execveat, Action::execute, 0, 1},
    {SYS_mkdirat, Action::make, 0, 1},
    {SYS_mknodat, Action::make, 0, 1},
    {SYS_symlinkat, Action::make, 1, 2},
    {SYS_unlinkat, Action::remove, 0, 1},
    {SYS_renameat, Action::move, 0, 1, 2, 3},
    {SYS_renameat2, Action::move, 0, 1, 2, 3},
    {SYS_linkat, Action::move, 0, 1, 2, 3},
    {SYS_bind, Action::bind},
    {SYS_connect, Action::connect},
    {SYS_sendto, Action::send_to},
    {SYS_sendmsg, Action::send_message},
    {SYS_sendmmsg, Action::send_message},
    // The last chance to look at a static program that opens nothing.
    {SYS_exit_group, Action::exit},
#ifdef SYS_open
    {SYS_open, Action::open, none, 0},
    {SYS_creat, Action::creat, none, 0},
    {SYS_mkdir, Action::make, none, 0},
    {SYS_mknod, Action::make, none, 0},
    {SYS_symlink, Action::make, none, 1},
    {SYS_unlink, Action::remove, none, 0},
    {SYS_rmdir, Action::remove, none, 0},
    {SYS_rename, Action::move, none, 0, none, 1},
    {SYS_link, Action::move, none, 0, none, 1},
#endif
};

// One call by one thread, and what it uses.
class Call {
public:
    Call(const Target& target, const seccomp_data& data, std::vector<Use>& uses)
        : target_(target), data_(data), uses_(uses) {}

    void decode(const Syscall& syscall) {
        switch (syscall.action) {
            case Action::open:
                return open(syscall, data_.args[syscall.path + 1]);
            case Action::open_how:
                return open(syscall, read<std::uint64_t>(data_.args[2]));
            case Action::creat:
                return open(syscall, O_CREAT | O_WRONLY);
            case Action::truncate:
                return open(syscall, O_WRONLY);
            case Action::execute:
                return use_file(Kind::execute, locate(syscall.dir, syscall.path, true));
            case Action::make:
                return make(locate(syscall.dir, syscall.path, false));
            case Action::remove:
                return change(locate(syscall.dir, syscall.path, false));
            case Action::move:
                return move(syscall);
            case Action::bind:
            case Action::connect:
                return use_address(syscall.action, data_.args[1], data_.args[2]);
            case Action::send_to:
                return use_address(syscall.action, data_.args[4], data_.args[5]);
            case Action::send_message:
                return send_message();
            case Action::exit:
                return;
        }
    }

private:
    template <class Value>
    Value read(std::uint64_t address, size_t size = sizeof(Value)) const {
        Value value{};
        target_.read_memory(address,
                            {reinterpret_cast<char*>(&value), std::min(size, sizeof value)});
        return value;
    }

    std::optional<Place> locate(int dir, int path, bool follow_last) const {
        return target_.locate(dir == none ? AT_FDCWD : static_cast<int>(data_.args[dir]),
                              target_.read_string(data_.args[path]), follow_last);
    }

    void open(const Syscall& syscall, std::uint64_t flags) {
        if ((flags & O_PATH) != 0) return;
        const bool exclusive = (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
        const auto place =
            locate(syscall.dir, syscall.path, !exclusive && (flags & O_NOFOLLOW) == 0);
        if (!place) return;
        const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
        if (place->type == 0 || exclusive) {
            if ((flags & O_CREAT) != 0) make(place);
        } else if (S_ISDIR(place->type)) {
            if ((flags & O_TMPFILE) == O_TMPFILE) uses_.push_back({Kind::change, place->path});
            if (!writes) uses_.push_back({Kind::list, place->path});
        } else if ((flags & O_DIRECTORY) == 0 || place->path == "/proc") {
            use_file(writes ? Kind::write : Kind::read, place);
        }
    }

    void use_file(Kind kind, const std::optional<Place>& place) {
        if (!place || place->type == 0 || S_ISDIR(place->type) || S_ISLNK(place->type)) return;
        uses_.push_back({kind, place->path});
    }

    // The kernel returns EEXIST or ENOENT before it checks Landlock, so such a call needs no rule.
    void make(const std::optional<Place>& place) {
        if (!place || place->type != 0) return;
        uses_.push_back({Kind::change, sys::parent_of(place->path)});
        uses_.push_back({Kind::create, place->path});
    }

    void change(const std::optional<Place>& place) {
        if (!place || place->type == 0 || place->path == "/proc") return;
        uses_.push_back({Kind::change, sys::parent_of(place->path)});
    }

    void move(const Syscall& syscall) {
        const auto from = locate(syscall.dir, syscall.path, false);
        auto to = locate(syscall.second_dir, syscall.second_path, false);
        if (!from || from->type == 0 || !to || to->path == "/proc") return;
        change(from);
        // The target counts as created even if it replaces an existing file.
        to->type = 0;
        make(to);
    }

    // For sendmmsg, only the first message is read.
    void send_message() {
        const auto header = read<msghdr>(data_.args[1]);
        use_address(Action::send_to, reinterpret_cast<std::uintptr_t>(header.msg_name),
                    header.msg_namelen);
    }

    void use_address(Action action, std::uint64_t pointer, std::uint64_t length) {
        if (pointer == 0) return;
        // IPv4 and IPv6 addresses have their ports in the same place.
        union Address {
            sockaddr_un local;
            sockaddr_in ip;
        };
        const auto address = read<Address>(pointer, static_cast<socklen_t>(length));
        const bool binds = action == Action::bind;
        if (address.ip.sin_family == AF_UNIX) {
            const char* name = address.local.sun_path;
            const std::string path(name, ::strnlen(name, sizeof address.local.sun_path));
            if (binds && !path.empty()) make(target_.locate(AT_FDCWD, path, false));
            return;
        }
        const std::uint16_t port = ntohs(address.ip.sin_port);
        if (!binds && (port == 0 || address.ip.sin_family == AF_UNSPEC)) return;
        const std::string protocol = target_.socket_protocol(static_cast<int>(data_.args[0]));
        if (protocol == "UDP" || protocol == "UDPv6") {
            uses_.push_back({.kind = binds ? Kind::udp_bind : Kind::udp, .port = port});
        } else if (protocol.starts_with("TCP") && action != Action::send_to) {
            uses_.push_back({.kind = binds ? Kind::bind : Kind::connect, .port = port});
        }
    }

    const Target& target_;
    const seccomp_data& data_;
    std::vector<Use>& uses_;
};

// Links are not counted, since a rule on their directory grants nothing through them.
std::optional<Use> count_contents(FdRef root, const std::string& path) {
    constexpr unsigned too_many = 10'000;
    Fd directory = sys::open_in_root(root, path, O_RDONLY | O_DIRECTORY, sys::Follow::mounts);
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(directory.get()), ::closedir);
    if (!stream) return std::nullopt;
    directory.release();
    Use contents{Kind::contents, path};
    for (unsigned seen = 0; seen < too_many; ++seen) {
        const dirent* entry = ::readdir(stream.get());
        if (entry == nullptr) return contents;
        const std::string_view name = entry->d_name;
        if (name == "." || name == ".." || entry->d_type == DT_LNK) continue;
        ++(entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN ? contents.directories
                                                                  : contents.files);
    }
    return std::nullopt;
}

// Returns false if `step` throws. That is normal: a thread may exit, or pass a bad pointer or
// descriptor.
template <class Step>
bool completes(const Step& step) {
    try {
        step();
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

std::vector<int> observed_syscalls() {
    std::vector<int> numbers;
    for (const Syscall& syscall : syscalls) numbers.push_back(syscall.number);
    return numbers;
}

std::vector<Use> Observer::observe(const seccomp_notif& call) {
    const auto* syscall = std::ranges::find(syscalls, call.data.nr, &Syscall::number);
    if (syscall == std::end(syscalls)) return {};
    const auto thread = static_cast<pid_t>(call.pid);
    std::vector<Use> uses;
    if (const auto pending = executing_.extract(thread)) {
        completes([&] { finish_execve(Target(thread, root_), pending.mapped(), uses); });
    }
    const size_t before = uses.size();
    const bool seen =
        completes([&] { Call(Target(thread, root_), call.data, uses).decode(*syscall); });
    // The runtime is not dumpable, so without privilege we cannot read the path of its own execve.
    if (syscall->action == Action::execute && (!seen || uses.size() > before)) {
        constexpr size_t most_threads = 1 << 16;
        if (executing_.size() == most_threads) executing_.clear();
        executing_[thread] = seen;
    }
    completes([&] { add_contents(uses); });
    return uses;
}

// The kernel opens the ELF and script interpreters itself, so no system call shows them.
void Observer::finish_execve(const Target& target, bool name_was_seen, std::vector<Use>& uses) {
    for (std::string& program : target.mapped_programs()) {
        uses.push_back({Kind::execute, std::move(program)});
    }
    if (name_was_seen) return;
    const auto place = target.locate(AT_FDCWD, target.executed_name(), true);
    if (place && S_ISREG(place->type)) uses.push_back({Kind::execute, place->path});
}

void Observer::add_contents(std::vector<Use>& uses) {
    constexpr size_t most_directories = 1 << 14;
    for (size_t i = 0, count = uses.size(); i < count; ++i) {
        if (uses[i].kind != Kind::read && uses[i].kind != Kind::execute) continue;
        for (std::string path = sys::parent_of(uses[i].path);
             path != "/" && counted_.size() < most_directories && counted_.insert(path).second;
             path = sys::parent_of(path)) {
            if (auto contents = count_contents(root_.directory, path)) {
                uses.push_back(std::move(*contents));
            }
        }
    }
}

}  // namespace stockade::landlock
