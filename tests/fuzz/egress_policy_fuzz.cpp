// The proxy gets a policy as text, so that text must mean the same as what the user wrote.
#include <cstdlib>

#include "runtime/egress/policy.hpp"
#include "runtime/sys/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    using stockade::egress::Policy;
    std::string text;
    try {
        const std::string_view written(reinterpret_cast<const char*>(data), size);
        text = Policy::parse(stockade::policy::read_policy("policy", written)).text();
    } catch (const stockade::Error&) {
        return 0;
    }
    if (Policy::from_text(text).text() != text) std::abort();
    return 0;
}
