#include "runtime/criu/criu.hpp"

#include <sched.h>

#include <csignal>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/socket.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::criu {
namespace {

using protozero::pbf_writer;
using Operation = Options::Operation;

// Field numbers of the messages in CRIU's rpc.proto.
namespace request {
enum : std::uint32_t { type = 1, options = 2, notify_success = 3 };
}
namespace response {
enum : std::uint32_t { type = 1, success = 2, notify = 5 };
}
namespace option {
enum : std::uint32_t {
    images_dir_fd = 1,
    pid = 2,
    evasive_devices = 6,
    log_level = 9,
    log_file = 10,
    page_server = 11,
    notify_scripts = 12,
    root = 13,
    parent_img = 14,
    track_mem = 15,
    work_dir_fd = 17,
    ext_mnt = 23,
    cg_root = 25,
    rst_sibling = 26,
    inherit_fd = 27,
    manage_cgroups_mode = 34,
    external = 37,
    empty_ns = 38,
    join_ns = 39,
    freeze_cgroup = 44,
    orphan_pts_master = 50,
    config_file = 51,
    lsm_profile = 53,
    lsm_mount_context = 63,
};
}
constexpr int notify_type = 6;

const char* log_name(const Options& options) {
    return options.operation == Operation::restore ? "restore.log" : "dump.log";
}

void add_text(pbf_writer& out, std::uint32_t field, const std::string& value) {
    if (!value.empty()) out.add_string(field, value);
}

void add_pairs(pbf_writer& out, std::uint32_t field, const Options::Pairs& pairs) {
    for (const auto& [first, second] : pairs) {
        pbf_writer pair(out, field);
        pair.add_string(1, first);
        pair.add_string(2, second);
    }
}

void add_numbered(pbf_writer& out, std::uint32_t field, const std::string& name, int number) {
    pbf_writer pair(out, field);
    pair.add_string(1, name);
    pair.add_int32(2, number);
}

void add_options(pbf_writer& out, const Options& options) {
    for (const auto each : options.switches) out.add_bool(static_cast<std::uint32_t>(each), true);
    if (options.operation == Operation::restore) {
        // The restored process becomes our child, and so in the end the engine's.
        out.add_bool(option::rst_sibling, true);
        out.add_bool(option::evasive_devices, true);
    } else {
        out.add_int32(option::pid, options.pid);
    }
    out.add_int32(option::log_level, log::debugging() ? 4 : 2);
    out.add_string(option::log_file, log_name(options));
    out.add_bool(option::notify_scripts, true);
    out.add_bool(option::orphan_pts_master, true);
    // Interfaces, addresses and packet filters are the engine's and ours to set up again.
    out.add_uint32(option::empty_ns, CLONE_NEWNET);
    out.add_enum(option::manage_cgroups_mode, static_cast<int>(options.cgroup_mode));
    out.add_string(option::config_file, "/etc/criu/stockade.conf");
    add_text(out, option::root, options.root);
    add_text(out, option::freeze_cgroup, options.freezer);
    add_text(out, option::lsm_profile, options.lsm_profile);
    add_text(out, option::lsm_mount_context, options.lsm_mount_context);
    add_text(out, option::parent_img, options.parent);
    if (!options.parent.empty()) out.add_bool(option::track_mem, true);
    if (!options.page_server.empty()) {
        add_numbered(out, option::page_server, options.page_server, options.page_server_port);
    }
    for (const std::string& each : options.externals) out.add_string(option::external, each);
    for (const auto& [key, fd] : options.inherited) add_numbered(out, option::inherit_fd, key, fd);
    add_pairs(out, option::ext_mnt, options.external_mounts);
    add_pairs(out, option::join_ns, options.joined_namespaces);
    add_pairs(out, option::cg_root, options.cgroup_roots);
}

// CRIU opens the two folders through our /proc/PID/fd.
std::string encode_request(const Options& options, FdRef images, FdRef work) {
    std::string bytes;
    pbf_writer out(bytes);
    out.add_enum(request::type, static_cast<int>(options.operation));
    {
        pbf_writer nested(out, request::options);
        nested.add_int32(option::images_dir_fd, images.get());
        nested.add_int32(option::work_dir_fd, work.get());
        add_options(nested, options);
    }
    return bytes;
}

std::string encode_go_on() {
    std::string bytes;
    pbf_writer out(bytes);
    out.add_enum(request::type, notify_type);
    out.add_bool(request::notify_success, true);
    return bytes;
}

struct Response {
    bool success = false;
    bool is_notice = false;
    Notice notice;
};

void read_notice(protozero::pbf_reader in, Notice& notice) {
    while (in.next()) {
        if (in.tag() == 1) {
            notice.stage = in.get_string();
        } else if (in.tag() == 2) {
            notice.pid = in.get_int32();
        } else {
            in.skip();
        }
    }
}

// A closed socket gives a failure.
Response receive(FdRef socket) {
    std::vector<char> buffer(size_t{64} << 10);
    sys::Received received = sys::receive_message(socket, buffer);
    Response result;
    result.notice.attached = std::move(received.attached);
    for (protozero::pbf_reader in(buffer.data(), received.size); in.next();) {
        if (in.tag() == response::type) {
            result.is_notice = in.get_enum() == notify_type;
        } else if (in.tag() == response::success) {
            result.success = in.get_bool();
        } else if (in.tag() == response::notify) {
            read_notice(in.get_message(), result.notice);
        } else {
            in.skip();
        }
    }
    return result;
}

// The first errors in a log, which name the cause; the later ones are its effects.
std::string first_errors(FdRef dir, const std::string& name) {
    constexpr size_t most = 2;
    const std::string content = sys::read_file_if_exists(dir, name, SIZE_MAX).value_or("");
    std::vector<std::string_view> errors;
    for (const std::string_view line : text::words(content, "\n")) {
        const size_t start = line.find("Error (");
        const size_t end = line.find("): ", start);
        if (end != line.npos && errors.size() < most) errors.push_back(line.substr(end + 3));
    }
    return errors.empty() ? "it logged no cause" : text::join(errors, "; ");
}

}  // namespace

std::string find_program(const std::string& chosen) {
    if (chosen.find('/') != std::string::npos) return chosen;
    const std::string name = chosen.empty() ? "criu" : chosen;
    auto found = sys::find_program(name);
    if (!found) {
        throw Error("saving and restoring memory needs CRIU, and '{}' is not on PATH", name);
    }
    return std::move(*found);
}

Session::Session(const Launch& launch) {
    sys::SocketPair link = sys::make_socket_pair();
    std::vector<FdRef> descriptors = launch.descriptors;
    descriptors.resize(std::max<size_t>(descriptors.size(), 3));
    descriptors.emplace_back(link.second);
    process_ = sys::spawn({
        .path = launch.program,
        .args = {"criu", "swrk", std::to_string(descriptors.size() - 1)},
        .descriptors = descriptors,
        .dies_with_us = false,
        .cgroup = launch.cgroup,
        .prepare =
            [](const void* context) {
                const auto& prepare = static_cast<const Launch*>(context)->prepare;
                if (prepare) prepare();
            },
        .prepare_context = &launch,
    });
    socket_ = std::move(link.first);
}

// Killing CRIU during a dump would damage the processes. When its socket closes, it
// undoes its work and ends.
Session::~Session() {
    socket_.reset();
    log::attempt([this] { process_.reap(); });
}

void Session::run(const Options& options, const std::function<void(Notice&)>& on_notice) {
    const std::string& work_path = options.work.empty() ? options.images : options.work;
    sys::make_directories(work_path, 0700);
    const Fd images = sys::open_directory(FdRef::cwd(), options.images);
    // CRIU mounts things there, which works only through its own mount namespace.
    const Fd its_root = sys::open_at(FdRef::cwd(), fmt::format("/proc/{}/root", pid()), O_PATH);
    const Fd work = sys::open_in_root(its_root, sys::real_path(work_path), O_RDONLY | O_DIRECTORY);
    sys::remove_file(work, log_name(options));
    sys::send_message(socket_, encode_request(options, images, work));
    for (;;) {
        Response answer = receive(socket_);
        if (!answer.success) {
            throw Error("criu failed: {} (see {})", first_errors(work, log_name(options)),
                        sys::join_path(work_path, log_name(options)));
        }
        if (!answer.is_notice) return;
        log::debug("criu: {}", answer.notice.stage);
        on_notice(answer.notice);
        sys::send_message(socket_, encode_go_on());
    }
}

}  // namespace stockade::criu
