#include "tests/unit/support/temp_dir.hpp"

#include <unistd.h>

#include <cstdlib>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::test {

TempDir::TempDir() {
    const char* base = std::getenv("TMPDIR");
    path_ = std::string(base != nullptr ? base : "/tmp") + "/stockade-test-XXXXXX";
    if (::mkdtemp(path_.data()) == nullptr) throw SysError(errno, "make '{}'", path_);
    fd_ = sys::open_directory(FdRef::cwd(), path_);
}

TempDir::~TempDir() {
    log::attempt([this] { sys::remove_tree(FdRef::cwd(), path_); });
}

std::string TempDir::make_directory(const std::string& name) const {
    sys::make_directories_in_root(fd_, name);
    return sys::join_path(path_, name);
}

std::string TempDir::write(const std::string& name, std::string_view content) const {
    make_directory(sys::parent_of(name));
    sys::create_file(fd_, name, content, 0644);
    return sys::join_path(path_, name);
}

std::string TempDir::link(const std::string& name, const std::string& target) const {
    make_directory(sys::parent_of(name));
    sys::check(::symlinkat(target.c_str(), fd_.get(), name.c_str()), "link '{}'", name);
    return sys::join_path(path_, name);
}

}  // namespace stockade::test
