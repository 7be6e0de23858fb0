#include "runtime/landlock/watch/decoder.hpp"

#include <linux/audit.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "runtime/landlock/resolve.hpp"
#include "runtime/landlock/watch/interpreter.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::landlock {
namespace {

namespace ll = sys::landlock;
using Action = WatchedCall::Action;
using Kind = Attempt::Kind;
constexpr int none = WatchedCall::none;

// The container could swap the name for a device, and we are outside its device cgroup. So the file
// is opened for reading only through a descriptor whose type has been checked.
Fd open_to_read(FdRef root, const std::string& path) {
    const Fd file = open_without_links(root, path);
    if (!file || !S_ISREG(sys::status_of(file).st_mode)) return {};
    return Fd(::open(sys::descriptor_path(file).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

// The program, then each interpreter that the kernel starts for it.
void add_programs(const Target& target, std::optional<Place> program,
                  std::vector<Attempt>& attempts) {
    constexpr int max_depth = 6;
    constexpr mode_t executable = S_IXUSR | S_IXGRP | S_IXOTH;
    for (int depth = 0; depth < max_depth; ++depth) {
        if (!program || !S_ISREG(program->mode) || (program->mode & executable) == 0) return;
        attempts.push_back({Kind::use, ll::execute | ll::read_file, *program});
        const Fd file = open_to_read(target.root(), program->path);
        const std::string interpreter = file ? interpreter_of(file) : "";
        if (interpreter.empty()) return;
        program = target.locate(AT_FDCWD, interpreter);
    }
}

// One call by one thread.
class Call {
public:
    Call(const Target& target, const seccomp_data& data, const WatchedCall& layout,
         std::vector<Attempt>& attempts)
        : target_(target),
          data_(data),
          layout_(layout),
          word_size_((data.arch & __AUDIT_ARCH_64BIT) != 0 ? 8 : 4),
          attempts_(attempts) {}

    void decode() {
        switch (layout_.action) {
            case Action::open:
                return open(flags());
            case Action::open_how: {
                const auto how = read<open_how>(argument(2));
                return open(how.flags, (how.resolve & RESOLVE_IN_ROOT) != 0);
            }
            case Action::creat:
                return open(O_CREAT | O_WRONLY | O_TRUNC);
            case Action::truncate:
                return truncate();
            case Action::execute:
                return add_programs(target_,
                                    locate({.follow_last = (flags() & AT_SYMLINK_NOFOLLOW) == 0}),
                                    attempts_);
            case Action::mkdir:
                return make(locate_name(), ll::make_dir);
            case Action::mknod:
                return make(locate_name(), right_to_make(flags()));
            case Action::symlink:
                return make(locate_name(), ll::make_sym);
            case Action::unlink:
                return remove((flags() & AT_REMOVEDIR) != 0 ? ll::remove_dir : ll::remove_file);
            case Action::rmdir:
                return remove(ll::remove_dir);
            case Action::rename:
            case Action::link:
                return move();
            case Action::mount:
                return attempts_.push_back({Kind::mount});
            case Action::exit:
                return;
            case Action::bind:
            case Action::connect:
                return use_address(argument(1), argument(2));
            case Action::send_to:
                return use_address(argument(4), argument(5));
            case Action::send_message:
                return send_messages(1);
            case Action::send_messages:
                return send_messages(static_cast<unsigned>(argument(2)));
        }
    }

private:
    std::uint64_t argument(int position) const {
        const std::uint64_t value = data_.args[position];
        return word_size_ == sizeof value ? value : static_cast<std::uint32_t>(value);
    }
    int descriptor(int position) const {
        return position == none ? AT_FDCWD : static_cast<int>(argument(position));
    }
    unsigned flags() const {
        return layout_.flags == none ? 0 : static_cast<unsigned>(argument(layout_.flags));
    }

    template <class Value>
    Value read(std::uint64_t address, size_t size = sizeof(Value)) const {
        Value value{};
        target_.read_memory(address,
                            {reinterpret_cast<char*>(&value), std::min(size, sizeof value)});
        return value;
    }

    std::optional<Place> locate(Lookup how) const {
        const std::string path = target_.read_string(argument(layout_.path));
        const bool takes_empty =
            layout_.action == Action::execute || layout_.action == Action::link;
        if (path.empty() && !(takes_empty && (flags() & AT_EMPTY_PATH) != 0)) return std::nullopt;
        return target_.locate(descriptor(layout_.dir), path, how);
    }

    // An entry of a directory, to be made, removed or renamed. The kernel refuses "." and "..".
    std::optional<Place> locate_name(int dir, int path_position) const {
        const std::string path = target_.read_string(argument(path_position));
        const std::string name = sys::base_name(path);
        if (name.empty() || name == "." || name == "..") return std::nullopt;
        return target_.locate(descriptor(dir), path, {.follow_last = false});
    }
    std::optional<Place> locate_name() const { return locate_name(layout_.dir, layout_.path); }

    void open(std::uint64_t flags, bool in_root = false) {
        if ((flags & O_PATH) != 0) return;
        const bool exclusive = (flags & (O_CREAT | O_EXCL)) == (O_CREAT | O_EXCL);
        const auto place = locate({!exclusive && (flags & O_NOFOLLOW) == 0, in_root});
        if (!place || S_ISLNK(place->mode)) return;
        const auto purpose = flags & O_ACCMODE;
        ll::Access access = purpose == O_RDONLY || purpose == O_RDWR ? ll::read_file : 0;
        if (purpose == O_WRONLY || purpose == O_RDWR) access |= ll::write_file;

        if (place->mode == 0 || exclusive) {
            if ((flags & O_CREAT) != 0) make(place, ll::make_reg | access);
        } else if (!S_ISDIR(place->mode)) {
            if (S_ISREG(place->mode) && (flags & O_TRUNC) != 0) access |= ll::truncate;
            if ((flags & O_DIRECTORY) == 0) attempts_.push_back({Kind::use, access, *place});
        } else if ((flags & O_TMPFILE) == O_TMPFILE) {
            const Place file{sys::join_path(place->path, "(unnamed)"), S_IFREG, place->mount, true};
            attempts_.push_back({Kind::use, access, file});
        } else if (access == ll::read_file && (flags & (O_CREAT | O_TRUNC)) == 0) {
            attempts_.push_back({Kind::use, ll::read_dir, *place});
        }
    }

    void truncate() {
        const auto place = locate({});
        if (place && S_ISREG(place->mode)) attempts_.push_back({Kind::use, ll::truncate, *place});
    }

    // The kernel returns EEXIST or ENOENT before it asks Landlock.
    void make(const std::optional<Place>& place, ll::Access access) {
        if (place && place->mode == 0) attempts_.push_back({Kind::make, access, *place});
    }

    void remove(ll::Access access) {
        const auto place = locate_name();
        if (place && place->mode != 0) attempts_.push_back({Kind::remove, access, *place});
    }

    void move() {
        const bool links = layout_.action == Action::link;
        const bool exchanges = !links && (flags() & RENAME_EXCHANGE) != 0;
        const auto from =
            links ? locate({.follow_last = (flags() & AT_SYMLINK_FOLLOW) != 0}) : locate_name();
        const auto to = locate_name(layout_.second_dir, layout_.second_path);
        // Between two mounts the kernel returns EXDEV by itself.
        if (!from || from->mode == 0 || !to || from->mount != to->mount) return;
        const bool may_replace = !links && (flags() & RENAME_NOREPLACE) == 0;
        if (to->mode == 0 ? exchanges : !may_replace) return;
        if (links && S_ISDIR(from->mode)) return;
        // It also refuses to move a directory into itself, or anything onto one above it.
        const bool is_nested =
            sys::is_within(from->path, to->path) || sys::is_within(to->path, from->path);
        if (is_nested && from->path != to->path) return;
        const Kind kind = exchanges ? Kind::exchange : Kind::rename;
        attempts_.push_back(
            {.kind = links ? Kind::link : kind, .place = *from, .destination = *to});
    }

    // A msghdr is seven words, of which the first two are the address and its length. An mmsghdr
    // has one word more.
    void send_messages(unsigned count) {
        constexpr unsigned most_messages = 1024;
        constexpr size_t mmsghdr_words = 8;
        for (unsigned i = 0; i < std::min(count, most_messages); ++i) {
            const std::uint64_t header = argument(1) + i * mmsghdr_words * word_size_;
            use_address(read<std::uint64_t>(header, word_size_),
                        read<socklen_t>(header + word_size_));
        }
    }

    void use_address(std::uint64_t pointer, std::uint64_t length) {
        if (pointer == 0) return;
        // IPv4 and IPv6 addresses have their ports in the same place.
        union Address {
            sockaddr_un local;
            sockaddr_in ip;
        };
        const auto address = read<Address>(pointer, static_cast<socklen_t>(length));
        const bool binds = layout_.action == Action::bind;
        if (address.ip.sin_family == AF_UNIX) {
            const char* name = address.local.sun_path;
            use_socket_path({name, ::strnlen(name, sizeof address.local.sun_path)});
        } else if (binds || address.ip.sin_family != AF_UNSPEC) {
            use_port(ntohs(address.ip.sin_port));
        }
    }

    void use_socket_path(const std::string& path) {
        if (path.empty()) return;
        const bool binds = layout_.action == Action::bind;
        const auto place = target_.locate(AT_FDCWD, path, {.follow_last = !binds});
        if (binds) {
            make(place, ll::make_sock);
        } else if (place && S_ISSOCK(place->mode)) {
            attempts_.push_back({Kind::use, ll::resolve_unix, *place});
        }
    }

    void use_port(std::uint16_t port) {
        const bool binds = layout_.action == Action::bind;
        const std::string protocol = target_.socket_protocol(descriptor(0));
        const auto add = [&](ll::Access access) {
            attempts_.push_back({.kind = Kind::port, .access = access, .port = port});
        };
        if (protocol == "UDP" || protocol == "UDPv6") {
            add(binds ? ll::bind_udp : ll::connect_send_udp);
            if (!binds) attempts_.push_back({.kind = Kind::autobind, .descriptor = descriptor(0)});
        } else if (protocol.starts_with("TCP") && (binds || layout_.action == Action::connect)) {
            add(binds ? ll::bind_tcp : ll::connect_tcp);
        }
    }

    const Target& target_;
    const seccomp_data& data_;
    const WatchedCall& layout_;
    size_t word_size_;
    std::vector<Attempt>& attempts_;
};

// The mapped files include any that binfmt_misc started, which no header names.
void add_executed(const Target& target, bool name_was_read, std::vector<std::string>& executed) {
    executed = target.mapped_programs();
    if (name_was_read) return;
    std::vector<Attempt> programs;
    completes(
        [&] { add_programs(target, target.locate(AT_FDCWD, target.executed_name()), programs); });
    for (Attempt& program : programs) executed.push_back(std::move(program.place.path));
}

}  // namespace

const WatchedCall* Decoder::find(const seccomp_notif& call) const {
    const auto found = calls_.find({call.data.arch, call.data.nr});
    return found == calls_.end() ? nullptr : found->second;
}

bool Decoder::follows_execve(const seccomp_notif& call) const {
    const WatchedCall* layout = find(call);
    return layout != nullptr && layout->action != Action::execute &&
           executing_.contains(static_cast<pid_t>(call.pid));
}

void Decoder::note_execve(pid_t thread, bool name_was_read) {
    constexpr size_t most_threads = 1 << 16;
    if (executing_.size() == most_threads) executing_.clear();
    executing_[thread] = name_was_read;
}

// The runtime is not dumpable, so without privilege we cannot read the path of its own execve.
void Decoder::note_unreadable(const seccomp_notif& call) {
    const WatchedCall* layout = find(call);
    if (layout != nullptr && layout->action == Action::execute) {
        note_execve(static_cast<pid_t>(call.pid), false);
    }
}

Decoded Decoder::decode(const Target& target, const seccomp_notif& call) {
    Decoded decoded;
    const WatchedCall* layout = find(call);
    if (layout == nullptr) return decoded;
    const auto thread = static_cast<pid_t>(call.pid);
    if (const auto pending = executing_.extract(thread)) {
        completes([&] { add_executed(target, pending.mapped(), decoded.executed); });
    }
    const bool was_read =
        completes([&] { Call(target, call.data, *layout, decoded.attempts).decode(); });
    if (layout->action == Action::execute && (!was_read || !decoded.attempts.empty())) {
        note_execve(thread, was_read);
    }
    return decoded;
}

}  // namespace stockade::landlock
