// An image's /etc/passwd.
#include "runtime/sys/passwd.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        for (const uid_t uid : {0, 1000}) {
            const std::string home = sys::find_home(input, uid).value_or("/");
            fuzz::require(!home.empty() &&
                          home.find_first_of(std::string_view("\n\0", 2)) == std::string::npos);
        }
    });
}
