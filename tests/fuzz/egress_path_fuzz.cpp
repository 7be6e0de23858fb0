// The input is a pattern, a line feed and a path. The path that is forwarded must be judged like
// the one that was sent, a denial must cover all that the same allowance does, and the rule that
// is drafted for a path must allow it.
#include <cstdlib>

#include "runtime/egress/rule.hpp"
#include "runtime/sys/error.hpp"

namespace {

using namespace stockade::egress;

template <class Parsed>
std::optional<Parsed> try_to_parse(std::string_view written) {
    try {
        return Parsed::parse(written);
    } catch (const stockade::Error&) {
        return std::nullopt;
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
    // Escaping triples a path's length, which must not take it over the limit here.
    constexpr size_t largest = 2048;
    const std::string_view input(reinterpret_cast<const char*>(data), size);
    const size_t end = input.find('\n');
    if (end == input.npos || size > largest) return 0;
    const std::string_view written = input.substr(end + 1);
    const auto path = try_to_parse<RequestPath>(written.substr(0, written.find('?')));
    if (!path) return 0;
    const RequestPath again = RequestPath::parse(path->forwarded);
    if (again.forwarded != path->forwarded || again.readings != path->readings) std::abort();

    const auto pattern = try_to_parse<PathPattern>(input.substr(0, end));
    if (pattern && pattern->always_matches(*path) && !pattern->may_match(*path)) std::abort();
    if (pattern && PathPattern::parse(pattern->text()).text() != pattern->text()) std::abort();

    const auto drafted = try_to_parse<PathPattern>(PathPattern::text_for(*path));
    if (drafted && !drafted->text().ends_with('*') && !drafted->always_matches(*path)) std::abort();
    return 0;
}
