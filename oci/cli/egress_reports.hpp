// The egress log as a table.
#pragma once

#include <string>

#include "runtime/egress/event.hpp"

namespace stockade::cli {

// The columns have fixed widths, since a log that is followed has no last row to measure.
std::string egress_header(bool with_container);
std::string egress_row(const egress::Event& event, bool with_container);

}  // namespace stockade::cli
