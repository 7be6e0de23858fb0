#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace stockade {

// Owns a file descriptor, or is empty.
class Fd {
public:
    Fd() = default;
    explicit Fd(int number) : number_(number) {}
    Fd(Fd&& other) noexcept : number_(other.release()) {}
    Fd& operator=(Fd&& other) noexcept {
        reset(other.release());
        return *this;
    }
    ~Fd() { reset(); }

    int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    int release() { return std::exchange(number_, -1); }

    // Keeps errno, so that a descriptor may go out of scope between a failure and its report.
    void reset(int number = -1) {
        if (number_ >= 0) {
            const int saved = errno;
            ::close(number_);
            errno = saved;
        }
        number_ = number;
    }

private:
    int number_ = -1;
};

// Borrows a file descriptor, or is empty.
class FdRef {
public:
    FdRef() = default;
    explicit FdRef(int number) : number_(number) {}
    FdRef(const Fd& owner) : number_(owner.get()) {}

    // For paths that are absolute or relative to the working directory.
    static FdRef cwd() { return FdRef(AT_FDCWD); }

    int get() const { return number_; }
    explicit operator bool() const { return number_ != -1; }

private:
    int number_ = -1;
};

}  // namespace stockade
