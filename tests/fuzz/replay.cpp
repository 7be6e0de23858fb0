// Stands in for libFuzzer: gives each file of a folder to the target once.
#include <cstdint>
#include <cstdio>
#include <exception>

#include "runtime/sys/file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size);

int main(int argc, char** argv) try {
    using namespace stockade;
    if (argc != 2) return 2;
    const Fd folder = sys::open_directory(FdRef::cwd(), argv[1]);
    const auto names = sys::list_directory(folder);
    for (const std::string& name : names) {
        sys::print(name + '\n');
        const std::string input = sys::read_file(folder, name);
        LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
    }
    return names.empty() ? 1 : 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
