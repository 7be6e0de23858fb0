#include "oci/guest/guest.hpp"

#include <algorithm>
#include <ctime>

#include "bundle/spec/decode.hpp"
#include "oci/lifecycle/control.hpp"
#include "oci/lifecycle/create.hpp"
#include "oci/lifecycle/exec.hpp"
#include "oci/lifecycle/kill.hpp"
#include "oci/lifecycle/start.hpp"
#include "oci/reports/inspect.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/landlock.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/vm/guest/agent.hpp"
#include "runtime/vm/guest/system.hpp"
#include "runtime/vm/ids.hpp"
#include "runtime/vm/image.hpp"

namespace stockade::oci {
namespace {

using vm::Operation;
using vm::guest::Request;

// Errors name it, and so tell the guest's config from the host's.
constexpr const char* bundle_folder = "/guest";

// The runtime needs no sealed copy here: init runs from its file, so nobody can write to that.
Settings guest_settings() {
    return {
        .root = "/run/stockade", .has_log_file = true, .operator_config = "/guest/operator.json"};
}

Container the_container(Access access) {
    const std::string root = guest_settings().root;
    const std::vector<std::string> ids = Folder::list(root);
    if (ids.empty()) throw Error("container not running");
    return Container::open(root, ids.front(), access);
}

Handover handover_of(const Request& request) {
    return {.pid_file = request.pid_file, .console_socket = request.console_socket, .detach = true};
}

// The author of a Landlock policy need not know of the files that the host's extensions add.
void allow_reading(const std::vector<std::string>& added_files, jail::Plan& plan) {
    constexpr sys::landlock::Access read = sys::landlock::read_file;
    for (landlock::Ruleset& ruleset : plan.landlock) {
        if ((ruleset.handled.files & read) == 0) continue;
        for (const std::string& file : added_files) {
            ruleset.paths.push_back({.path = file, .access = read, .word = "ro:" + file});
        }
    }
}

void create_container(const Request& request) {
    const json::Document document(request.payload, "the host's request", json::Encoding::any_bytes);
    const json::Node root = document.root();
    const Settings settings = guest_settings();
    sys::make_directory(FdRef::cwd(), bundle_folder, 0700);
    const Fd bundle = sys::open_directory(FdRef::cwd(), bundle_folder);
    sys::create_file(bundle, file::config, root["config"].view());
    sys::create_file(FdRef::cwd(), settings.operator_config, root["operatorConfig"].view());
    const json::Node maps = root["idMaps"];
    if (maps) {
        in_context("vm: the guest's user namespace", [&] {
            vm::guest::mirror_user_namespace({vm::parse_id_map(maps["uid_map"].view()),
                                              vm::parse_id_map(maps["gid_map"].view())});
        });
    }
    create(settings, {.id = root["id"].string(),
                      .bundle = bundle_folder,
                      .no_new_keyring = !root["keyring"].boolean(),
                      .handover = handover_of(request),
                      .finish_plan = [&](jail::Plan& plan) {
                          allow_reading(root["addedFiles"].strings(), plan);
                          if (!maps) return;
                          for (const jail::Device& device : plan.root.value().devices) {
                              vm::guest::provide_device(device.mode, device.number);
                          }
                      }});
}

void prepare_start(const Request& request) {
    const json::Document document(request.payload, "the host's request");
    const json::Node root = document.root();
    const timespec now{root["seconds"].as<std::time_t>(), root["nanoseconds"].as<long>()};
    sys::check(::clock_settime(CLOCK_REALTIME, &now), "set the guest's clock");
    const auto network = vm::GuestNetwork::decode(root["network"].view());
    if (network.addresses.empty()) return;
    in_context("vm: the guest's network", [&] {
        vm::guest::configure_network(network, the_container(Access::look).record().init.pid);
    });
}

void start_container() {
    Container container = the_container(Access::change);
    try {
        start(container);
    } catch (const Error& error) {
        // Only a failed hook destroys the container.
        if (container.folder().is_gone()) throw vm::guest::HookFailure("{}", error.what());
        throw;
    }
}

void exec_process(const Request& request) {
    const Container container = the_container(Access::look);
    const json::Document document(request.payload, "exec", json::Encoding::any_bytes);
    exec(guest_settings(), container, container.spec(),
         {.process = bundle::read_process(document.root()),
          .source = "exec",
          .handover = handover_of(request)});
}

void report_layers(const Request& request) {
    constexpr size_t longest = 900;
    for (const InspectedLayer& layer : inspect(the_container(Access::look)).layers) {
        const auto is_of_host = [&](const Extension* each) {
            return !each->applies_in_guest && each->inspect.name != nullptr &&
                   layer.name == each->inspect.name;
        };
        if (layer.name == "label" || std::ranges::any_of(all_extensions(), is_of_host)) continue;
        const vm::GuestLayer reported{layer.name, layer.in_force,
                                      std::string_view(layer.detail).substr(0, longest)};
        sys::write_all(request.answers, reported.encode(), "an answer");
    }
}

// Nothing once the process has ended.
std::optional<std::string> read_process_file(std::string_view pid, const char* name) {
    try {
        return sys::read_file(FdRef::cwd(), fmt::format("/proc/{}/{}", pid, name));
    } catch (const SysError&) {
        return std::nullopt;
    }
}

// Word `index` of a line of /proc/PID/status, or "0".
std::string status_word(std::string_view status, std::string_view label, size_t index) {
    const auto words = text::words(text::value_after(status, label).value_or(""));
    return std::string(index < words.size() ? words[index] : "0");
}

// The table of `ps`, with the PIDs of the container's namespace.
std::string describe_own_processes() {
    std::vector<std::vector<std::string>> rows{{"UID", "PID", "PPID", "STATE", "CMD"}};
    // No row takes more than this besides its command.
    constexpr size_t other_cells = 48;
    size_t size = other_cells;
    for (const pid_t number : list_processes(the_container(Access::look))) {
        const std::string pid = std::to_string(number);
        const auto status = read_process_file(pid, "status");
        std::optional<std::string> command = read_process_file(pid, "cmdline");
        if (!status || !command) continue;
        std::ranges::replace(*command, '\0', ' ');
        const std::string parent =
            read_process_file(status_word(*status, "PPid:", 0), "status").value_or("");
        constexpr size_t longest = 200;
        std::string shown = text::printable(text::trim(command->substr(0, longest)));
        size += other_cells + shown.size();
        if (size > vm::max_guest_payload) {
            log::warn("the guest has more processes than fit into the list");
            break;
        }
        rows.push_back({status_word(*status, "Uid:", 1), status_word(*status, "NSpid:", 1),
                        status_word(parent, "NSpid:", 1), status_word(*status, "State:", 0),
                        std::move(shown)});
    }
    return text::table(rows);
}

std::string perform(const Request& request) {
    switch (request.operation) {
        case Operation::create:
            create_container(request);
            break;
        case Operation::prepare:
            prepare_start(request);
            break;
        case Operation::start:
            start_container();
            break;
        case Operation::exec:
            exec_process(request);
            break;
        case Operation::signal_all:
            kill(the_container(Access::look), parse_signal(request.payload), /*all=*/true);
            break;
        case Operation::update:
            update(the_container(Access::change),
                   bundle::decode_resources(request.payload, "update"), {});
            break;
        case Operation::inspect:
            report_layers(request);
            break;
        case Operation::list:
            return describe_own_processes();
    }
    return {};
}

}  // namespace

std::optional<int> run_if_in_guest(std::span<char* const> args) {
    if (args.empty()) return std::nullopt;
    // The kernel calls it as "modprobe -q -- NAME".
    if (args[0] == vm::guest_modprobe_path && args.size() > 1) {
        vm::guest::load_module(args.back());
        return 0;
    }
    if (args[0] != vm::guest_init_path || ::getpid() != 1) return std::nullopt;
    vm::guest::run_agent(perform);
    return 1;
}

}  // namespace stockade::oci
