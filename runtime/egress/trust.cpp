#include "runtime/egress/trust.hpp"

#include <sys/mount.h>
#include <sys/xattr.h>

#include <algorithm>
#include <set>

#include "runtime/egress/grants.hpp"
#include "runtime/sys/byte_order_mark.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::egress {
namespace {

// /dev is the one folder that is always the container's own, so the image is left untouched.
constexpr std::string_view folder_in_container = "/dev/stockade/";
constexpr std::string_view bundle_file = "ca-bundle.crt";
constexpr std::string_view authority_file = "ca.crt";
constexpr std::string_view apt_file = "apt.conf";
constexpr std::string_view wget_file = "wgetrc";
constexpr std::string_view all_files[] = {bundle_file, authority_file, apt_file, wget_file};

constexpr std::string_view bundle_variables[] = {
    "SSL_CERT_FILE",      "CURL_CA_BUNDLE",      "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT",
};
// These take precedence over the ones above in some program, so they are replaced if they are set.
constexpr std::string_view overriding_variables[] = {
    "AWS_CA_BUNDLE",     "CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY",
    "DENO_CERT",         "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NPM_CONFIG_CAFILE", "npm_config_cafile", "YARN_HTTPS_CA_FILE_PATH",
};
// apt and wget take a certificate file only from their settings.
constexpr std::string_view apt_variable = "APT_CONFIG";
constexpr std::string_view wget_variable = "SYSTEM_WGETRC";

std::string in_container(std::string_view file) {
    return fmt::format("{}{}", folder_in_container, file);
}

std::string_view name_in(std::string_view variable) {
    return variable.substr(0, variable.find('='));
}

std::string_view value_in(std::string_view variable) {
    return variable.substr(variable.find('=') + 1);
}

// Empty if it is not set.
std::string_view value_of(const std::vector<std::string>& env, std::string_view name) {
    const auto found = std::ranges::find(env.rbegin(), env.rend(), name, name_in);
    return found == env.rend() ? std::string_view() : value_in(*found);
}

bool names_our_file(std::string_view variable) {
    return value_in(variable).starts_with(folder_in_container);
}

void mount_file(jail::Plan& plan, std::string source, const std::string& destination) {
    constexpr auto inert = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    plan.root->mounts.push_back({.kind = jail::Mount::Kind::bind,
                                 .origin = "the egress proxy's certificates",
                                 .source = std::move(source),
                                 .destination = destination,
                                 .attributes = {.set = inert}});
    // The author of a Landlock policy need not know of this file.
    constexpr sys::landlock::Access read = sys::landlock::read_file;
    for (landlock::Ruleset& ruleset : plan.landlock) {
        if ((ruleset.handled.files & read) == 0) continue;
        ruleset.paths.push_back({.path = destination, .access = read, .word = "ro:" + destination});
    }
}

void write_public_file(const std::string& path, std::string_view content,
                       const std::string& selinux_label) {
    sys::create_file(FdRef::cwd(), path, content);
    sys::check(::chmod(path.c_str(), 0644), "make '{}' readable", path);
    if (!selinux_label.empty() &&
        ::setxattr(path.c_str(), "security.selinux", selinux_label.c_str(), selinux_label.size(),
                   0) < 0 &&
        errno != ENOTSUP) {
        throw SysError(errno, "label '{}'", path);
    }
}

std::string usual_bundle(const ReadInContainer& read) {
    for (const char* path : certificate_bundles) {
        const auto file = read(path);
        if (file) return file->is_public ? file->content : certificates_in(file->content);
    }
    const std::string of_host = find_trusted_certificates();
    return of_host.empty() ? "" : sys::read_file(FdRef::cwd(), of_host);
}

// apt reads this file first and its usual ones afterwards, so the image's settings stay.
std::string apt_settings(std::string_view own_file) {
    std::string settings =
        fmt::format("Acquire::https::CAInfo \"{}\";\n", in_container(bundle_file));
    if (!own_file.empty()) settings += fmt::format("#include \"{}\";\n", own_file);
    return settings;
}

// wget reads this file in place of the system's.
std::string wget_settings(const std::optional<ContainerFile>& own) {
    return fmt::format("ca_certificate = {}\n{}", in_container(bundle_file),
                       own && own->is_public ? own->content : "");
}

}  // namespace

std::vector<std::string> shared_variables(const Launch& launch) {
    std::vector<std::string> variables;
    if (CertifiedHosts::needed_by(launch).empty() && launch.ca_files.empty()) return variables;
    for (const std::string_view name : bundle_variables) {
        variables.push_back(fmt::format("{}={}", name, in_container(bundle_file)));
    }
    for (const Secret& secret : launch.secrets) {
        variables.push_back(secret.variable + "=" + secret.placeholder);
    }
    return variables;
}

void set_variables(jail::Plan& plan, const std::vector<std::string>& variables) {
    if (!plan.program) return;
    for (const std::string& variable : variables) {
        std::erase_if(plan.program->env,
                      [&](const std::string& old) { return name_in(old) == name_in(variable); });
        plan.program->env.push_back(variable);
    }
}

void set_later_variables(jail::Plan& plan, std::vector<std::string> variables,
                         const std::vector<std::string>& replaced) {
    if (!plan.program) return;
    std::erase_if(variables, [&](const std::string& variable) {
        const std::string_view chosen = value_of(plan.program->env, name_in(variable));
        return names_our_file(variable) && !chosen.empty() &&
               chosen != value_of(replaced, name_in(variable));
    });
    set_variables(plan, variables);
}

TrustFiles::TrustFiles(jail::Plan& plan, const std::vector<std::string>& shared, std::string prefix)
    : variables_(shared) {
    if (shared.empty() || !plan.root) return;
    prefix_ = std::move(prefix);
    for (const std::string_view file : all_files) {
        mount_file(plan, prefix_ + std::string(file), in_container(file));
    }
    const std::vector<std::string> env =
        plan.program ? plan.program->env : std::vector<std::string>();
    if (plan.program) working_directory_ = plan.program->cwd;
    const auto add = [&](std::string_view name, std::string_view file) {
        variables_.push_back(fmt::format("{}={}", name, in_container(file)));
    };
    for (const std::string_view name : overriding_variables) {
        if (value_of(env, name).starts_with('/')) add(name, bundle_file);
    }
    // A path that apt's syntax cannot quote cannot be included, so that variable stays.
    if (value_of(env, apt_variable).find_first_of("\"\n") == std::string::npos) {
        add(apt_variable, apt_file);
    }
    // Our file has a copy of the one that it replaces. The workload must not choose that one, since
    // it could then read any file that Landlock or a mask hides.
    const std::string_view own_wgetrc = value_of(env, wget_variable);
    if (own_wgetrc.empty() || own_wgetrc.starts_with(folder_in_container)) {
        add(wget_variable, wget_file);
    }
    for (const std::string& variable : variables_) {
        const std::string_view own = value_of(env, name_in(variable));
        // An image that was committed from such a container has our values already.
        if (names_our_file(variable) && !own.empty() && !own.starts_with(folder_in_container)) {
            replaced_.push_back(fmt::format("{}={}", name_in(variable), own));
        }
    }
    set_variables(plan, variables_);
}

// One bundle serves all variables, since a program may fall back from one of them to another.
std::string TrustFiles::bundle(const ReadInContainer& read) const {
    std::string content = usual_bundle(read) + "\n";
    std::set<std::string_view> seen;
    for (const std::string& variable : replaced_) {
        const std::string_view name = name_in(variable);
        const std::string_view path = value_in(variable);
        if (name == apt_variable || !seen.insert(path).second) continue;
        const auto file = read(path.starts_with('/') ? std::string(path)
                                                     : sys::join_path(working_directory_, path));
        const std::string certificates = file ? certificates_in(file->content) : "";
        if (certificates.empty()) {
            log::warn("egress: {} is replaced, and '{}' has no certificate yet to carry over", name,
                      text::printable(path));
        }
        content += certificates;
    }
    return content;
}

void TrustFiles::write(const ReadInContainer& read, const std::vector<std::string>& ca_files,
                       const std::string& selinux_label) const {
    if (prefix_.empty()) return;
    std::string certificates = bundle(read);
    std::string ours;
    for (const std::string& path : ca_files) ours += read_ca_file(path);
    const auto put = [&](std::string_view file, std::string_view content) {
        write_public_file(prefix_ + std::string(file), content, selinux_label);
    };
    put(bundle_file, certificates + ours);
    put(authority_file, "");
    put(apt_file, apt_settings(value_of(replaced_, apt_variable)));
    put(wget_file, wget_settings(read("/etc/wgetrc")));
}

void TrustFiles::add_authority(std::string_view certificate) const {
    if (prefix_.empty()) return;
    for (const std::string_view file : {bundle_file, authority_file}) {
        const std::string path = prefix_ + std::string(file);
        sys::write_all(sys::open_at(FdRef::cwd(), path, O_WRONLY | O_APPEND), certificate, path);
    }
}

void TrustFiles::remove() const {
    if (prefix_.empty()) return;
    for (const std::string_view file : all_files) {
        sys::remove_file(FdRef::cwd(), prefix_ + std::string(file));
    }
}

std::string certificates_in(std::string_view text) {
    std::string found;
    std::string block;
    for (std::string_view line : text::split(text, '\n')) {
        line = text::trim(text::without_byte_order_mark(line));
        const bool is_certificate = line.ends_with(" CERTIFICATE-----");
        if (line.starts_with("-----BEGIN ")) block.clear();
        if (block.empty() && !(is_certificate && line.starts_with("-----BEGIN "))) continue;
        block.append(line).push_back('\n');
        if (!line.starts_with("-----END ")) continue;
        if (is_certificate) found += block;
        block.clear();
    }
    return found;
}

std::string read_ca_file(const std::string& path) {
    return in_context("egress.caFiles", [&] {
        std::string certificates = certificates_in(sys::read_file(FdRef::cwd(), path));
        if (certificates.empty()) throw Error("'{}' contains no PEM certificate", path);
        return certificates;
    });
}

}  // namespace stockade::egress
