// containerd's CRI plugin, whose runtime handlers Kubernetes picks by RuntimeClass.
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "oci/reports/engines/config.hpp"
#include "oci/reports/engines/engine.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/process.hpp"
#include "runtime/sys/self.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::oci::engines {
namespace {

constexpr const char* main_path = "/etc/containerd/config.toml";
// The plugin that has the handlers, up to version 2 of the format and from version 3.
constexpr std::string_view old_plugin = "io.containerd.grpc.v1.cri";
constexpr std::string_view new_plugin = "io.containerd.cri.v1.runtime";

std::string runtimes_of(std::string_view plugin) {
    return fmt::format("plugins.{}.containerd.runtimes.", plugin);
}

// 0 if containerd is not on PATH.
int installed_major_version() {
    const auto program = sys::find_program("containerd");
    if (!program) return 0;
    // It prints "containerd PACKAGE VERSION COMMIT", and some builds put a "v" before VERSION.
    const std::string output = sys::run_program(*program, {"containerd", "--version"}).output;
    const std::vector<std::string_view> words = text::words(output);
    if (words.size() < 3) return 0;
    const std::vector<std::string_view> numbers = text::words(words[2], "v.");
    return numbers.empty() ? 0 : text::to_integer<int>(numbers[0]).value_or(0);
}

struct File {
    std::string path;
    Config config;

    int version() const { return text::to_integer<int>(config.value("version")).value_or(1); }

    // The plugin whose handlers count. containerd 2 moves those of an older file to the new
    // plugin, unless the file has any there already.
    std::string_view plugin() const {
        if (version() >= 3) return new_plugin;
        const bool has_new = config.has_table(runtimes_of(new_plugin));
        return has_new && installed_major_version() >= 2 ? new_plugin : old_plugin;
    }
};

// The main file and all that it imports, in the order in which containerd merges them.
std::vector<File> read_files() {
    std::vector<File> files{{main_path}};
    for (size_t next = 0; next < files.size(); ++next) {
        files[next].config.read(files[next].path);
        const std::string folder = sys::parent_of(files[next].path);
        for (std::string pattern : files[next].config.values("imports")) {
            if (!pattern.starts_with('/')) pattern = sys::join_path(folder, pattern);
            for (const std::string& path : matching_files(sys::clean_path(pattern))) {
                if (std::ranges::count(files, path, &File::path) == 0) files.push_back({path});
            }
        }
    }
    return files;
}

// The settings of all handlers, with keys that start at the handler's name.
Config merge_handlers(const std::vector<File>& files) {
    Config handlers;
    for (const File& file : files) handlers.add_table(file.config, runtimes_of(file.plugin()));
    return handlers;
}

// The names of those in `handlers` that run this program.
std::vector<std::string> ours_among(const Config& handlers) {
    return handlers.tables_where(".options.BinaryName", is_our_program);
}

// containerd 1 does not merge a plugin's settings: the last file that has any replaces them all.
const File* replacement_of(const File& file, const std::vector<File>& files) {
    const std::string table = fmt::format("plugins.{}.", old_plugin);
    const auto last = std::find_if(files.rbegin(), files.rend(), [&](const File& each) {
        return &each == &file || each.config.has_table(table);
    });
    if (&*last == &file || file.version() >= 3) return nullptr;
    return installed_major_version() == 1 ? &*last : nullptr;
}

// Why containerd would not offer the handlers that are written in `file`, if it would not.
std::optional<Diagnosis> find_obstacle(const File& file, const std::vector<File>& files) {
    const auto disables = [](const File& each) {
        return std::ranges::any_of(each.config.values("disabled_plugins"), [](const auto& name) {
            return name == "cri" || name == old_plugin || name == new_plugin;
        });
    };
    if (const auto off = std::ranges::find_if(files, disables); off != files.end()) {
        return Diagnosis::broken("its CRI plugin is disabled, so it runs no pods",
                                 "remove that plugin from disabled_plugins in " + off->path);
    }
    // containerd 1 has one version for all files. containerd 2 takes either name in version 1.
    const bool is_version_1 =
        std::ranges::all_of(files, [](const File& each) { return each.version() < 2; });
    if (is_version_1 && !file.config.settings().empty() && installed_major_version() < 2) {
        return Diagnosis::broken(
            file.path + " is in version 1 of the format, which names its plugins differently",
            "start again from 'containerd config default'");
    }
    if (const File* later = replacement_of(file, files)) {
        return Diagnosis::broken(
            fmt::format("containerd 1 replaces the handlers in {} with those of {}", file.path,
                        later->path),
            "put ours in " + later->path);
    }
    return std::nullopt;
}

std::string setup() {
    const std::vector<File> files = read_files();
    const File& main = files.front();
    const Config handlers = merge_handlers(files);
    if (const auto obstacle = find_obstacle(main, files)) {
        log::warn("containerd: {}; {}", obstacle->detail, obstacle->cure);
    }
    if (handlers.has_table("stockade.")) {
        log::warn("containerd already has a handler 'stockade'; replace it, do not add a second");
    }
    const bool has_runc = handlers.has_table("runc.");
    const bool systemd = has_runc ? handlers.has("runc.options.SystemdCgroup", "true")
                                  : ::access("/run/systemd/system", F_OK) == 0;

    std::string setup = fmt::format(
        "# Append to {}, and restart containerd.\n"
        "# SystemdCgroup must agree with the kubelet's cgroupDriver.\n"
        "# ctr reads none of this. There, use: ctr run --runc-binary {}\n",
        main_path, quoted(sys::executable_path()));
    // Every containerd since 1.3 reads this version.
    if (main.config.settings().empty()) setup += "version = 2\n";
    const std::string_view plugin = main.plugin();
    const auto add_handler = [&](std::string_view name, std::string_view lines,
                                 std::string_view options) {
        setup += fmt::format(
            "\n[plugins.\"{0}\".containerd.runtimes.{1}]\n"
            "runtime_type = \"io.containerd.runc.v2\"\n{2}"
            "[plugins.\"{0}\".containerd.runtimes.{1}.options]\n{3}SystemdCgroup = {4}\n",
            plugin, name, lines, options, systemd);
    };
    const auto add_ours = [&](std::string_view name, const std::string& program) {
        add_handler(
            name,
            "# Without this, pods run as if they had no annotations.\n"
            "pod_annotations = [\"io.stockade.*\"]\n",
            fmt::format("BinaryName = {}\nRoot = \"/run/containerd/stockade\"\n", quoted(program)));
    };
    // Naming any handler removes containerd's built-in one.
    if (!has_runc) add_handler("runc", "", "");
    add_ours("stockade", sys::executable_path());
    add_ours("stockade-strict", link_for("strict"));
    setup += vm_runtime_class();
    add_ours("stockade-vm", link_for("vm"));
    return setup;
}

// What is wrong with the place of our handlers in `file`, if anything is.
std::optional<Diagnosis> examine_file(const File& file, const std::vector<File>& files) {
    const auto ours_under = [&](std::string_view name) {
        Config handlers;
        handlers.add_table(file.config, runtimes_of(name));
        return ours_among(handlers);
    };
    const std::string_view plugin = file.plugin();
    if (!ours_under(plugin).empty()) return find_obstacle(file, files);
    const auto misplaced = ours_under(plugin == old_plugin ? new_plugin : old_plugin);
    if (misplaced.empty()) return std::nullopt;
    return Diagnosis::broken(fmt::format("the handler '{}' belongs under the plugin {}, as "
                                         "containerd reads no other's handlers in {}",
                                         misplaced.front(), plugin, file.path),
                             "replace the handler with what 'stockade setup containerd' prints");
}

std::vector<Diagnosis> examine() {
    const std::vector<File> files = read_files();
    for (const File& file : files) {
        if (const auto fault = examine_file(file, files)) return {*fault};
    }
    const auto passes_ours = [](const std::string& pattern) {
        return ::fnmatch(pattern.c_str(), "io.stockade.egress", 0) == 0 &&
               ::fnmatch(pattern.c_str(), "io.stockade.landlock.name", 0) == 0;
    };
    const Config handlers = merge_handlers(files);
    const std::vector<std::string> ours = ours_among(handlers);
    for (const std::string& name : ours) {
        if (std::ranges::none_of(handlers.values(name + ".pod_annotations"), passes_ours)) {
            return {Diagnosis::broken(
                fmt::format("the handler '{}' drops our annotations, so its pods run without them",
                            name),
                R"(add pod_annotations = ["io.stockade.*"] to it)")};
        }
        if (const auto fault = examine_handler(name, handlers.value(name + ".options.BinaryName"),
                                               policy::OperatorConfig::Engine::containerd)) {
            return {*fault};
        }
    }
    if (ours.empty()) return {};
    return {Diagnosis::ok("set up")};
}

}  // namespace

constexpr Engine containerd{"containerd", setup, examine};

}  // namespace stockade::oci::engines
