// The file of `exec --process`, from its text to a plan.
#include "bundle/compile/compile.hpp"
#include "bundle/spec/decode.hpp"
#include "bundle/validate/validate.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const bundle::Process process = bundle::decode_process(input, "process.json");
        bundle::require_valid(process, "process.json");
        const bundle::Host host{.is_root = true,
                                .kernel_capabilities = ~0ULL,
                                .own_capabilities = 0xffff,
                                .apparmor = true,
                                .selinux = true};
        const jail::Plan plan =
            bundle::compile_exec({}, process, host, {.id = "id", .source = "process.json"});
        fuzz::require(!plan.program->args.empty() &&
                      (plan.capabilities.permitted & ~host.own_capabilities) == 0);
    });
}
