// A container's state.json. What is read must survive being saved.
#include "oci/state/record.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const std::string saved = oci::encode_record(oci::decode_record(input, "state.json"));
        fuzz::require(oci::encode_record(oci::decode_record(saved, "state.json")) == saved);
    });
}
