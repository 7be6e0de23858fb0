#include "oci/executor/occasion.hpp"

#include "runtime/sys/json_writer.hpp"

namespace stockade::oci {

hooks::Occasion occasion_for(const Container& container, std::string_view stage, Status status,
                             pid_t pid) {
    json::Writer out;
    out.object([&] { container.write_state(out, status, pid); });
    return {.stage = stage, .state = out.text(), .directory = container.record().bundle};
}

}  // namespace stockade::oci
