// Prometheus's text format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace stockade::cli {

// One metric and its samples. A name that ends in "_total" is a counter, and any other a gauge.
class Metric {
public:
    // A label's value may be any bytes. One that is empty is left out.
    using Labels = std::vector<std::pair<std::string_view, std::string>>;

    Metric(std::string_view name, std::string_view help) : name_(name), help_(help) {}

    void add(const Labels& labels, std::uint64_t value);
    // Empty without samples.
    std::string text() const;

private:
    std::string_view name_;
    std::string_view help_;
    std::string samples_;
};

}  // namespace stockade::cli
