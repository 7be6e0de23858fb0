#pragma once

#include <string>
#include <string_view>

#include "runtime/sys/fd.hpp"

namespace stockade::test {

// A new directory that is removed with all it holds.
class TempDir {
public:
    TempDir();
    TempDir(const TempDir&) = delete;
    TempDir& operator=(const TempDir&) = delete;
    ~TempDir();

    const std::string& path() const { return path_; }
    FdRef fd() const { return fd_; }

    // Each makes the missing parents, and returns the absolute path of what it made.
    std::string make_directory(const std::string& name) const;
    std::string write(const std::string& name, std::string_view content) const;
    std::string link(const std::string& name, const std::string& target) const;

private:
    std::string path_;
    Fd fd_;
};

}  // namespace stockade::test
