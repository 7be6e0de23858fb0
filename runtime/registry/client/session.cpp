#include "runtime/registry/client/session.hpp"

#include <algorithm>

#include "runtime/sys/clock.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

constexpr long bad_request = 400;
constexpr long unauthorized = 401;
constexpr long forbidden = 403;
constexpr long redirect_statuses[] = {301, 302, 303, 307, 308};
constexpr long busy_statuses[] = {408, 429, 500, 502, 503, 504};
constexpr int max_redirects = 10;

// Removes from `rest` all up to the first of `ends`, and returns it.
std::string_view take_until(std::string_view& rest, std::string_view ends) {
    const std::string_view taken = rest.substr(0, rest.find_first_of(ends));
    rest.remove_prefix(taken.size());
    return taken;
}

std::string take_value(std::string_view& rest) {
    if (!rest.starts_with('"')) return std::string(text::trim(take_until(rest, ",")));
    std::string value;
    size_t i = 1;
    for (; i < rest.size() && rest[i] != '"'; ++i) {
        if (rest[i] == '\\' && i + 1 < rest.size()) ++i;
        value += rest[i];
    }
    rest.remove_prefix(std::min(i + 1, rest.size()));
    return value;
}

// A token is preferred, since the password then goes to the token server alone.
Challenge best_challenge(const Response& denial) {
    Challenge best;
    for (const auto& [name, value] : denial.headers) {
        if (name != "www-authenticate") continue;
        Challenge each = Challenge::parse(value);
        if (each.scheme == "bearer") return each;
        if (each.scheme == "basic") best = std::move(each);
    }
    return best;
}

// A proxy may know the repository by another name, which its challenge gives. A scope is
// "TYPE:NAME:ACTIONS", and ours for the same name already has all the actions that we need.
std::vector<std::string> with_demanded(std::vector<std::string> scopes, std::string_view demanded) {
    const auto resource = [](std::string_view scope) { return scope.substr(0, scope.rfind(':')); };
    for (const std::string_view scope : text::words(demanded)) {
        if (std::ranges::count(scopes, resource(scope), resource) == 0) scopes.emplace_back(scope);
    }
    return scopes;
}

void throw_if_busy(const Response& response) {
    if (std::ranges::count(busy_statuses, response.status) == 0) return;
    Transient error("{}", describe(response));
    error.retry_after_seconds = text::to_integer<int>(response.header("retry-after")).value_or(0);
    throw Transient(error);
}

}  // namespace

Challenge Challenge::parse(std::string_view header) {
    std::string_view rest = text::trim(header);
    Challenge challenge{text::lower(take_until(rest, " "))};
    while (!rest.empty()) {
        rest.remove_prefix(1);
        const std::string name = text::lower(text::trim(take_until(rest, "=,")));
        if (!rest.starts_with('=')) continue;
        rest = text::trim(rest.substr(1));
        challenge.parameters.emplace(name, take_value(rest));
    }
    return challenge;
}

Session::Session(Reference reference, Access access, std::vector<std::string> scopes)
    : reference_(std::move(reference)),
      access_(std::move(access)),
      scopes_(std::move(scopes)),
      http_(find_certificates(reference_.host)) {}

void Session::connect() {
    const std::string host =
        reference_.host == "docker.io" ? "registry-1.docker.io" : reference_.host;
    const Url secure = Url::parse(fmt::format("https://{}/v2/", host));
    const Url plain = Url::parse(fmt::format("http://{}/v2/", host));
    Url chosen = secure;
    Response probe;
    try {
        probe = http_.send({.url = secure.text});
    } catch (const Transient& error) {
        if (!plain.is_loopback() && !allows_plain_http(plain)) {
            if (dynamic_cast<const NoTls*>(&error) == nullptr) throw;
            throw Transient(
                "{}; if the registry has no TLS, the operator must list it in registries.plainHttp",
                error.what());
        }
        chosen = plain;
        probe = http_.send({.url = plain.text});
        // A TLS server answers plain HTTP like this, so the failure above had another cause.
        if (probe.status == bad_request) throw;
    }
    throw_if_busy(probe);
    base_ = Url::resolve(chosen.text, reference_.repository + "/");
}

// A registry elsewhere must not be able to point us at this machine's own services.
bool Session::allows_plain_http(const Url& url) const {
    return (url.is_loopback() && base_.is_loopback()) || access_.lists_plain_http(url.authority);
}

// A login or token in `request` goes only to the server that it was meant for.
Response Session::follow(Request request) {
    const Url first = Url::parse(request.url);
    for (int redirects = 0; redirects <= max_redirects; ++redirects) {
        const Url url = Url::parse(request.url);
        if (url.scheme != "https" && !allows_plain_http(url)) {
            throw Error(
                "the registry sends us to {} without TLS, which registries.plainHttp does not "
                "allow",
                url.authority);
        }
        if (url.scheme != first.scheme || url.authority != first.authority) {
            if (request.body_is_secret) {
                throw Error("{} redirects us to {}, which must not get the identity token",
                            first.authority, url.authority);
            }
            std::erase_if(request.headers, [](const std::string& each) {
                return each.starts_with("Authorization:");
            });
        }
        Response response = http_.send(request);
        throw_if_busy(response);
        if (request.source || std::ranges::count(redirect_statuses, response.status) == 0)
            return response;
        request.url = Url::resolve(request.url, response.header("location")).text;
    }
    throw Error("more than {} redirects", max_redirects);
}

std::string Session::fetch_token(Challenge& challenge) {
    const std::string& realm = challenge.parameters["realm"];
    if (realm.empty()) throw Error("the registry asks for a token, but names no server for it");
    std::vector<std::string> fields;
    if (const std::string& service = challenge.parameters["service"]; !service.empty())
        fields.push_back(parameter("service", service));
    const std::vector<std::string> scopes = with_demanded(scopes_, challenge.parameters["scope"]);
    Request request{.url = Url::resolve(base_.text, realm).text};
    if (login_ && !login_->identity_token.empty()) {
        fields.insert(fields.end(), {"grant_type=refresh_token", "client_id=stockade",
                                     parameter("refresh_token", login_->identity_token),
                                     parameter("scope", text::join(scopes, " "))});
        request.method = "POST";
        request.body = text::join(fields, "&");
        request.body_is_secret = true;
    } else {
        for (const std::string& scope : scopes) fields.push_back(parameter("scope", scope));
        request.url += (realm.find('?') == std::string::npos ? "?" : "&") + text::join(fields, "&");
        if (login_) request.headers.push_back("Authorization: Basic " + login_->basic);
    }
    const Response response = follow(request);
    if (!response.is_success()) throw_denial(response);
    const json::Document answer(response.body, "the token server's answer");
    const std::string_view token = answer.root()["token"].view();
    return token.empty() ? answer.root().required("access_token").string() : std::string(token);
}

void Session::authenticate(const Response& denial) {
    if (!login_) login_ = find_login(reference_, access_.auth_file);
    Challenge challenge = best_challenge(denial);
    if (challenge.scheme == "bearer") {
        authorization_ = "Bearer " + fetch_token(challenge);
    } else if (challenge.scheme == "basic" && login_) {
        authorization_ = "Basic " + login_->basic;
    } else {
        throw_denial(denial);
    }
}

void Session::throw_denial(const Response& response) const {
    if (login_) throw Error("{}, with the login from {}", describe(response), login_->origin);
    throw Error("{}; run 'podman login {}' or set registries.authFile", describe(response),
                reference_.host);
}

Response Session::send(Request request) {
    if (base_.text.empty()) connect();
    const Url url = Url::resolve(base_.text, request.url);
    request.url = url.text;
    const auto is_registry = [&](const Url& each) {
        return each.scheme == base_.scheme && each.authority == base_.authority;
    };
    const auto attempt = [&] {
        Request authorized = request;
        if (!authorization_.empty() && is_registry(url))
            authorized.headers.push_back("Authorization: " + authorization_);
        return follow(std::move(authorized));
    };
    Response response = attempt();
    // A token expires. A challenge from a server that we were redirected to must not get the login.
    if (response.status == unauthorized && is_registry(Url::parse(response.url))) {
        authenticate(response);
        if (request.source) throw Transient("{}", describe(response));
        response = attempt();
    }
    if (response.status == unauthorized || response.status == forbidden) throw_denial(response);
    return response;
}

std::string describe(const Response& response) {
    constexpr size_t longest_message = 200;
    std::string message;
    try {
        const json::Document document(response.body, "the answer");
        for (const json::Node& error : document.root()["errors"].elements()) {
            message += ": " + error["message"].string();
        }
    } catch (const Error&) {
        message.clear();  // Proxies and storage servers answer in other formats.
    }
    return fmt::format("{} answers {}{}", Url::parse(response.url).authority, response.status,
                       text::printable(message.substr(0, longest_message)));
}

void with_retries(const std::function<void()>& attempt) {
    constexpr int pauses_ms[] = {200, 500, 1000, 2000};
    constexpr int longest_wait_seconds = 30;
    for (const int pause_ms : pauses_ms) {
        try {
            return attempt();
        } catch (const Transient& error) {
            sys::sleep_ms(std::max(
                pause_ms, std::clamp(error.retry_after_seconds, 0, longest_wait_seconds) * 1000));
        }
    }
    try {
        attempt();
    } catch (const Transient& error) {
        // No longer Transient, so that an enclosing call does not repeat all of this.
        throw Error("{} ({} attempts)", error.what(), std::size(pauses_ms) + 1);
    }
}

}  // namespace stockade::registry
