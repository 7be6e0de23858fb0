#include "oci/cli/criu_flags.hpp"

namespace stockade::cli {
namespace {

using criu::Options;
using enum criu::Options::Switch;

constexpr std::pair<std::string_view, criu::Options::Switch> switches[] = {
    {"leave-running", leave_running},
    {"ext-unix-sk", external_unix_sockets},
    {"tcp-established", tcp_established},
    {"tcp-skip-in-flight", tcp_skip_in_flight},
    {"shell-job", shell_job},
    {"file-locks", file_locks},
    {"auto-dedup", auto_dedup},
    {"link-remap", link_remap},
    {"lazy-pages", lazy_pages}};

criu::Options::CgroupMode cgroup_mode(const Arguments& arguments) {
    using enum criu::Options::CgroupMode;
    if (arguments.value("manage-cgroups-mode").value_or("").empty()) return usual;
    const std::string mode =
        arguments.choice("manage-cgroups-mode", {"soft", "full", "strict", "ignore"});
    if (mode == "soft") return soft;
    if (mode == "full") return full;
    return mode == "strict" ? strict : ignore;
}

void read_page_server(const std::string& written, criu::Options& options) {
    const size_t colon = written.rfind(':');
    const auto port = text::to_integer<std::uint16_t>(written.substr(colon + 1));
    if (colon == std::string::npos || colon == 0 || !port || *port == 0) {
        throw Error("--page-server: '{}' is not ADDRESS:PORT", written);
    }
    const bool bracketed = written.front() == '[' && written[colon - 1] == ']';
    options.page_server = bracketed ? written.substr(1, colon - 2) : written.substr(0, colon);
    options.page_server_port = *port;
}

}  // namespace

criu::Options read_criu_options(const Arguments& arguments) {
    const auto text = [&](std::string_view name) { return arguments.value(name).value_or(""); };
    criu::Options options{.images = text("image-path"),
                          .work = text("work-path"),
                          .parent = text("parent-path"),
                          .cgroup_mode = cgroup_mode(arguments),
                          .lsm_profile = text("lsm-profile"),
                          .lsm_mount_context = text("lsm-mount-context")};
    for (const auto& [name, value] : switches) {
        if (arguments.is_on(name)) options.switches.push_back(value);
    }
    for (const std::string& name : arguments.values("empty-ns")) {
        if (name != "network") throw Error("--empty-ns: '{}' is not supported; network is", name);
    }
    if (!text("page-server").empty()) read_page_server(text("page-server"), options);
    return options;
}

}  // namespace stockade::cli
