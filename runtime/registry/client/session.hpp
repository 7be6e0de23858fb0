// Requests to one registry, with its choice of TLS, its authentication and its redirects.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/registry/client/logins.hpp"
#include "runtime/registry/settings.hpp"

namespace stockade::registry {

// A WWW-Authenticate header. The scheme and the parameters' names are in lower case.
struct Challenge {
    static Challenge parse(std::string_view header);

    std::string scheme;
    std::map<std::string, std::string> parameters;
};

class Session {
public:
    // `scopes` are what its tokens are asked for, as in "repository:team/deps:pull,push".
    Session(Reference reference, Access access, std::vector<std::string> scopes);

    // `request.url` may be relative to the repository, as in "blobs/uploads/". Throws if the
    // registry denies the request, and Transient if it is busy.
    Response send(Request request);

private:
    void connect();
    bool allows_plain_http(const Url& url) const;
    Response follow(Request request);
    void authenticate(const Response& denial);
    std::string fetch_token(Challenge& challenge);
    [[noreturn]] void throw_denial(const Response& response) const;

    Reference reference_;
    Access access_;
    std::vector<std::string> scopes_;
    Http http_;
    Url base_;  // Empty until connect().
    std::optional<Login> login_;
    std::string authorization_;
};

// The status and the registry's own message, for an error.
std::string describe(const Response& response);

// Runs `attempt` again, a few times and with growing pauses, while it throws Transient.
void with_retries(const std::function<void()>& attempt);

}  // namespace stockade::registry
