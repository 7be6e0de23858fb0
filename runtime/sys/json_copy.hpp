#pragma once

#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::json {

// Writes a value that was read, with all that it contains. Its numbers must be integers.
void copy(const Node& node, Writer& out);

}  // namespace stockade::json
