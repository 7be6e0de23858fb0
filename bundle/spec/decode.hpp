// JSON to structs. Decoding checks each value alone: its type, range and spelling. Whether the
// values make sense together is for bundle/validate. Unknown keys are ignored, as the spec demands.
#pragma once

#include <string>
#include <string_view>

#include "bundle/spec/spec.hpp"
#include "runtime/sys/json_reader.hpp"

namespace stockade::bundle {

// These throw the first problem as "SOURCE: PATH: CAUSE".
Spec decode_spec(std::string_view text, const std::string& source);
Process decode_process(std::string_view text, const std::string& source);
cgroup::Resources decode_resources(std::string_view text, const std::string& source);

// The same from a node, whose document may collect its problems instead.
Spec read_spec(const json::Node& node);
Process read_process(const json::Node& node);
cgroup::Resources read_resources(const json::Node& node);

}  // namespace stockade::bundle
