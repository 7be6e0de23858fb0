#pragma once

#include <optional>

#include "oci/state/container.hpp"
#include "runtime/egress/companion.hpp"

namespace stockade::oci {

// A stockade-egress in its cgroup, made before the container's process, since loading it takes as
// long as that process's set-up. Unless it has been started, it is stopped with this object.
class EarlyProxy {
public:
    EarlyProxy(const Container& container, const cgroup::Request& container_cgroup);
    EarlyProxy(const EarlyProxy&) = delete;
    EarlyProxy& operator=(const EarlyProxy&) = delete;
    ~EarlyProxy();

    const cgroup::Location& cgroup() const { return cgroup_.location(); }
    sys::ProcessIdentity identity() const { return sys::identify(proxy_->process().pid()); }

    // See NewProxy::start(). The namespace's record must have the cgroup and the identity by now.
    std::string start(const Container& container, const egress::Launch& launch, FdRef netns);
    void await_serving() { proxy_->await_serving(); }
    // For when another container has brought a proxy to the namespace meanwhile.
    void discard(const Container& container);

private:
    cgroup::Request request_;
    cgroup::Cgroup cgroup_;
    std::optional<egress::NewProxy> proxy_;
    bool needs_stopping_ = true;
};

}  // namespace stockade::oci
