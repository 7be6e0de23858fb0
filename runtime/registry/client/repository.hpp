// The manifests and blobs of one repository, through the OCI distribution API. All that arrives is
// checked against its digest.
#pragma once

#include "runtime/registry/client/manifest.hpp"
#include "runtime/registry/client/session.hpp"

namespace stockade::registry {

class Repository {
public:
    enum class Use { pull, push };

    // `mount_source` is another repository of the registry, from which a push may take blobs.
    Repository(const Reference& reference, const Access& access, Use use,
               const std::string& mount_source = {});

    // Of the reference that it was opened with. For an index, the manifest for this machine.
    Manifest get_manifest();
    // Stores it under the reference's tag, and returns its digest.
    std::string put_manifest(const Manifest& manifest);
    // After get_manifest(): the digest that the reference stood for.
    const std::string& manifest_digest() const { return manifest_digest_; }

    bool has_blob(const std::string& digest);
    // Has the registry take a blob from the mount source. Returns whether it did.
    bool mount_blob(const std::string& digest);

    // Resumes after a lost connection. `sink` gets each byte once, and then the digest is checked.
    void download(const Descriptor& blob, const std::function<void(std::string_view)>& sink);
    std::string download_text(const Descriptor& blob);

    // `open` gives the content from its start, for each attempt. Its Source throws if it cannot
    // give all of it. The result has the digest and the size.
    Descriptor upload(const std::function<Source()>& open);

private:
    Response send_with_retries(const Request& request);
    std::string get_manifest_text(const std::string& tag_or_digest);

    Reference reference_;
    std::string mount_source_;
    Session session_;
    std::string manifest_digest_;
};

}  // namespace stockade::registry
