// What a container has used, in the format of `runc events`.
#pragma once

#include "runtime/cgroup/location.hpp"

namespace stockade::cgroup {

// Writes one object. As with runc, a figure that the host does not keep is left out or zero.
void write_statistics(json::Writer& out, const Location& location);

namespace resctrl {

// Writes the members of the object "intel_rdt".
void write_statistics(json::Writer& out, const ResctrlGroup& group);

}  // namespace resctrl
}  // namespace stockade::cgroup
