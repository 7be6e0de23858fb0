// Single HTTP exchanges through libcurl, with no redirects or retries.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/sys/error.hpp"

namespace stockade::registry {

// A failure that another attempt may not have.
class Transient : public Error {
public:
    using Error::Error;
    int retry_after_seconds = 0;
};

// The server answered the TLS handshake with something else, as a plain HTTP server does.
class NoTls : public Transient {
public:
    using Transient::Transient;
};

// Fills the start of the buffer, and returns how much that was; 0 at the end.
using Source = std::function<size_t(std::span<char>)>;

struct Request {
    std::string method = "GET";
    std::string url;
    std::vector<std::string> headers;
    std::string body;
    bool body_is_secret = false;
    Source source;  // In place of `body`. It can be sent only once.
    // Takes the body of a successful response, in place of Response::body.
    std::function<void(long status, std::string_view)> sink;
};

struct Response {
    bool is_success() const { return status >= 200 && status < 300; }
    // The first with that lower-case name, or empty.
    std::string header(const std::string& name) const;

    long status = 0;
    std::string url;
    std::multimap<std::string, std::string> headers;
    std::string body;
};

struct Url {
    // `location` may be relative to `base`.
    static Url resolve(const std::string& base, const std::string& location);
    static Url parse(const std::string& text) { return resolve(text, text); }

    bool is_loopback() const;

    std::string text;
    std::string scheme;
    std::string host;       // An IPv6 address is in brackets.
    std::string authority;  // With the port, if that is not the scheme's own.
};

// "NAME=VALUE" for a query or a form.
std::string parameter(std::string_view name, std::string_view value);

// What a registry has besides the system's certificates.
struct Certificates {
    std::string authorities;  // In PEM.
    std::string client_certificate_file;
    std::string client_key_file;
};

// It keeps connections open between exchanges.
class Http {
public:
    explicit Http(Certificates certificates);

    Response send(const Request& request);

private:
    std::unique_ptr<void, void (*)(void*)> handle_;
    Certificates certificates_;
};

}  // namespace stockade::registry
