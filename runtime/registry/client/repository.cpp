#include "runtime/registry/client/repository.hpp"

#include <algorithm>

#include "runtime/registry/client/sha256.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::registry {
namespace {

constexpr long created = 201;
constexpr long partial_content = 206;
constexpr long not_found = 404;

constexpr const char* accept_manifests =
    "Accept: application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json";
constexpr const char* binary_content = "Content-Type: application/octet-stream";

std::vector<std::string> scopes_for(const Reference& reference, Repository::Use use,
                                    const std::string& mount_source) {
    std::vector<std::string> scopes{
        fmt::format("repository:{}:{}", reference.repository,
                    use == Repository::Use::push ? "pull,push" : "pull")};
    if (!mount_source.empty()) scopes.push_back(fmt::format("repository:{}:pull", mount_source));
    return scopes;
}

Response require_success(Response response) {
    if (!response.is_success()) throw Error("{}", describe(response));
    return response;
}

void require_digest(const std::string& expected, const std::string& actual) {
    if (actual != expected)
        throw Error("the registry's copy of {} is damaged: its digest is {}", expected, actual);
}

// The URL for an upload's next request.
std::string next_location(const Response& response) {
    const std::string location = response.header("location");
    if (location.empty()) throw Error("{}, with no Location for the upload", describe(response));
    return Url::resolve(response.url, location).text;
}

}  // namespace

Repository::Repository(const Reference& reference, const Access& access, Use use,
                       const std::string& mount_source)
    : reference_(reference),
      mount_source_(mount_source),
      session_(reference, access, scopes_for(reference, use, mount_source)) {}

Response Repository::send_with_retries(const Request& request) {
    Response response;
    with_retries([&] { response = session_.send(request); });
    return response;
}

std::string Repository::get_manifest_text(const std::string& tag_or_digest) {
    Response response = require_success(
        send_with_retries({.url = "manifests/" + tag_or_digest, .headers = {accept_manifests}}));
    const std::string expected =
        is_digest(tag_or_digest) ? tag_or_digest : response.header("docker-content-digest");
    if (is_digest(expected)) require_digest(expected, Sha256().add(response.body).digest());
    return std::move(response.body);
}

Manifest Repository::get_manifest() {
    const std::string text =
        get_manifest_text(reference_.digest.empty() ? reference_.tag : reference_.digest);
    manifest_digest_ = Sha256().add(text).digest();
    const auto chosen = choose_from_index(text);
    return Manifest::read(chosen ? get_manifest_text(*chosen) : text);
}

std::string Repository::put_manifest(const Manifest& manifest) {
    const std::string text = manifest.text();
    require_success(
        send_with_retries({.method = "PUT",
                           .url = "manifests/" + reference_.tag,
                           .headers = {fmt::format("Content-Type: {}", media_type::manifest)},
                           .body = text}));
    return Sha256().add(text).digest();
}

bool Repository::has_blob(const std::string& digest) {
    Response response = send_with_retries({.method = "HEAD", .url = "blobs/" + digest});
    if (response.status == not_found) return false;
    require_success(std::move(response));
    return true;
}

bool Repository::mount_blob(const std::string& digest) {
    if (mount_source_.empty()) return false;
    const std::string url = fmt::format("blobs/uploads/?{}&{}", parameter("mount", digest),
                                        parameter("from", mount_source_));
    return send_with_retries({.method = "POST", .url = url}).status == created;
}

void Repository::download(const Descriptor& blob,
                          const std::function<void(std::string_view)>& sink) {
    Sha256 hash;
    std::uint64_t received = 0;
    const auto attempt = [&] {
        Request request{.url = "blobs/" + blob.digest};
        if (received > 0) request.headers.push_back(fmt::format("Range: bytes={}-", received));
        // A server that ignores the range sends these again.
        std::uint64_t repeated = received;
        request.sink = [&](long status, std::string_view bytes) {
            const size_t skipped =
                status == partial_content ? 0 : std::min(repeated, std::uint64_t{bytes.size()});
            repeated -= skipped;
            bytes.remove_prefix(skipped);
            if (bytes.size() > blob.size - received)
                throw Error("{} is longer than the manifest says", blob.digest);
            received += bytes.size();
            hash.add(bytes);
            sink(bytes);
        };
        require_success(session_.send(request));
        if (received < blob.size)
            throw Transient("{} is shorter than the manifest says", blob.digest);
    };
    while (received < blob.size) {
        with_retries([&] {
            const std::uint64_t before = received;
            try {
                attempt();
            } catch (const Transient&) {
                // After real progress the count of attempts restarts, so a large blob can arrive
                // through many lost connections.
                constexpr std::uint64_t real_progress = 1 << 20;
                if (received - before < real_progress && received < blob.size) throw;
            }
        });
    }
    require_digest(blob.digest, hash.digest());
}

std::string Repository::download_text(const Descriptor& blob) {
    if (blob.size > sys::max_file_size)
        throw Error("{} is larger than {} MiB", blob.digest, sys::max_file_size >> 20);
    std::string text;
    download(blob, [&](std::string_view bytes) { text += bytes; });
    return text;
}

Descriptor Repository::upload(const std::function<Source()>& open) {
    Descriptor blob;
    with_retries([&] {
        const Response begun =
            require_success(session_.send({.method = "POST", .url = "blobs/uploads/"}));
        const Source source = open();
        Sha256 hash;
        blob.size = 0;
        const auto measured = [&](std::span<char> buffer) {
            const size_t size = source(buffer);
            hash.add({buffer.data(), size});
            blob.size += size;
            return size;
        };
        std::string url = next_location(require_success(session_.send({.method = "PATCH",
                                                                       .url = next_location(begun),
                                                                       .headers = {binary_content},
                                                                       .source = measured})));
        blob.digest = hash.digest();
        url += (url.find('?') == std::string::npos ? "?" : "&") + parameter("digest", blob.digest);
        require_success(session_.send({.method = "PUT", .url = url, .headers = {binary_content}}));
    });
    return blob;
}

}  // namespace stockade::registry
