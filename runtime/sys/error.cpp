#include "runtime/sys/error.hpp"

#include <cstring>

namespace stockade {

std::string describe_errno(int number) {
    // Unlike strerror, this loads no message catalogue, which could come from a container's root.
    const char* known = ::strerrordesc_np(number);
    std::string text = known != nullptr ? known : fmt::format("error {}", number);
    if (text[0] >= 'A' && text[0] <= 'Z' && text[1] >= 'a') text[0] += 'a' - 'A';
    return text;
}

SysError::SysError(const std::string& operation, int number)
    : Error("{}: {}", operation, describe_errno(number)), number_(number) {}

void sys::throw_errno(fmt::string_view operation, fmt::format_args args) {
    const int number = errno;
    throw SysError(fmt::vformat(operation, args), number);
}

}  // namespace stockade
