#pragma once

#include <exception>
#include <string>

namespace stockade::test {

// The message of the exception that `action` throws, for comparing with the expected line.
template <class Action>
std::string error_of(const Action& action) {
    try {
        action();
    } catch (const std::exception& error) {
        return error.what();
    }
    return "(no error)";
}

}  // namespace stockade::test
