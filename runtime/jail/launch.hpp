#pragma once

#include <vector>

#include "runtime/jail/layer.hpp"

namespace stockade::jail {

// The final execve, with its arguments laid out ahead of time.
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
