// A restored process has the protections that it had when it was saved, whatever the config that
// restores it says. So a checkpoint records them, and restore refuses a config that asks for more.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bundle/spec/spec.hpp"
#include "oci/extensions/extension.hpp"

namespace stockade::oci {

// stockade.json among the images. Each phrase reads well after "the config asks for".
struct Protections {
    // What the first release did not record.
    struct Details {
        std::vector<std::string> phrases;
        std::vector<gid_t> groups;
        std::vector<jail::ResourceLimit> limits;
    };

    // `of_extensions` are the phrases that the extensions require.
    static Protections of(const bundle::Spec& spec, std::vector<std::string> of_extensions);
    static Protections decode(std::string_view text, const std::string& source);
    std::string encode() const;

    std::vector<std::string> phrases;
    std::optional<Details> details;
};

// The first thing that `wanted` asks for and `saved` lacks. With `replaces_label`, CRIU gives the
// processes a new security label.
std::optional<std::string> first_lacking(const Protections& saved, const Protections& wanted,
                                         bool replaces_label);

// Those of every extension together. Throws if one of them refuses.
CheckpointTerms checkpoint_terms(const Container& container, const Policies& policies, CriuUse use);

void write_protections(const std::string& images, const Container& container,
                       const bundle::Spec& spec, const CheckpointTerms& terms);
void require_protections(const std::string& images, const bundle::Spec& spec,
                         const CheckpointTerms& terms, bool replaces_label);

}  // namespace stockade::oci
