#pragma once

#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <memory>
#include <string>

#include "runtime/sys/error.hpp"

namespace stockade::sys {

// Returns the result of a libnl call, or throws if it is negative.
inline int expect_ok(int result, std::string_view operation) {
    if (result < 0) throw Error("{}: {}", operation, ::nl_geterror(result));
    return result;
}

class NetlinkRequest {
public:
    template <class Header>
    NetlinkRequest(int type, int flags, Header header)
        : message_(::nlmsg_alloc_simple(type, flags)) {
        if (!message_) throw std::bad_alloc();
        expect_ok(::nlmsg_append(get(), &header, sizeof header, NLMSG_ALIGNTO), "build a request");
    }

    void add(int type, const void* data, size_t size) {
        expect_ok(::nla_put(get(), type, static_cast<int>(size), data), "build a request");
    }
    void add(int type, const std::string& text) { add(type, text.c_str(), text.size() + 1); }
    nl_msg* get() const { return message_.get(); }

private:
    struct Release {
        void operator()(nl_msg* message) const { ::nlmsg_free(message); }
    };
    std::unique_ptr<nl_msg, Release> message_;
};

}  // namespace stockade::sys
