#pragma once

#include <string>
#include <vector>

#include "runtime/egress/rule.hpp"
#include "runtime/policy/written.hpp"

namespace stockade::egress {

struct Policy {
    static Policy parse(const policy::Written& written);
    // The same for the operator's floor, which can only restrict.
    static Policy parse_floor(const policy::Written& written);
    // From what text() gave.
    static Policy from_text(std::string_view words);

    // Its words in a fixed order, so that equal policies have equal text.
    std::string text() const;

    bool audit = false;
    bool host_upstream = false;
    std::vector<Rule> allow;
    std::vector<Rule> deny;
    std::vector<std::string> secrets;
};

}  // namespace stockade::egress
