#include "oci/lifecycle/checkpoint.hpp"

#include "oci/checkpoint/dump.hpp"
#include "oci/lifecycle/delete.hpp"

namespace stockade::oci {

void checkpoint(const Settings& settings, Container& container, criu::Options options, Fd status) {
    const bool ends = ends_container(options);
    dump(settings, container, std::move(options), {}, std::move(status));
    if (ends) destroy(container);
}

}  // namespace stockade::oci
