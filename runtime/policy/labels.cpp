#include "runtime/policy/labels.hpp"

#include <algorithm>

#include "runtime/sys/text.hpp"

namespace stockade::policy {

Labels Labels::from(std::span<const std::pair<std::string, std::string>> annotations) {
    const auto first_of = [&](std::initializer_list<std::string_view> keys) {
        constexpr size_t longest = 256;
        for (const std::string_view key : keys) {
            const auto found =
                std::ranges::find(annotations, key, &std::pair<std::string, std::string>::first);
            if (found != annotations.end())
                return text::printable(found->second.substr(0, longest));
        }
        return std::string();
    };
    // The keys of containerd, then of CRI-O, then of other tools.
    return {.name = first_of({"io.kubernetes.cri.container-name", "io.kubernetes.container.name",
                              "nerdctl/name"}),
            .pod = first_of({"io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"}),
            .pod_namespace =
                first_of({"io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"}),
            .image = first_of({"io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName",
                               "org.opencontainers.image.ref.name"})};
}

}  // namespace stockade::policy
