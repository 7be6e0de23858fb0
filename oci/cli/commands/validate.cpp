#include "oci/reports/validate.hpp"

#include <sys/stat.h>

#include "bundle/compile/describe.hpp"
#include "oci/cli/command.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::cli {
namespace {

constexpr Flag flags[] = {
    {"plan", 0, "", "print the layers that the config maps to, in order"},
};

std::string config_file(const Arguments& arguments) {
    if (arguments.operands().empty()) return "config.json";
    const std::string& path = arguments.operands()[0];
    struct stat status{};
    const bool is_folder = ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
    return is_folder ? sys::join_path(path, "config.json") : path;
}

int run(const oci::Settings& settings, const Arguments& arguments) {
    const std::string source = config_file(arguments);
    const oci::Findings findings = oci::validate(settings, source);
    for (const std::string& line : findings.warnings) log::write(log::Level::warning, line);
    for (const std::string& line : findings.problems) log::write(log::Level::error, line);
    if (!findings.problems.empty()) return 1;
    sys::print(findings.plan && arguments.is_on("plan") ? bundle::describe_plan(*findings.plan)
                                                        : text::printable(source) + " is valid\n");
    return 0;
}

}  // namespace

extern constexpr Command validate_command{
    .name = "validate",
    .summary = "List all that is wrong with a bundle, without running it",
    .operands = "[BUNDLE]",
    .details =
        "BUNDLE is the bundle's folder (default: the current one) or its config file.\n"
        "The config is checked against the spec, this host and the caller's rights.\n"
        "Problems make the status 1. Warnings, such as a misspelt key, do not.",
    .flags = flags,
    .max_operands = 1,
    .run = run};

}  // namespace stockade::cli
