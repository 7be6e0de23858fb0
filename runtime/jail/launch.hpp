#pragma once

#include <vector>

#include "runtime/jail/layer.hpp"

namespace stockade::jail {

// The final execve, with its arguments allocated before any filter is loaded.
class Launch {
public:
    explicit Launch(const Plan& plan);

    // Throws an error that explains why, if the program cannot be executed.
    [[noreturn]] void execute(Context& context);

private:
    const Plan& plan_;
    std::vector<char*> args_;
    std::vector<char*> env_;
};

}  // namespace stockade::jail
