#include "oci/cli/command.hpp"

namespace stockade::cli {

// Each is defined in the file of its name under commands/.

std::span<const Command* const> all_commands() {
    return {};
}

}  // namespace stockade::cli
