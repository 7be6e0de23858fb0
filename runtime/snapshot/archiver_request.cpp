#include "runtime/snapshot/archiver_request.hpp"

#include <unistd.h>

#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

constexpr const char* companion = "stockade-snapshot";
constexpr int request_format = 1;

// Returns the snapshot's id.
std::string run_pull(const ArchiverRequest& request) {
    const sys::Outcome outcome =
        sys::run_program(sys::companion_path(companion), {companion, "pull", request.encode()});
    // The last line is the snapshot's id, or the error. Any before it are warnings.
    const auto lines = text::words(outcome.output, "\n");
    if (lines.empty())
        throw Error("{} ended with {}", companion, sys::describe_exit(outcome.wait_status));
    if (outcome.wait_status != 0)
        throw Error("{}", policy::after(lines.back(), "stockade: ").value_or(lines.back()));
    for (const std::string_view line : std::span(lines).first(lines.size() - 1)) {
        log::warn("{}", policy::after(line, "stockade: warning: ").value_or(line));
    }
    return std::string(lines.back());
}

}  // namespace

ArchiverRequest ArchiverRequest::decode(std::string_view text) {
    const json::Document document(text, "the request", json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, request_format);
    return {.store = {root.required("store").string(), root["namespace"].string(),
                      root["maxBytes"].optional<std::uint64_t>()},
            .name = root["name"].string(),
            .owners = Owners::read(root),
            .file = root["file"].string(),
            .since = root["since"].string(),
            .parent = root["parent"].string(),
            .reference = root["reference"].string(),
            .base = root["base"].string(),
            .access = registry::Access::read(root)};
}

std::string ArchiverRequest::encode() const {
    json::Writer out;
    out.object([&] {
        out.field("version", request_format).field("store", store.path);
        out.field("namespace", store.pod_namespace).field("maxBytes", store.max_bytes);
        out.field("name", name).field("file", file).field("since", since).field("parent", parent);
        out.field("reference", reference).field("base", base);
        owners.write(out);
        access.write(out);
    });
    return out.text();
}

void become_archiver(const char* command, const ArchiverRequest& request) {
    const std::string path = sys::companion_path(companion);
    ::execl(path.c_str(), path.c_str(), command, request.encode().c_str(), nullptr);
    throw SysError(errno, "execute '{}'", path);
}

Chain pull_to_cache(const Store& store, const std::string& reference, const Owners& owners,
                    const registry::Access& access) {
    const ArchiverRequest request{
        .store = store.options(), .owners = owners, .reference = reference, .access = access};
    // Between the companion's exit and our lock, gc or another pull may evict the snapshot.
    constexpr int attempts = 3;
    for (int attempt = 0; attempt < attempts; ++attempt) {
        const std::string id = run_pull(request);
        const Store::Lock lock(store);
        if (sys::status_at(store.folder(), "layers/" + id)) return store.chain(id);
    }
    throw Error("{}: evicted after each of {} pulls; snapshots.maxBytes may be too small",
                reference, attempts);
}

}  // namespace stockade::snapshot
