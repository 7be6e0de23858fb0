// /proc/self/mountinfo, whose paths and options other users may choose.
#include "runtime/sys/mount_table.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) { sys::parse_mount_table(input); });
}
