// config.json, from its text to a plan. The two ways to validate it must agree.
#include "bundle/compile/compile.hpp"
#include "bundle/spec/decode.hpp"
#include "bundle/validate/validate.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace stockade;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    return fuzz::run(data, size, [](std::string_view input) {
        const bool passed_review = bundle::review_config(input, "config.json").problems.empty();
        bundle::Spec spec;
        try {
            spec = bundle::decode_spec(input, "config.json");
            bundle::require_valid(spec, "config.json");
        } catch (const Error&) {
            fuzz::require(!passed_review);
            throw;
        }
        fuzz::require(passed_review);
        const bundle::Host host{.is_root = true,
                                .kernel_capabilities = ~0ULL,
                                .own_capabilities = ~0ULL,
                                .apparmor = true,
                                .selinux = true};
        bundle::compile(spec, host, {.id = "id", .bundle_dir = "/bundle", .source = "config.json"});
    });
}
