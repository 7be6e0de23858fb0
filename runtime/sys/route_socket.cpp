#include "runtime/sys/route_socket.hpp"

namespace stockade::sys {

RouteSocket::RouteSocket() : socket_(::nl_socket_alloc()) {
    if (!socket_) throw std::bad_alloc();
    // The default is to ask for each message's size first.
    constexpr size_t largest_message = 32768;
    ::nl_socket_set_msg_buf_size(socket_.get(), largest_message);
    expect_ok(::nl_connect(socket_.get(), NETLINK_ROUTE), "open a routing socket");
}

std::vector<std::string> RouteSocket::ask(const NetlinkRequest& request,
                                          std::string_view operation) {
    using Answers = std::vector<std::string>;
    Answers answers;
    const auto keep = [](nl_msg* message, void* list) -> int {
        const nlmsghdr* header = ::nlmsg_hdr(message);
        static_cast<Answers*>(list)->emplace_back(reinterpret_cast<const char*>(header),
                                                  header->nlmsg_len);
        return NL_OK;
    };
    ::nl_socket_modify_cb(socket_.get(), NL_CB_VALID, NL_CB_CUSTOM, keep, &answers);
    expect_ok(::nl_send_auto(socket_.get(), request.get()), operation);
    const bool dump = (::nlmsg_hdr(request.get())->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
    // A dump has its own end marker; anything else ends with an acknowledgement.
    bool acknowledged = false;
    const auto note = [](nl_msg*, void* flag) -> int {
        *static_cast<bool*>(flag) = true;
        return NL_STOP;
    };
    ::nl_socket_modify_cb(socket_.get(), NL_CB_ACK, NL_CB_CUSTOM, note, &acknowledged);
    do {
        expect_ok(::nl_recvmsgs_default(socket_.get()), operation);
    } while (!dump && !acknowledged);
    return answers;
}

}  // namespace stockade::sys
