#include "oci/reports/doctor.hpp"

#include <algorithm>

#include "oci/cli/command.hpp"
#include "oci/cli/shared_flags.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {flag::format};
constexpr int format_version = 1;

std::string name_of(oci::Diagnosis::State state) {
    constexpr const char* names[] = {"ok", "missing", "broken"};
    return names[static_cast<size_t>(state)];
}

std::string diagnoses_json(const std::vector<oci::Diagnosis>& diagnoses) {
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("version", format_version).key("checks").array([&] {
            for (const oci::Diagnosis& each : diagnoses) {
                out.object([&] {
                    out.field("name", each.name).field("state", name_of(each.state));
                    out.field("detail", each.detail).field("cure", each.cure);
                });
            }
        });
    });
    return out.line();
}

std::string diagnoses_table(const std::vector<oci::Diagnosis>& diagnoses) {
    std::vector<std::vector<std::string>> rows{{"CHECK", "STATE", "DETAIL"}};
    for (const oci::Diagnosis& each : diagnoses) {
        rows.push_back({each.name, name_of(each.state), each.detail});
        if (!each.cure.empty()) rows.push_back({"", "", "cure: " + each.cure});
    }
    return text::table(rows);
}

int doctor(const oci::Settings& settings, const Arguments& arguments) {
    const auto show = wants_json(arguments) ? diagnoses_json : diagnoses_table;
    const std::vector<oci::Diagnosis> diagnoses = oci::diagnose(settings);
    sys::print(show(diagnoses));
    return std::ranges::count(diagnoses, oci::Diagnosis::State::broken, &oci::Diagnosis::state) == 0
               ? 0
               : 1;
}

}  // namespace

extern constexpr Command doctor_command{
    .name = "doctor",
    .summary = "Try each layer on this host, and say how to mend what is missing",
    .details =
        "Run it as the user who will run containers. 'missing' costs a feature that has\n"
        "to be asked for. 'broken' affects ordinary use, and makes the exit status 1.",
    .flags = flags,
    .run = doctor};

}  // namespace stockade::cli
