#include "oci/cli/shared_flags.hpp"

namespace stockade::cli {

bool wants_json(const Arguments& arguments) {
    return arguments.choice("format", {"table", "json"}) == "json";
}

oci::Handover read_handover(const Arguments& arguments) {
    constexpr int max_descriptors = 1 << 20;
    return {.pid_file = arguments.value("pid-file").value_or(""),
            .console_socket = arguments.value("console-socket").value_or(""),
            .pidfd_socket = arguments.value("pidfd-socket").value_or(""),
            .preserved_descriptors =
                arguments.integer<int>("preserve-fds", 0, max_descriptors).value_or(0),
            .detach = arguments.is_on("detach")};
}

oci::CreateRequest read_create_request(const Arguments& arguments) {
    const std::string bundle = arguments.value("bundle").value_or("");
    return {.id = arguments.operands()[0],
            .bundle = bundle.empty() ? "." : bundle,
            .config = arguments.value("config").value_or(""),
            .no_pivot = arguments.is_on("no-pivot"),
            .no_new_keyring = arguments.is_on("no-new-keyring"),
            .handover = read_handover(arguments)};
}

}  // namespace stockade::cli
