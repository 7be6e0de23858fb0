// Docker, and the BuildKit inside it, which ignores Docker's choice of runtime.
#include <unistd.h>

#include <algorithm>

#include "oci/reports/engines/config.hpp"
#include "oci/reports/engines/engine.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci::engines {
namespace {

constexpr const char* daemon_file = "/etc/docker/daemon.json";
constexpr const char* drop_in_folder = "/etc/systemd/system/docker.service.d";
constexpr std::string_view assignment = "DOCKER_BUILDKIT_RUNC_COMMAND=";

// Empty if the file is absent, or closed to this user.
std::string content_of(const std::string& path) {
    return ::access(path.c_str(), R_OK) == 0 ? sys::read_file(FdRef::cwd(), path) : "";
}

struct Runtime {
    std::string name;
    std::string program;
    bool is_default = false;
};

std::vector<Runtime> our_runtimes() {
    const std::string content = content_of(daemon_file);
    if (text::trim(content).empty()) return {};
    const json::Document document(content, daemon_file);
    std::vector<Runtime> ours;
    for (const json::Node& each : document.root()["runtimes"].members()) {
        if (!is_our_program(each["path"].string())) continue;
        ours.push_back({each.key(), each["path"].string(),
                        each.key() == document.root()["default-runtime"].string()});
    }
    return ours;
}

std::string docker_setup() {
    // daemon.json has no place for a comment.
    log::warn("'docker build' goes on using runc; see 'stockade setup buildkit'");
    json::Writer out(json::Writer::Style::indented);
    out.object([&] {
        out.field("default-runtime", "stockade");
        out.key("runtimes").object([&] {
            out.key("stockade").object([&] { out.field("path", sys::executable_path()); });
            out.key("stockade-strict").object([&] { out.field("path", link_for("strict")); });
        });
    });
    return out.line();
}

std::vector<Diagnosis> examine_docker() {
    const std::vector<Runtime> ours = our_runtimes();
    if (ours.empty()) return {};
    for (const Runtime& each : ours) {
        if (can_run(each.program)) continue;
        return {Diagnosis::broken(
            fmt::format("it runs '{}', which is not there", each.program),
            fmt::format("merge the output of 'stockade setup docker' into {}", daemon_file))};
    }
    if (std::ranges::any_of(ours, &Runtime::is_default)) return {Diagnosis::ok("set up")};
    return {Diagnosis::ok("set up, but annotations are ignored without --runtime " +
                          ours.front().name)};
}

std::string buildkit_setup() {
    std::string setting;
    for (const char each : std::string(assignment) + sys::executable_path()) {
        setting.append(each == '%' ? 2 : 1, each);  // systemd expands "%x".
    }
    return fmt::format(
        "# Save as {}/stockade.conf, then: systemctl daemon-reload; systemctl restart docker\n"
        "# It needs Docker 25 or later. A build's steps get no annotations, only the operator's\n"
        "# floor. Add \".strict\" to the path for the floor in /etc/stockade/strict.json.\n"
        "[Service]\nEnvironment={}\n",
        drop_in_folder, quoted(setting));
}

// The program that BuildKit runs. The daemon's own environment tells, if we may read it. Otherwise
// the files that its service reads do.
std::string buildkit_program() {
    const auto pid = text::to_integer<int>(text::trim(content_of("/run/docker.pid")));
    std::string settings = pid ? content_of(fmt::format("/proc/{}/environ", *pid)) : "";
    const bool is_running = !settings.empty();
    if (!is_running) {
        settings = content_of("/etc/default/docker");
        for (const std::string& path : matching_files(fmt::format("{}/*.conf", drop_in_folder))) {
            settings += '\n' + content_of(path);
        }
    }
    std::string program = "runc";
    for (std::string_view line : text::split(settings, is_running ? '\0' : '\n')) {
        const size_t start = line.find(assignment);
        if (start == std::string_view::npos || text::trim(line).starts_with('#')) continue;
        const auto words = text::words(line.substr(start + assignment.size()), "\"'\r");
        program = words.empty() ? "runc" : words.front();
    }
    return program;
}

std::vector<Diagnosis> examine_buildkit() {
    const std::string program = buildkit_program();
    const std::string cure = fmt::format(
        "save the output of 'stockade setup buildkit' as {}/stockade.conf, and restart Docker",
        drop_in_folder);
    if (!is_our_program(program)) {
        if (our_runtimes().empty()) return {};
        return {Diagnosis::missing(
            fmt::format("'docker build' runs {}, so no floor confines its steps", program), cure)};
    }
    if (!can_run(program)) {
        return {Diagnosis::broken(fmt::format("it runs '{}', which is not there", program), cure)};
    }
    Diagnosis build = examine_build(program);
    if (build.state == Diagnosis::State::ok) build.detail += ", with Docker 25 or later";
    return {build};
}

}  // namespace

constexpr Engine docker{"docker", docker_setup, examine_docker};
constexpr Engine buildkit{"buildkit", buildkit_setup, examine_buildkit};

}  // namespace stockade::oci::engines
