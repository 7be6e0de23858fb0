#include "runtime/landlock/learn/journal.hpp"

#include <algorithm>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::landlock {
namespace {

// Version 2 added the kinds move, move-directory, device, mount and gap.
constexpr int format_version = 2;
constexpr std::string_view kind_names[] = {
    "read",     "write",    "execute",        "list",     "change",  "create",
    "contents", "move",     "move-directory", "device",   "connect", "bind",
    "udp",      "udp-bind", "mount",          "overflow", "gap"};

Use decode_use(std::string_view line, const std::string& source) {
    const json::Document document(line, source, json::Encoding::any_bytes);
    const json::Node node = document.root();
    const auto* name = std::ranges::find(kind_names, node.required("use").view());
    if (name == std::end(kind_names)) node["use"].reject("unknown kind of use");
    Use use{.kind = static_cast<Use::Kind>(name - std::begin(kind_names)),
            .port = node["port"].as<std::uint16_t>(),
            .files = node["files"].as<unsigned>(),
            .directories = node["directories"].as<unsigned>()};
    if (use.kind <= Use::Kind::device) use.path = sys::clean_path(node.required("path").view());
    if (use.kind == Use::Kind::move || use.kind == Use::Kind::move_directory) {
        use.to = sys::clean_path(node.required("to").view());
    }
    return use;
}

std::string find_journal(const std::string& log_dir, const std::string& id) {
    const std::string folder = sys::parent_of(journal_path(log_dir, "id"));
    std::vector<std::string> found;
    if (const Fd dir = sys::open_if_exists(FdRef::cwd(), folder, O_RDONLY | O_DIRECTORY)) {
        for (std::string& name : sys::list_directory(dir)) {
            if (name == id) return journal_path(log_dir, id);
            if (!id.empty() && name.starts_with(id)) found.push_back(std::move(name));
        }
    }
    const std::string shown = text::printable(id);
    if (found.empty()) {
        throw Error(
            "nothing was learned from a container '{}' (looked in {}); run it with the annotation "
            "io.stockade.landlock=mode=learn",
            shown, folder);
    }
    if (found.size() > 1) throw Error("'{}' starts the ids of {} containers", shown, found.size());
    return journal_path(log_dir, found[0]);
}

}  // namespace

std::string journal_path(const std::string& log_dir, const std::string& id) {
    return fmt::format("{}/landlock/{}", log_dir, id);
}

std::string journal_header(int kernel_abi) {
    json::Writer out;
    out.object([&] { out.field("version", format_version).field("abi", kernel_abi); });
    return out.line();
}

void begin_journal(const std::string& path, int kernel_abi) {
    sys::make_directories(sys::parent_of(path), 0700);
    sys::remove_file(FdRef::cwd(), path);
    sys::create_file(FdRef::cwd(), path, journal_header(kernel_abi));
}

Fd open_journal_to_append(const std::string& path) {
    return sys::open_at(FdRef::cwd(), path, O_WRONLY | O_APPEND | O_NOFOLLOW);
}

std::string journal_line(const Use& use) {
    json::Writer out;
    out.object([&] {
        out.field("use", kind_names[static_cast<size_t>(use.kind)]);
        if (!use.path.empty()) out.field("path", use.path);
        if (!use.to.empty()) out.field("to", use.to);
        if (use.port != 0) out.field("port", use.port);
        if (use.files != 0) out.field("files", use.files);
        if (use.directories != 0) out.field("directories", use.directories);
    });
    return out.line();
}

Journal read_journal(const std::string& log_dir, const std::string& id) {
    constexpr size_t largest_journal = size_t{1} << 30;
    const std::string path = find_journal(log_dir, id);
    return decode_journal(sys::read_file(FdRef::cwd(), path, largest_journal), path);
}

Journal decode_journal(std::string_view content, const std::string& source) {
    std::vector<std::string_view> lines = text::split(content, '\n');
    // The last piece is empty, unless a line is being written or the disk filled up.
    const bool cut_short = !lines.back().empty();
    lines.pop_back();
    if (lines.empty()) throw Error("{}: the journal is empty", source);

    const json::Document header(lines[0], source);
    json::read_version(header.root(), format_version);
    Journal journal{.kernel_abi = header.root().required("abi").as<int>()};
    for (size_t i = 1; i < lines.size(); ++i) {
        journal.uses.push_back(decode_use(lines[i], fmt::format("{}:{}", source, i + 1)));
    }
    if (cut_short) journal.uses.push_back({.kind = Use::Kind::overflow});
    return journal;
}

}  // namespace stockade::landlock
