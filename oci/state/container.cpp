#include "oci/state/container.hpp"

#include "bundle/spec/decode.hpp"
#include "oci/state/freeze.hpp"
#include "oci/version.hpp"
#include "runtime/jail/report.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

// Escapes can make the state several times the size of the config that it came from.
constexpr size_t max_state_size = 4 * sys::max_file_size;

// Init keeps the FIFO open until it executes the program or ends. A successful start removes it.
enum class StartFifo { open, closed, removed };

StartFifo probe_start_fifo(const Folder& folder) {
    const Fd fifo(::openat(folder.fd().get(), file::start_fifo, O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    if (fifo) return StartFifo::open;
    if (errno == ENXIO) return StartFifo::closed;
    if (errno == ENOENT) return StartFifo::removed;
    throw SysError(errno, "open the start FIFO");
}

// Whether create was killed before it made init. The record is read again, since create may have
// finished meanwhile.
bool was_abandoned(const Folder& folder) {
    if (folder.is_busy()) return false;
    const auto record = Container::read_record(folder);
    return !record || record->init.pid == 0;
}

json::Document read_report(const Folder& folder) {
    return {sys::read_file(folder.fd(), file::report), sys::join_path(folder.path(), file::report),
            json::Encoding::any_bytes};
}

}  // namespace

std::string_view name_of(Status status) {
    constexpr const char* names[] = {"creating", "created", "running", "paused", "stopped"};
    return names[static_cast<size_t>(status)];
}

Container::Container(Folder folder, Record record)
    : folder_(std::move(folder)), record_(std::move(record)) {}

std::optional<Record> Container::read_record(const Folder& folder, const char* name) {
    const auto text = sys::read_file_if_exists(folder.fd(), name, max_state_size);
    if (!text) return std::nullopt;
    return decode_record(*text, sys::join_path(folder.path(), name));
}

Container Container::open(const std::string& root, const std::string& id, Access access) {
    auto folder = Folder::find(root, id);
    if (folder && access == Access::change) folder->lock();
    auto record = folder ? read_record(*folder) : std::nullopt;
    if (!record) throw Error("container does not exist: '{}'", id);
    return {std::move(*folder), std::move(*record)};
}

std::string Container::root() const {
    return sys::parent_of(folder_.path());
}

void Container::save() const {
    sys::replace_file(folder_.fd(), file::state, encode_record(record_));
}

cgroup::Cgroup& Container::cgroup() const {
    if (!cgroup_) cgroup_.emplace(record_.cgroup);
    return *cgroup_;
}

Status Container::status(const sys::Process& init) const {
    if (record_.init.pid == 0) return was_abandoned(folder_) ? Status::stopped : Status::creating;
    if (!init) return Status::stopped;
    // Without a cgroup, only the file "frozen" shows a freeze.
    if (record_.cgroup.directories.empty()) thaw_if_abandoned(*this);
    if (cgroup().frozen() && !thaw_if_abandoned(*this)) return Status::paused;
    const StartFifo fifo = probe_start_fifo(folder_);
    if (fifo == StartFifo::closed && init.is_ending_without_exec()) return Status::stopped;
    const bool is_creating = fifo == StartFifo::open && !sys::status_at(folder_.fd(), file::report);
    // Without the lock, the files may be missing because a concurrent delete removed them.
    if (init.await_exit(0)) return Status::stopped;
    if (fifo != StartFifo::open) return Status::running;
    return is_creating ? Status::creating : Status::created;
}

bundle::Spec Container::spec() const {
    return bundle::decode_spec(sys::read_file(folder_.fd(), file::config),
                               sys::join_path(folder_.path(), file::config));
}

bool Container::has_run() const {
    // A start that is killed while the program begins leaves the FIFO behind.
    if (sys::status_at(folder_.fd(), file::started)) return true;
    return sys::status_at(folder_.fd(), file::report) &&
           !sys::status_at(folder_.fd(), file::start_fifo);
}

jail::Report Container::report() const {
    return jail::Report::read(read_report(folder_).root());
}

std::optional<std::vector<std::string>> Container::external_mounts() const {
    const json::Document document = read_report(folder_);
    const json::Node mounts = document.root()["externalMounts"];
    return mounts ? std::optional(mounts.strings()) : std::nullopt;
}

void Container::save_report(const jail::Report& report,
                            const std::vector<std::string>& external_mounts) const {
    json::Writer out;
    out.object([&] {
        out.field("version", state_format);
        report.write(out);
        out.key("externalMounts").list(external_mounts);
    });
    sys::replace_file(folder_.fd(), file::report, out.line());
}

void Container::write_state(json::Writer& out, Status status, pid_t pid) const {
    out.field("ociVersion", spec_version).field("id", record_.id);
    out.field("pid", status == Status::stopped ? 0 : pid);
    out.field("status", name_of(status)).field("bundle", record_.bundle);
    if (record_.annotations.empty()) return;
    out.key("annotations").object([&] {
        for (const auto& [key, value] : record_.annotations) out.field(key, value);
    });
}

}  // namespace stockade::oci
