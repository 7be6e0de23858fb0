#include "runtime/registry/client/logins.hpp"

#include <openssl/evp.h>
#include <pwd.h>
#include <unistd.h>

#include "runtime/sys/file.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::registry {
namespace {

// Docker keeps Docker Hub's login under this key.
constexpr std::string_view docker_hub_key = "https://index.docker.io/v1/";

std::string variable_or(const char* name, const std::string& fallback) {
    const std::string value = sys::environment(name);
    return value.empty() ? fallback : value;
}

// An engine's daemon may pass no HOME.
std::string home() {
    const passwd* user = ::getpwuid(::geteuid());
    return variable_or("HOME", user != nullptr ? user->pw_dir : "/");
}

// In the order of containers-auth.json(5).
std::vector<std::string> usual_auth_files() {
    const std::string runtime = sys::environment("XDG_RUNTIME_DIR");
    const std::string primary = runtime.empty()
                                    ? fmt::format("/run/containers/{}/auth.json", ::getuid())
                                    : runtime + "/containers/auth.json";
    return {variable_or("REGISTRY_AUTH_FILE", primary),
            variable_or("XDG_CONFIG_HOME", home() + "/.config") + "/containers/auth.json",
            variable_or("DOCKER_CONFIG", home() + "/.docker") + "/config.json"};
}

// A file or folder that is closed to us counts as absent: after `su`, HOME may be another user's.
bool is_readable(const std::string& path) {
    return ::access(path.c_str(), R_OK) == 0;
}

std::string encode_basic(std::string_view user, std::string_view password) {
    const std::string plain = fmt::format("{}:{}", user, password);
    std::string encoded(plain.size() / 3 * 4 + 5, '\0');
    encoded.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                                   reinterpret_cast<const unsigned char*>(plain.data()),
                                   static_cast<int>(plain.size())));
    return encoded;
}

// A key is "HOST" or "HOST/PATH", or in older files a URL whose path means nothing.
std::string scope_of_key(const std::string& key) {
    std::string scope = text::lower(key);
    if (const size_t scheme = scope.find("://"); scheme != std::string::npos) {
        scope.erase(0, scheme + 3);
        scope = scope.substr(0, scope.find('/'));
    }
    if (scope.ends_with('/')) scope.pop_back();
    return usual_host(scope);
}

// The member whose key is the longest prefix of the repository's name.
std::optional<json::Node> best_entry(const json::Node& table, const Reference& reference) {
    std::optional<json::Node> best;
    size_t longest = 0;
    for (const json::Node& entry : table.members()) {
        const std::string scope = scope_of_key(entry.key()) + "/";
        if (scope.size() <= longest || !(reference.name() + "/").starts_with(scope)) continue;
        best = entry;
        longest = scope.size();
    }
    return best;
}

std::optional<Login> ask_helper(const json::Node& helper, const std::string& host) {
    const std::string name = "docker-credential-" + helper.string();
    const bool is_path = name.find('/') != std::string::npos;
    const auto program = is_path ? std::nullopt : sys::find_program(name);
    if (!program) helper.reject(fmt::format("{} is not installed", text::printable(name)));
    const sys::Outcome outcome =
        sys::run_program(*program, {name, "get"}, host == "docker.io" ? docker_hub_key : host);
    if (outcome.wait_status != 0) {
        // The helpers' protocol has no other sign for this than these words.
        if (outcome.output.find("credentials not found") != std::string::npos) return std::nullopt;
        // A helper may fail after it has printed the login, and this error can reach a pod's
        // events.
        const std::string message = outcome.output.substr(0, outcome.output.find('{'));
        throw Error("{} ended with {}: {}", name, sys::describe_exit(outcome.wait_status),
                    text::printable(text::trim(message)));
    }
    // The output includes the helper's warnings, on lines of their own.
    const size_t start = std::min(outcome.output.find('{'), outcome.output.size());
    const json::Document answer(
        std::string_view(outcome.output).substr(start, outcome.output.rfind('}') + 1 - start),
        name);
    const std::string user = answer.root()["Username"].string();
    const std::string secret = answer.root()["Secret"].string();
    if (secret.empty()) return std::nullopt;
    if (user == "<token>") return Login{.identity_token = secret, .origin = name};
    return Login{.basic = encode_basic(user, secret), .origin = name};
}

std::optional<Login> read_entry(const json::Node& entry, const std::string& path) {
    // `base64` breaks a long value into lines, which Podman and Docker accept.
    Login login{text::join(text::words(entry["auth"].view()), ""), entry["identitytoken"].string(),
                path};
    // The pull secrets of Kubernetes may have these instead.
    if (login.basic.empty() && entry["username"]) {
        login.basic = encode_basic(entry["username"].view(), entry["password"].view());
    }
    if (login.basic.empty() && login.identity_token.empty()) return std::nullopt;
    return login;
}

std::optional<Login> search_file(const std::string& path, const Reference& reference) {
    const std::string content = sys::read_file(FdRef::cwd(), path);
    if (text::trim(content).empty()) return std::nullopt;
    const json::Document document(content, path);
    const json::Node root = document.root();
    // An empty helper's name exempts its registry from credsStore.
    const auto helper = best_entry(root["credHelpers"], reference);
    if (helper && !helper->view().empty()) return ask_helper(*helper, reference.host);
    const auto entry = best_entry(root["auths"], reference);
    std::optional<Login> login = entry ? read_entry(*entry, path) : std::nullopt;
    const json::Node store = root["credsStore"];
    if (login || helper || store.view().empty()) return login;
    // `docker login` leaves an empty entry for a login that its store keeps.
    if (entry) return ask_helper(store, reference.host);
    // A store such as ecr-login needs no entry. Its failure must not stop an anonymous pull.
    log::attempt([&] { login = ask_helper(store, reference.host); });
    return login;
}

}  // namespace

std::optional<Login> find_login(const Reference& reference, const std::string& auth_file) {
    if (!auth_file.empty()) {
        auto login =
            in_context("registries.authFile", [&] { return search_file(auth_file, reference); });
        if (login) return login;
    }
    for (const std::string& path : usual_auth_files()) {
        if (!is_readable(path)) continue;
        if (auto login = search_file(path, reference)) return login;
    }
    return std::nullopt;
}

Certificates find_certificates(const std::string& host) {
    Certificates found;
    for (const std::string& parent : {home() + "/.config/containers",
                                      std::string("/etc/containers"), std::string("/etc/docker")}) {
        const std::string folder = fmt::format("{}/certs.d/{}/", parent, host);
        if (!is_readable(folder)) continue;
        for (const std::string& name :
             sys::list_directory(sys::open_directory(FdRef::cwd(), folder))) {
            if (name.ends_with(".crt"))
                found.authorities += sys::read_file(FdRef::cwd(), folder + name) + "\n";
            if (name.ends_with(".cert") && found.client_certificate_file.empty()) {
                found.client_certificate_file = folder + name;
                found.client_key_file = folder + name.substr(0, name.rfind('.')) + ".key";
            }
        }
    }
    return found;
}

}  // namespace stockade::registry
