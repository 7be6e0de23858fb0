#include "runtime/library/config.hpp"

#include <cstdlib>

#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_choice.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"

namespace stockade {
namespace {

using Kind = JailConfig::Mount::Kind;

constexpr int format_version = 1;
constexpr size_t max_config_size = size_t{1} << 20;

// In the order of their enums.
constexpr std::string_view profile_names[] = {"default", "vmm", "vcpu"};
constexpr std::string_view kind_names[] = {"bind", "ro-bind", "tmpfs", "proc"};

JailConfig::Mount decode_mount(const json::Node& node) {
    node.allow_only({"type", "source", "destination"});
    return {json::read_choice<Kind>(node.required("type"), kind_names), node["source"].string(),
            node.required("destination").string()};
}

}  // namespace

JailConfig& JailConfig::add_bind_mount(std::string source, std::string destination) {
    mounts.push_back({Kind::bind, std::move(source), std::move(destination)});
    return *this;
}

JailConfig& JailConfig::add_readonly_bind_mount(std::string source, std::string destination) {
    mounts.push_back({Kind::readonly_bind, std::move(source), std::move(destination)});
    return *this;
}

JailConfig& JailConfig::add_tmpfs(std::string destination) {
    mounts.push_back({Kind::tmpfs, {}, std::move(destination)});
    return *this;
}

JailConfig& JailConfig::map_to_user(uid_t uid, gid_t gid) {
    user = User{uid, gid};
    return *this;
}

JailConfig& JailConfig::allow_syscall(std::string name) {
    extra_syscalls.push_back(std::move(name));
    return *this;
}

JailConfig& JailConfig::add_landlock(std::string policy) {
    landlock.push_back(std::move(policy));
    return *this;
}

std::string JailConfig::to_json() const {
    json::Writer out;
    out.object([&] {
        out.field("version", format_version);
        out.field("profile", profile_names[static_cast<size_t>(profile)]);
        out.key("mounts").array([&] {
            for (const Mount& mount : mounts) {
                out.object([&] {
                    out.field("type", kind_names[static_cast<size_t>(mount.kind)]);
                    if (!mount.source.empty()) out.field("source", mount.source);
                    out.field("destination", mount.destination);
                });
            }
        });
        if (user)
            out.key("user").object([&] { out.field("uid", user->uid).field("gid", user->gid); });
        out.key("extraSyscalls").list(extra_syscalls);
        if (!landlock.empty()) out.key("landlock").list(landlock);
        out.field("shareNetwork", share_network).field("strict", strict);
        out.field("deferFilter", defer_filter).field("noJail", no_jail);
    });
    return out.line();
}

JailConfig JailConfig::from_json(const std::string& text, const std::string& source) {
    const json::Document document(text, source, json::Encoding::any_bytes);
    const json::Node root = document.root();
    // First, since another version may have other keys.
    json::read_version(root, format_version);
    root.allow_only({"version", "profile", "mounts", "user", "extraSyscalls", "landlock",
                     "shareNetwork", "strict", "deferFilter", "noJail"});
    JailConfig config{.profile = json::read_choice<Profile>(root["profile"], profile_names),
                      .mounts = root["mounts"].list(decode_mount),
                      .extra_syscalls = root["extraSyscalls"].strings(),
                      .landlock = root["landlock"].strings(),
                      .share_network = root["shareNetwork"].boolean(),
                      .strict = root["strict"].boolean(),
                      .defer_filter = root["deferFilter"].boolean(),
                      .no_jail = root["noJail"].boolean()};
    if (const json::Node ids = root["user"]) {
        ids.allow_only({"uid", "gid"});
        config.map_to_user(ids.required("uid").integer<uid_t>(),
                           ids.required("gid").integer<gid_t>());
    }
    return config;
}

std::optional<JailConfig> read_jail_config() {
    // A close-on-exec descriptor was not inherited: the program has opened it itself.
    if (::fcntl(jail_config_descriptor, F_GETFD) != 0) return std::nullopt;
    auto config = library::read_config(FdRef(jail_config_descriptor));
    if (config) ::close(jail_config_descriptor);
    return config;
}

namespace library {

std::optional<JailConfig> read_config(FdRef file) {
    struct stat status{};
    if (::fstat(file.get(), &status) < 0) return std::nullopt;
    if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode)) {
        return std::nullopt;
    }
    const std::string source = fmt::format("descriptor {}", file.get());
    const std::string text = sys::read_all(file, source, max_config_size);
    if (text.empty()) return std::nullopt;
    return JailConfig::from_json(text, source);
}

bool is_switched_off(const JailConfig& config) {
    // secure_getenv keeps the caller of a setuid program from switching its jail off.
    const char* value = ::secure_getenv("STOCKADE_NO_JAIL");
    return config.no_jail || (value != nullptr && std::string_view(value) == "1");
}

seccomp::Builtin builtin_of(Profile profile) {
    if (profile == Profile::standard) return seccomp::Builtin::ordinary;
    return profile == Profile::vmm ? seccomp::Builtin::vmm : seccomp::Builtin::vcpu;
}

}  // namespace library
}  // namespace stockade
