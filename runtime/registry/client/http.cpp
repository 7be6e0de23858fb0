#include "runtime/registry/client/http.hpp"

#include <arpa/inet.h>
#include <curl/curl.h>

#include <algorithm>
#include <exception>

#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

// The distribution spec expects manifests of up to 4 MiB to work.
constexpr size_t max_body_size = size_t{4} << 20;
constexpr long connect_timeout_seconds = 15;
constexpr long silence_timeout_seconds = 120;
constexpr long buffer_size = 512 << 10;

// One transfer. An exception cannot pass through libcurl, so a callback's is kept for later.
struct Exchange {
    template <class Work>
    size_t guarded(size_t on_failure, const Work& work) {
        try {
            return work();
        } catch (...) {
            failure = std::current_exception();
            return on_failure;
        }
    }

    static size_t receive(char* data, size_t /*one*/, size_t size, void* self) {
        auto& exchange = *static_cast<Exchange*>(self);
        return exchange.guarded(0, [&] {
            Response& response = exchange.response;
            curl_easy_getinfo(exchange.handle, CURLINFO_RESPONSE_CODE, &response.status);
            if (exchange.request.sink && response.is_success()) {
                exchange.request.sink(response.status, {data, size});
            } else if (response.body.append(data, size).size() > max_body_size) {
                throw Error("the response is larger than {} MiB", max_body_size >> 20);
            }
            return size;
        });
    }

    static size_t supply(char* data, size_t /*one*/, size_t size, void* self) {
        auto& exchange = *static_cast<Exchange*>(self);
        return exchange.guarded(CURL_READFUNC_ABORT,
                                [&] { return exchange.request.source({data, size}); });
    }

    CURL* handle;
    const Request& request;
    Response response;
    std::exception_ptr failure;
};

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

HeaderList header_list(const std::vector<std::string>& headers) {
    // This removes "Expect: 100-continue", with which libcurl would wait before each upload.
    HeaderList list(curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
    for (const std::string& header : headers) {
        // Tokens come from servers and files, and must not be able to add a header.
        if (text::printable(header) != header)
            throw Error("a token or a password has a control character");
        if (curl_slist_append(list.get(), header.c_str()) == nullptr) throw std::bad_alloc();
    }
    return list;
}

void set_body(CURL* handle, Exchange& exchange) {
    const Request& request = exchange.request;
    if (request.source) {
        curl_easy_setopt(handle, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(handle, CURLOPT_READFUNCTION, Exchange::supply);
        curl_easy_setopt(handle, CURLOPT_READDATA, &exchange);
    } else if (request.method == "HEAD") {
        curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
    } else if (request.method != "GET") {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE,
                         static_cast<curl_off_t>(request.body.size()));
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.body.data());
    }
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
}

void set_certificates(CURL* handle, Certificates& certificates) {
    if (!certificates.authorities.empty()) {
        curl_blob blob{certificates.authorities.data(), certificates.authorities.size(),
                       CURL_BLOB_NOCOPY};
        curl_easy_setopt(handle, CURLOPT_CAINFO_BLOB, &blob);
    }
    if (certificates.client_certificate_file.empty()) return;
    curl_easy_setopt(handle, CURLOPT_SSLCERT, certificates.client_certificate_file.c_str());
    curl_easy_setopt(handle, CURLOPT_SSLKEY, certificates.client_key_file.c_str());
}

[[noreturn]] void throw_failure(CURLcode code, const Url& url, const char* detail) {
    const std::string cause =
        fmt::format("{}: {}", url.authority, *detail != 0 ? detail : curl_easy_strerror(code));
    switch (code) {
        case CURLE_SSL_CONNECT_ERROR:
            throw NoTls("{}", cause);
        case CURLE_PEER_FAILED_VERIFICATION:
            throw Error(
                "{}; a private authority's certificate goes in /etc/containers/certs.d/{}/ca.crt",
                cause, url.authority);
        case CURLE_COULDNT_RESOLVE_HOST:
        case CURLE_COULDNT_CONNECT:
        case CURLE_OPERATION_TIMEDOUT:
        case CURLE_PARTIAL_FILE:
        case CURLE_GOT_NOTHING:
        case CURLE_SEND_ERROR:
        case CURLE_SEND_FAIL_REWIND:
        case CURLE_RECV_ERROR:
            throw Transient("{}", cause);
        default:
            throw Error("{}", cause);
    }
}

}  // namespace

std::string Response::header(const std::string& name) const {
    const auto found = headers.lower_bound(name);
    return found != headers.end() && found->first == name ? found->second : "";
}

Url Url::resolve(const std::string& base, const std::string& location) {
    const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
    for (const std::string* each : {&base, &location}) {
        if (curl_url_set(url.get(), CURLUPART_URL, each->c_str(), 0) != CURLUE_OK) {
            throw Error("'{}' is not a URL", text::printable(each->substr(0, each->find('?'))));
        }
    }
    const auto part = [&](CURLUPart which) {
        char* value = nullptr;
        curl_url_get(url.get(), which, &value, CURLU_NO_DEFAULT_PORT);
        const std::unique_ptr<char, decltype(&curl_free)> owned(value, curl_free);
        return std::string(value != nullptr ? value : "");
    };
    const std::string host = text::lower(part(CURLUPART_HOST));
    const std::string port = part(CURLUPART_PORT);
    return {part(CURLUPART_URL), part(CURLUPART_SCHEME), host,
            port.empty() ? host : host + ":" + port};
}

bool Url::is_loopback() const {
    in_addr address{};
    if (::inet_pton(AF_INET, host.c_str(), &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return host == "localhost" || host == "[::1]";
}

std::string parameter(std::string_view name, std::string_view value) {
    const std::unique_ptr<char, decltype(&curl_free)> escaped(
        curl_easy_escape(nullptr, std::string(value).c_str(), 0), curl_free);
    if (!escaped) throw std::bad_alloc();
    return fmt::format("{}={}", name, escaped.get());
}

Http::Http(Certificates certificates)
    : handle_(curl_easy_init(), curl_easy_cleanup), certificates_(std::move(certificates)) {
    if (!handle_) throw Error("libcurl does not start");
    // libcurl takes our authorities in place of the system's bundle, not in addition to it.
    char* bundle = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_CAINFO, &bundle);
    if (bundle != nullptr && !certificates_.authorities.empty()) {
        certificates_.authorities += sys::read_file_if_exists(FdRef::cwd(), bundle).value_or("");
    }
}

Response Http::send(const Request& request) {
    CURL* handle = handle_.get();
    const Url url = Url::parse(request.url);
    Exchange exchange{handle, request, {.url = request.url}};
    const HeaderList headers = header_list(request.headers);
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    // One stream gains nothing from HTTP/2, whose flow control slows large uploads.
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "stockade");
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, connect_timeout_seconds);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, silence_timeout_seconds);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, buffer_size);
    curl_easy_setopt(handle, CURLOPT_UPLOAD_BUFFERSIZE, buffer_size);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, Exchange::receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
    // As for Podman and Docker, HTTPS_PROXY does not apply to loopback.
    if (url.is_loopback()) curl_easy_setopt(handle, CURLOPT_PROXY, "");
    set_certificates(handle, certificates_);
    set_body(handle, exchange);

    const CURLcode code = curl_easy_perform(handle);
    Response& response = exchange.response;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
    for (curl_header* each = nullptr;
         (each = curl_easy_nextheader(handle, CURLH_HEADER, -1, each)) != nullptr;) {
        response.headers.emplace(text::lower(each->name), each->value);
    }
    // The options point to our local variables. A reset keeps the connections open.
    curl_easy_reset(handle);
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    if (code != CURLE_OK) throw_failure(code, url, detail);
    return std::move(response);
}

}  // namespace stockade::registry
