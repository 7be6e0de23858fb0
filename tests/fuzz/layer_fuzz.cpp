// Imports the input as an OCI layer, and checks that nothing appears beside it.
#include <cstdlib>

#include "runtime/snapshot/archiver/archive.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/self.hpp"

using namespace stockade;

namespace {

// Root is us, so that it needs no privilege.
snapshot::Owners our_ids() {
    return snapshot::Owners::of_container({{{0, ::geteuid(), 1}}, {{0, ::getegid(), 1}}});
}

void import_and_measure(std::string_view input, FdRef folder) {
    const snapshot::IdTranslator ids(our_ids());
    snapshot::Budget budget(std::uint64_t{4} << 20);
    snapshot::read_archive(sys::make_memory_file("layer", input), ids, folder, budget);
    std::vector<Fd> layers;
    layers.push_back(sys::open_directory(folder, "fs"));
    const std::uint64_t size = snapshot::measure(snapshot::Node::of_layers(std::move(layers)));
    // A filesystem adds some blocks of its own, for large directories and maps of extents.
    if (size > 2 * budget.spent()) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    const std::string temp = sys::environment("TMPDIR");
    const std::string path = (temp.empty() ? "/tmp" : temp) + "/layer-fuzz-" + sys::random_hex(8);
    sys::make_directories(path + "/draft", 0700);
    const Fd outer = sys::open_directory(FdRef::cwd(), path);
    const Fd draft = sys::open_directory(outer, "draft");
    try {
        import_and_measure({reinterpret_cast<const char*>(data), size}, draft);
    } catch (const Error& error) {
        if (*error.what() == '\0') std::abort();
    }
    if (sys::list_directory(outer).size() != 1) std::abort();
    for (const std::string& name : sys::list_directory(draft)) {
        if (name != "fs" && name != "volumes" && name != "baselines") std::abort();
    }
    sys::remove_tree(FdRef::cwd(), path);
    return 0;
}
