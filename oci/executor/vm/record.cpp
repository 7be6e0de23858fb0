#include "oci/executor/vm/record.hpp"

#include <sys/socket.h>

#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"

namespace stockade::oci::in_vm {
namespace {

constexpr const char* record_file = "vm.json";
constexpr int record_format = 1;

void write_process(json::Writer& out, std::string_view key, const sys::ProcessIdentity& process) {
    out.key(key).object([&] {
        out.field("pid", process.pid).field("startTime", process.start_time);
        out.field("bootId", process.boot_id);
    });
}

sys::ProcessIdentity read_process(const json::Node& node) {
    return {node["pid"].integer<pid_t>(0), node["startTime"].as<std::uint64_t>(),
            node["bootId"].string()};
}

}  // namespace

std::optional<VmRecord> VmRecord::find(const Container& container) {
    const Folder& folder = container.folder();
    const auto text = sys::read_file_if_exists(folder.fd(), record_file);
    if (!text) return std::nullopt;
    const json::Document document(*text, sys::join_path(folder.path(), record_file),
                                  json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, record_format);
    const bool is_kvm = root.required("accelerator").view() == name_of(vm::Accelerator::kvm);
    return VmRecord{.accelerator = is_kvm ? vm::Accelerator::kvm : vm::Accelerator::tcg,
                    .size = {root["cpus"].as<unsigned>(), root["memory"].as<std::uint64_t>()},
                    .memory_ceiling = root["memoryCeiling"].as<std::uint64_t>(),
                    .kernel = root["kernel"].string(),
                    .qemu = read_process(root["qemu"]),
                    .file_server = read_process(root["virtiofsd"]),
                    .netns_path = root["netnsPath"].string(),
                    .netns = root["netns"].as<ino_t>(),
                    .forwarding = root["forwarding"].string()};
}

VmRecord VmRecord::load(const Container& container) {
    if (auto record = find(container)) return std::move(*record);
    throw Error("{}: the record of the VM is lost",
                sys::join_path(container.folder().path(), record_file));
}

void VmRecord::save(const Container& container) const {
    json::Writer out;
    out.object([&] {
        out.field("version", record_format).field("accelerator", name_of(accelerator));
        out.field("cpus", size.cpus).field("memory", size.memory);
        out.field("memoryCeiling", memory_ceiling).field("kernel", kernel);
        write_process(out, "qemu", qemu);
        write_process(out, "virtiofsd", file_server);
        out.field("netnsPath", netns_path).field("netns", netns).field("forwarding", forwarding);
    });
    sys::replace_file(container.folder().fd(), record_file, out.line());
}

vm::Control connect(const Container& container) {
    const std::string path =
        sys::join_path(sys::descriptor_path(container.folder().fd()), control_socket);
    try {
        return vm::Control(sys::connect_unix(path, SOCK_SEQPACKET));
    } catch (const SysError& error) {
        if (error.number() != ECONNREFUSED && error.number() != ENOENT) throw;
        throw Error("container not running");
    }
}

}  // namespace stockade::oci::in_vm
