#include "oci/reports/features.hpp"

#include "oci/cli/command.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::cli {
namespace {

int run(const oci::Settings& /*settings*/, const Arguments& /*arguments*/) {
    sys::print(oci::features_document());
    return 0;
}

}  // namespace

extern constexpr Command features_command{
    .name = "features",
    .summary = "Print what this build supports, as JSON",
    .details =
        "The format is the runtime spec's features structure. It describes the program,\n"
        "not the machine: for that, see 'doctor'.",
    .run = run};

}  // namespace stockade::cli
