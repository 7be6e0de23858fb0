#include "oci/cli/prometheus.hpp"

#include <fmt/core.h>

#include "runtime/sys/text.hpp"

namespace stockade::cli {
namespace {

// printable() leaves valid UTF-8 without line breaks, so only two characters need an escape.
std::string escape(std::string_view value) {
    std::string escaped;
    for (const char letter : text::printable(value)) {
        if (letter == '\\' || letter == '"') escaped += '\\';
        escaped += letter;
    }
    return escaped;
}

}  // namespace

void Metric::add(const Labels& labels, std::uint64_t value) {
    std::vector<std::string> pairs;
    for (const auto& [name, content] : labels) {
        if (!content.empty()) pairs.push_back(fmt::format("{}=\"{}\"", name, escape(content)));
    }
    const std::string list = pairs.empty() ? "" : "{" + text::join(pairs, ",") + "}";
    samples_ += fmt::format("{}{} {}\n", name_, list, value);
}

std::string Metric::text() const {
    if (samples_.empty()) return {};
    return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{3}", name_, help_,
                       name_.ends_with("_total") ? "counter" : "gauge", samples_);
}

}  // namespace stockade::cli
