// The operator's HTTP proxy, through which allowed connections leave.
#pragma once

#include <string>
#include <vector>

#include "runtime/egress/rule.hpp"

namespace stockade::egress {

struct CompanyProxy {
    // `no_proxy` has entries as in the NO_PROXY variable. An error names the setting.
    static CompanyProxy parse(std::string_view url, const std::vector<std::string>& no_proxy,
                              std::string credentials_file);

    std::string url() const;
    // False for what is dialled directly.
    bool carries(const Destination& destination) const;

    Destination server;
    bool uses_tls = false;
    std::string credentials_file;  // One line, "USER:PASSWORD". Empty: it needs none.
    std::vector<std::string> no_proxy;

private:
    void add_exception(std::string_view entry);

    std::vector<Rule> exceptions_;
    bool excepts_all_ = false;
};

}  // namespace stockade::egress
