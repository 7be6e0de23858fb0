// stockade-snapshot: the snapshot commands that need the shared libarchive and libcurl.
// The runtime executes it with the command's name and a JSON request.

#include <csignal>
#include <cstdio>

#include "runtime/snapshot/archiver/layers.hpp"
#include "runtime/snapshot/archiver/transfer.hpp"
#include "runtime/snapshot/archiver_request.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::snapshot {
namespace {

Compression compression_for(std::string_view file) {
    if (file.ends_with(".gz") || file.ends_with(".tgz")) return Compression::gzip;
    if (file.ends_with(".zst") || file.ends_with(".zstd") || file.ends_with(".tzst")) {
        return Compression::zstd;
    }
    for (const std::string_view other : {".xz", ".bz2", ".lz4", ".zip"}) {
        if (file.ends_with(other)) throw Error("'{}': use .tar, .tar.gz or .tar.zst", file);
    }
    return Compression::none;
}

FdRef standard_stream(int number) {
    if (::isatty(number) == 1) throw Error("'-' is a terminal here; use a pipe or a file");
    return FdRef(number);
}

void export_to_file(const Store& store, const std::string& name, const std::string& since,
                    const std::string& file) {
    const Compression compression = compression_for(file);
    const Chain chain = store.chain(name);
    const Chain older = since.empty() ? Chain() : store.chain(since);
    const auto write_to = [&](FdRef output) {
        export_snapshot(store, chain.layers, older.layers,
                        {.file = output, .compression = compression, .shows_progress = true});
    };
    if (file == "-") {
        write_to(standard_stream(STDOUT_FILENO));
        return;
    }
    if (const auto existing = sys::status_at(FdRef::cwd(), file);
        existing && !S_ISREG(existing->st_mode)) {
        write_to(sys::open_at(FdRef::cwd(), file, O_WRONLY | O_TRUNC));
        return;
    }
    // Other programs may accept a truncated archive, so it gets its name only when it is complete.
    const std::string draft = sys::join_path(sys::parent_of(file), ".draft-" + sys::random_hex(8));
    const Fd output(sys::check(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                               "create '{}'", file));
    const Undo discard([&] { sys::remove_file(FdRef::cwd(), draft); });
    write_to(output);
    sys::check(::fsync(output.get()), "flush '{}'", file);
    sys::check(::rename(draft.c_str(), file.c_str()), "create '{}'", file);
}

void import_from_file(const Store& store, const LayerImport& request, const std::string& file) {
    const Fd opened = file == "-" ? Fd() : sys::open_at(FdRef::cwd(), file, O_RDONLY);
    const FdRef input = opened ? opened : standard_stream(STDIN_FILENO);
    const Chain chain = in_context(opened ? file : "standard input",
                                   [&] { return import_layer(store, input, request); });
    sys::print(chain.layers[0].id + "\n");
}

registry::Reference parse_reference(const std::string& text) {
    return in_context(fmt::format("'{}'", text::printable(text)),
                      [&] { return registry::Reference::parse(text); });
}

void push_to_registry(const Store& store, const ArchiverRequest& request) {
    const registry::Reference target = parse_reference(request.reference);
    const auto base =
        request.base.empty() ? std::nullopt : std::optional(parse_reference(request.base));
    const std::string digest = in_context(
        target.text(), [&] { return push(store, request.name, target, base, request.access); });
    sys::print(fmt::format("{}@{}\n", target.name(), digest));
}

void pull_from_registry(const Store& store, const ArchiverRequest& request) {
    const registry::Reference source = parse_reference(request.reference);
    if (!request.name.empty()) store.require_free(request.name);
    const Chain chain = in_context(
        source.text(), [&] { return pull(store, source, request.owners, request.access); });
    if (!request.name.empty()) store.add_name(request.name, chain.layers[0].id);
    sys::print(chain.layers[0].id + "\n");
}

void serve(std::string_view command, const ArchiverRequest& request) {
    const Store store(request.store);
    if (command == "export")
        return export_to_file(store, request.name, request.since, request.file);
    if (command == "import") {
        return import_from_file(store,
                                {.parent = request.parent,
                                 .owners = request.owners,
                                 .name = request.name,
                                 .shows_progress = true},
                                request.file);
    }
    // A child that has stopped reading is reported by its own error.
    ::signal(SIGPIPE, SIG_IGN);
    if (command == "push") return push_to_registry(store, request);
    if (command == "pull") return pull_from_registry(store, request);
    throw Error("unknown command '{}'", text::printable(command));
}

}  // namespace
}  // namespace stockade::snapshot

int main(int argc, char** argv) {
    using namespace stockade;
    try {
        if (argc != 3)
            throw Error("this program serves 'stockade snapshot', and is not run by hand");
        snapshot::serve(argv[1], snapshot::ArchiverRequest::decode(argv[2]));
        return 0;
    } catch (const std::exception& error) {
        log::write(log::Level::error, error.what());
        return 1;
    }
}
