#include "oci/extensions/egress/early_proxy.hpp"

#include <algorithm>

#include "oci/extensions/egress/records.hpp"
#include "runtime/egress/limits.hpp"
#include "runtime/sys/digest.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/undo.hpp"

namespace stockade::oci {
namespace {

bool limits_memory(const cgroup::Resources& resources) {
    return resources.memory.limit > 0 ||
           std::ranges::any_of(resources.unified, [](const auto& setting) {
               return setting.first == "memory.max" && setting.second != "max";
           });
}

// cAdvisor takes any cgroup with 64 letters and digits in its name for the container of that ID, so
// a long name is shortened. The name follows the last '/', or under systemd the last ':'.
std::string proxy_cgroup_name(const std::string& path) {
    constexpr size_t id_size = 64;
    constexpr size_t kept = 40;
    const size_t start = path.find_last_of("/:") + 1;
    if (path.size() - start < id_size) return path + "-egress";
    return fmt::format("{}-{}-egress", path.substr(0, start + kept), text::short_digest(path));
}

// It lies beside the container's, so that it is counted with the pod but outlives any one
// container.
cgroup::Request proxy_cgroup(const cgroup::Request& container) {
    const std::string path = container.path.substr(0, container.path.find_last_not_of('/') + 1);
    cgroup::Request request{.driver = container.driver,
                            .id = proxy_cgroup_name(container.id),
                            .path = path.empty() ? "" : proxy_cgroup_name(path),
                            .rootless = container.rootless};
    // The proxy must be no way round a limit. Without one, the controller may not be ours to use.
    if (limits_memory(container.resources)) {
        request.resources.memory.limit = egress::limits::memory_bytes;
    }
    return request;
}

}  // namespace

EarlyProxy::EarlyProxy(const Container& container, const cgroup::Request& container_cgroup)
    : request_(proxy_cgroup(container_cgroup)), cgroup_(cgroup::locate(request_)) {
    EarlyCgroup{cgroup()}.save(container.folder());
    cgroup_.create(request_);
    const sys::Process& process = proxy_.emplace(container.id(), cgroup_.entry()).process();
    Undo stop([&] { egress::stop_proxy(process); });
    if (cgroup_.needs_adoption()) cgroup_.adopt(request_, process.pid());
    stop.commit();
}

EarlyProxy::~EarlyProxy() {
    if (needs_stopping_) log::attempt([&] { egress::stop_proxy(proxy_->process()); });
}

std::string EarlyProxy::start(const Container& container, const egress::Launch& launch,
                              FdRef netns) {
    EarlyCgroup::remove(container.folder());
    std::string certificate = proxy_->start(launch, netns);
    needs_stopping_ = false;
    return certificate;
}

void EarlyProxy::discard(const Container& container) {
    egress::stop_proxy(proxy_->process());
    needs_stopping_ = false;
    cgroup_.destroy();
    EarlyCgroup::remove(container.folder());
}

}  // namespace stockade::oci
