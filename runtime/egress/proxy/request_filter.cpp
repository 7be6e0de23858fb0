#include "runtime/egress/proxy/request_filter.hpp"

#include <algorithm>

#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

using Outcome = RequestFilter::Admission::Outcome;

std::string path_of(std::string_view target) {
    return std::string(target.substr(0, target.find('?')));
}

std::string authority_of(const Destination& destination, std::uint16_t default_port) {
    return destination.port == default_port ? destination.host() : destination.text();
}

}  // namespace

RequestFilter::RequestFilter(Services& services, const Destination& destination, Entrance entrance,
                             bool is_encrypted, Event& line,
                             std::function<bool(std::string_view)> accepts_host)
    : services_(services),
      destination_(destination),
      entrance_(entrance),
      is_encrypted_(is_encrypted),
      line_(line),
      accepts_host_(std::move(accepts_host)) {}

RequestFilter::Admission RequestFilter::admit(HttpHead& head) {
    log_request(0);
    current_.reset();
    const auto& [name, address, port] = destination_;
    const SecretStore& secrets = services_.secrets;
    const bool gets_secrets = is_encrypted_ && secrets.has_secret_for(name, port);
    const bool is_judged = services_.policies().judges_requests(name, port) ||
                           (gets_secrets && secrets.limits_requests_to(name, port));
    // Trailers and other protocols would get round the checks that are made here.
    const bool is_free = !is_judged && !gets_secrets;
    Request request{name, port, {head.method}};
    Upgrade upgrade = Upgrade::none;
    try {
        if (!normalise_target(head)) return {Outcome::other_destination};
        current_ = {head.method, path_of(head.target)};
        upgrade = restrict_upgrade(head, is_free);
        if (!is_free) close_after_unusual_body(head);
        if (is_judged) {
            current_->request = request;  // So that a refusal is logged with the path.
            current_->request = request = describe(head, upgrade);
            current_->path = path_of(head.target);
        } else if (gets_secrets) {
            request.methods = effective_methods(head);
        }
    } catch (const Error& error) {
        return refuse(error.what());
    }
    if (is_judged) {
        const Event line = line_for(services_.policies().judge_request(request));
        (line.decision.passes() ? unlogged_ : refusal_) = line;
        if (refusal_) return {Outcome::refuse};
        line_.by_request = services_.policies().judges_requests(name, port);
    }
    if (gets_secrets) {
        for (const std::string& used : secrets.insert(head, request)) {
            if (std::ranges::count(line_.secrets, used) == 0) line_.secrets.push_back(used);
            if (unlogged_) unlogged_->secrets.push_back(used);
        }
    }
    return {Outcome::forward, upgrade != Upgrade::none, is_free};
}

RequestFilter::Admission RequestFilter::refuse(std::string_view reason) {
    refusal_ = line_for(denial(reason));
    return {Outcome::refuse};
}

// Leaves a target in origin form and one Host, which is ours. False if the client takes us for
// the company's proxy, and now asks for another destination.
bool RequestFilter::normalise_target(HttpHead& head) const {
    if (entrance_ == Entrance::http_url || entrance_ == Entrance::https_url) {
        const auto target = AbsoluteTarget::parse(head.target);
        if (!target || target->destination != destination_ ||
            target->is_https != (entrance_ == Entrance::https_url)) {
            return false;
        }
        // RFC 9112 has a proxy replace the Host with the target's.
        head.set("Host", target->authority);
        head.remove("Proxy-Authorization");
        head.remove("Proxy-Connection");
    }
    const std::string host = request_host(head);
    if (host.empty()) {
        head.set("Host", authority_of(destination_, is_encrypted_ ? 443 : 80));
    } else if (!accepts_host_(host)) {
        throw Error("the client asks for '{}'", host);
    }
    if (auto target = AbsoluteTarget::parse(head.target)) {
        head.set("Host", target->authority);
        head.target = std::move(target->origin_form);
    }
    // The company's proxy could answer it itself, and so send back our credentials.
    if (text::upper(head.method) == "TRACE" && !is_encrypted_ &&
        !services_.proxy_authorization.empty() &&
        services_.goes_through_company_proxy(destination_)) {
        throw Error("TRACE is not passed on to the company's proxy");
    }
    return true;
}

// Also puts the path into the form that is judged.
Request RequestFilter::describe(HttpHead& head, Upgrade upgrade) const {
    reject_path_override(head);
    Request request{destination_.name, destination_.port, effective_methods(head)};
    request.upgrades = upgrade != Upgrade::none;
    if (head.target != "*") {
        const std::string written = path_of(head.target);
        request.path = RequestPath::parse(written);
        head.target.replace(0, written.size(), request.path.forwarded);
    }
    return request;
}

void RequestFilter::address_to_company_proxy(HttpHead& head) const {
    head.target = fmt::format("http://{}{}", authority_of(destination_, 80),
                              head.target == "*" ? "" : head.target);
    head.remove("Proxy-Authorization");
    if (!services_.proxy_authorization.empty()) {
        head.fields.push_back({"Proxy-Authorization", services_.proxy_authorization});
    }
}

Decision RequestFilter::recheck() {
    const Policies& policies = services_.policies();
    if (!current_ || !policies.judges_requests(destination_.name, destination_.port)) return {};
    if (current_->request) return policies.judge_request(*current_->request);
    return denial("the host's requests must now be judged");
}

Event RequestFilter::line_for(const Decision& decision) const {
    Event line{.kind = line_.kind, .name = destination_.name, .port = destination_.port};
    line.decision = decision;
    if (current_ && current_->request) {
        line.kind = "http";
        line.method = current_->method;
        line.path = current_->path;
    }
    return line;
}

// Status 0 means that the request got no response.
void RequestFilter::log_request(int status) {
    if (!unlogged_) return;
    unlogged_->status = status;
    unlogged_->address = line_.address;
    unlogged_->via = line_.via;
    services_.log.write(*unlogged_);
    unlogged_.reset();
}

}  // namespace stockade::egress
