#include "runtime/egress/trust.hpp"

#include <sys/mount.h>
#include <sys/xattr.h>

#include "runtime/egress/grants.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"

namespace stockade::egress {
namespace {

// /dev is the one folder that is always the container's own, so the image is left untouched.
constexpr std::string_view bundle_in_container = "/dev/stockade/ca-bundle.crt";

constexpr std::string_view bundle_variables[] = {
    "SSL_CERT_FILE",      "CURL_CA_BUNDLE",      "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
};

std::string usual_certificates(const OpenInImage& open_in_image) {
    for (const char* path : certificate_bundles) {
        const Fd file = open_in_image ? open_in_image(path) : Fd();
        if (file) return sys::read_all(file, path);
    }
    return sys::read_file(FdRef::cwd(), find_trusted_certificates());
}

}  // namespace

std::vector<std::string> secret_variables(const std::vector<Secret>& secrets) {
    std::vector<std::string> variables;
    if (secrets.empty()) return variables;
    for (const std::string_view name : bundle_variables) {
        variables.push_back(fmt::format("{}={}", name, bundle_in_container));
    }
    for (const Secret& secret : secrets) {
        variables.push_back(secret.variable + "=" + secret.placeholder);
    }
    return variables;
}

void set_variables(jail::Plan& plan, const std::vector<std::string>& variables) {
    if (!plan.program) return;
    for (const std::string& variable : variables) {
        const std::string prefix = variable.substr(0, variable.find('=') + 1);
        std::erase_if(plan.program->env, [&](const auto& old) { return old.starts_with(prefix); });
        plan.program->env.push_back(variable);
    }
}

void mount_certificates(jail::Plan& plan, const std::string& path) {
    constexpr auto inert = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    plan.root->mounts.push_back({.kind = jail::Mount::Kind::bind,
                                 .origin = "the egress proxy's certificates",
                                 .source = path,
                                 .destination = std::string(bundle_in_container),
                                 .attributes = {.set = inert}});
    // A Landlock policy was written without this file in mind.
    constexpr sys::landlock::Access read = sys::landlock::read_file;
    for (landlock::Ruleset& ruleset : plan.landlock) {
        if ((ruleset.handled.files & read) == 0) continue;
        const std::string file(bundle_in_container);
        ruleset.paths.push_back({.path = file, .access = read, .word = "ro:" + file});
    }
}

void write_certificates(const std::string& path, const OpenInImage& open_in_image,
                        const std::string& selinux_label) {
    sys::create_file(FdRef::cwd(), path, usual_certificates(open_in_image) + "\n");
    sys::check(::chmod(path.c_str(), 0644), "make '{}' readable", path);
    if (!selinux_label.empty() &&
        ::setxattr(path.c_str(), "security.selinux", selinux_label.c_str(), selinux_label.size(),
                   0) < 0 &&
        errno != ENOTSUP) {
        throw SysError(errno, "label '{}'", path);
    }
}

void append_certificate(const std::string& path, std::string_view certificate) {
    sys::write_all(sys::open_at(FdRef::cwd(), path, O_WRONLY | O_APPEND), certificate, path);
}

}  // namespace stockade::egress
