#include "runtime/registry/client/manifest.hpp"

#include <sys/utsname.h>

#include "runtime/registry/reference.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/json_copy.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

constexpr const char* layer_annotation = "io.stockade.snapshot.layer";
constexpr const char* layer_format = "1";

// As Go names it, which is how images do.
std::string architecture() {
    utsname system{};
    sys::check(::uname(&system), "ask for the machine's type");
    const std::string_view machine = system.machine;
    return machine == "x86_64" ? "amd64" : machine == "aarch64" ? "arm64" : std::string(machine);
}

std::string read_digest(const json::Node& object) {
    const json::Node digest = object.required("digest");
    if (!is_digest(digest.view())) digest.reject("not a SHA-256 digest");
    return digest.string();
}

}  // namespace

Descriptor Descriptor::read(const json::Node& object) {
    const json::Node format = object["annotations"][layer_annotation];
    if (format && format.view() != layer_format)
        format.reject("this format is from a later release");
    Descriptor descriptor{object.required("mediaType").string(), read_digest(object),
                          object.required("size").as<std::uint64_t>(), static_cast<bool>(format)};
    // We write OCI manifests, in which engines refuse Docker's name for the same format.
    if (descriptor.media_type == "application/vnd.docker.image.rootfs.diff.tar.gzip") {
        descriptor.media_type = media_type::gzip_layer;
    }
    return descriptor;
}

void Descriptor::write(json::Writer& out) const {
    out.field("mediaType", media_type).field("digest", digest).field("size", size);
    if (is_snapshot_layer)
        out.key("annotations").object([&] { out.field(layer_annotation, layer_format); });
}

Manifest Manifest::read(std::string_view text) {
    const json::Document document(text, "the manifest");
    const json::Node root = document.root();
    root.required("schemaVersion").integer(2, 2);
    return {Descriptor::read(root.required("config")), root["layers"].list(Descriptor::read)};
}

std::string Manifest::text() const {
    json::Writer out;
    out.object([&] {
        out.field("schemaVersion", 2).field("mediaType", media_type::manifest);
        out.key("config").object([&] { config.write(out); });
        out.key("layers").array([&] {
            for (const Descriptor& layer : layers) out.object([&] { layer.write(out); });
        });
    });
    return out.text();
}

std::optional<std::string> choose_from_index(std::string_view text) {
    const json::Document document(text, "the manifest");
    const json::Node manifests = document.root()["manifests"];
    if (!manifests) return std::nullopt;
    for (const json::Node& each : manifests.elements()) {
        const json::Node platform = each["platform"];
        if (!platform || (platform["os"].view() == "linux" &&
                          platform["architecture"].view() == architecture())) {
            return read_digest(each);
        }
    }
    throw Error("the image has no variant for linux/{}", architecture());
}

std::vector<std::string> read_diff_ids(std::string_view config, size_t count) {
    const json::Document document(config, "the image's config");
    const json::Node list = document.root().required("rootfs").required("diff_ids");
    if (list.elements().size() != count) list.reject("does not match the manifest's layers");
    return list.strings();
}

std::string extend_config(std::string_view base, const std::vector<AddedLayer>& layers) {
    const std::string bare =
        fmt::format(R"({{"architecture":"{}","os":"linux","config":{{}}}})", architecture());
    const json::Document document(base.empty() ? bare : base, "the image's config");
    const json::Node root = document.root();
    json::Writer out;
    out.object([&] {
        for (const json::Node& member : root.members()) {
            const std::string key = member.key();
            if (key != "created" && key != "rootfs" && key != "history")
                json::copy(member, out.key(key));
        }
        out.field("created", layers.back().created);
        std::vector<std::string> diff_ids = root["rootfs"]["diff_ids"].strings();
        // Engines refuse a history that covers only some of the layers.
        const bool has_history = diff_ids.empty() || !root["history"].elements().empty();
        for (const AddedLayer& layer : layers) diff_ids.push_back(layer.diff_id);
        out.key("rootfs").object(
            [&] { out.field("type", "layers").key("diff_ids").list(diff_ids); });
        if (!has_history) return;
        out.key("history").array([&] {
            for (const json::Node& step : root["history"].elements()) json::copy(step, out);
            for (const AddedLayer& layer : layers) {
                out.object([&] {
                    out.field("created", layer.created)
                        .field("created_by", "stockade snapshot save");
                });
            }
        });
    });
    return out.text();
}

}  // namespace stockade::registry
