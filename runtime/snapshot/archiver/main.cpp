// stockade-snapshot: `stockade snapshot export` and `import`, which need the shared libarchive.
// The runtime executes it with the command's name and a JSON request.

#include <cstdio>

#include "runtime/snapshot/archiver/layers.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/path.hpp"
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

void serve(std::string_view command, std::string_view request_text) {
    const json::Document document(request_text, "the request", json::Encoding::any_bytes);
    const json::Node request = document.root();
    json::read_version(request, store_format);
    const Store store({request.required("store").string(), request["namespace"].string(),
                       request["maxBytes"].optional<std::uint64_t>()});
    const std::string name = request["name"].string();
    const std::string file = request["file"].string();
    if (command == "export") {
        export_to_file(store, name, request["since"].string(), file);
    } else {
        import_from_file(store,
                         {.parent = request["parent"].string(),
                          .owners = Owners::read(request),
                          .name = name,
                          .shows_progress = true},
                         file);
    }
}

}  // namespace
}  // namespace stockade::snapshot

int main(int argc, char** argv) {
    using namespace stockade;
    try {
        const std::string_view command = argc == 3 ? argv[1] : "";
        if (command != "export" && command != "import") {
            throw Error("this program serves 'stockade snapshot export' and 'import'");
        }
        snapshot::serve(command, argv[2]);
        return 0;
    } catch (const std::exception& error) {
        log::write(log::Level::error, error.what());
        return 1;
    }
}
