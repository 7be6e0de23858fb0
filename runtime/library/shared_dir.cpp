#include <cstdio>
#include <stockade/jail.hpp>
#include <system_error>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade {
namespace {

constexpr mode_t permission_bits = 0777;

// A file server has to pass the errno on, so errors are thrown as std::system_error.
template <class Action>
auto with_system_error(std::string_view operation, const std::string& path, const Action& action) {
    try {
        return action();
    } catch (const SysError& error) {
        throw std::system_error(error.number(), std::generic_category(),
                                fmt::format("{} '{}'", operation, text::printable(path)));
    }
}

void refuse_nul(const std::string& path) {
    if (path.find('\0') != std::string::npos) throw SysError(EINVAL, "read a path");
}

Fd open_below(const Descriptor& root, const std::string& path, int flags, mode_t mode = 0) {
    refuse_nul(path);
    return sys::open_beneath(FdRef(root.get()), path, flags, sys::Follow::links_and_mounts, mode);
}

// The calls that change a directory take no resolve flags, so they get one plain name in it.
struct Entry {
    Fd parent;
    std::string name;
};

Entry find_entry(const Descriptor& root, std::string path) {
    refuse_nul(path);
    while (path.size() > 1 && path.ends_with('/')) path.pop_back();
    const size_t start = path.rfind('/') + 1;
    Entry entry{open_below(root, start == 0 ? "." : path.substr(0, start), O_PATH | O_DIRECTORY),
                path.substr(start)};
    if (entry.name == "." || entry.name == "..") {
        open_below(root, path, O_PATH);
        throw SysError(EINVAL, "name an entry");
    }
    return entry;
}

}  // namespace

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
    const Fd old(std::exchange(number_, other.release()));
    return *this;
}

Descriptor::~Descriptor() {
    Fd(number_).reset();
}

SharedDir::SharedDir(const std::string& path)
    : root_(with_system_error("open", path, [&] {
          refuse_nul(path);
          return sys::open_at(FdRef::cwd(), path, O_PATH | O_DIRECTORY).release();
      })) {}

Descriptor SharedDir::open(const std::string& path, int flags, mode_t mode) const {
    return with_system_error("open", path, [&] {
        const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
        // Opening a FIFO would block. openat2 allows few flags beside O_PATH.
        const int safety_flags = (flags & O_PATH) != 0 ? 0 : O_NONBLOCK | O_NOCTTY;
        Fd file =
            open_below(root_, path, flags | safety_flags, creates ? mode & permission_bits : 0);
        const mode_t type = sys::status_of(file).st_mode;
        if (!S_ISREG(type) && !S_ISDIR(type)) throw SysError(EPERM, "open a special file");
        if (safety_flags != 0)
            sys::check(::fcntl(file.get(), F_SETFL, flags), "set a file's flags");
        return Descriptor(file.release());
    });
}

Descriptor SharedDir::create(const std::string& path, mode_t mode) const {
    return open(path, O_RDWR | O_CREAT | O_EXCL, mode);
}

void SharedDir::make_directory(const std::string& path, mode_t mode) const {
    with_system_error("make the directory", path, [&] {
        const Entry entry = find_entry(root_, path);
        sys::check(::mkdirat(entry.parent.get(), entry.name.c_str(), mode & permission_bits),
                   "mkdir");
    });
}

std::vector<std::string> SharedDir::list(const std::string& path) const {
    return with_system_error("list", path, [&] {
        return sys::list_directory(open_below(root_, path, O_RDONLY | O_DIRECTORY));
    });
}

void SharedDir::rename(const std::string& from, const std::string& to) const {
    const Entry target = with_system_error("rename to", to, [&] { return find_entry(root_, to); });
    with_system_error("rename", from, [&] {
        const Entry source = find_entry(root_, from);
        sys::check(::renameat(source.parent.get(), source.name.c_str(), target.parent.get(),
                              target.name.c_str()),
                   "rename");
    });
}

void SharedDir::remove(const std::string& path) const {
    with_system_error("remove", path, [&] {
        const Entry entry = find_entry(root_, path);
        const auto unlink = [&](int flags) {
            return ::unlinkat(entry.parent.get(), entry.name.c_str(), flags);
        };
        if (unlink(0) < 0) sys::check(errno == EISDIR ? unlink(AT_REMOVEDIR) : -1, "unlink");
    });
}

}  // namespace stockade
