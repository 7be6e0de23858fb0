#include "runtime/snapshot/baseline.hpp"

#include <algorithm>

#include "runtime/sys/digest.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::snapshot {
namespace {

// The file is this heading, then each path and its fingerprint. Each of them ends in a NUL.
constexpr std::string_view heading = "stockade baseline ";
constexpr int baseline_format = 1;
constexpr const char* unknown = "unknown";
// A larger file is recognised by its size and time, so that a save stays quick.
constexpr off_t max_digested_size = off_t{16} << 20;

std::int64_t nanoseconds(const timespec& time) {
    constexpr std::int64_t limit = INT64_MAX / 1'000'000'000 - 1;
    return std::clamp<std::int64_t>(time.tv_sec, -limit, limit) * 1'000'000'000 + time.tv_nsec;
}

const Node* directory_or_null(const std::optional<Node>& node) {
    return node && node->is_directory() ? &*node : nullptr;
}

// One directory in each tree. Those that a tree lacks are null.
struct Place {
    std::string path;
    const Node* writes = nullptr;  // Null where the container removed the whole directory.
    const Node* earlier = nullptr;
    const Node* host = nullptr;
    bool entries_changed = false;  // The host has added or removed names here since.
    bool moved = false;            // The host has put this directory or a parent here since.
};

struct Recorder {
    std::map<std::string, std::string>& files;
    std::int64_t began_ns;

    bool is_later(const timespec& time) const { return nanoseconds(time) > began_ns; }

    bool has_changed(const Node& file) const {
        const struct stat now = sys::status_of(file.descriptor());
        // A directory's two times are equal if only its entries changed.
        return is_later(now.st_ctim) &&
               (!file.is_directory() || nanoseconds(now.st_ctim) != nanoseconds(now.st_mtim));
    }

    void record_directory(const Place& place) {
        if (place.earlier != nullptr && place.earlier->hides_image()) return;
        const bool hides_host = place.writes == nullptr || place.writes->hides_image();
        const Node* listed = hides_host ? place.host : place.writes;
        if (listed == nullptr) return;
        for (const std::string& name : listed->names()) {
            try {
                record_entry(place, name);
            } catch (const Error&) {
                // It is unreadable or a mount point, so `apply` must not overwrite it.
                files.emplace(place.path + "/" + name, unknown);
            }
        }
    }

    void record_entry(const Place& parent, const std::string& name) {
        const auto child = [&](const Node* dir) {
            return dir != nullptr ? dir->child(name) : std::nullopt;
        };
        const auto earlier = child(parent.earlier);
        if (earlier && !earlier->is_directory()) return;
        const auto written = child(parent.writes);
        const auto host = child(parent.host);
        Place place{parent.path + "/" + name, directory_or_null(written),
                    directory_or_null(earlier), directory_or_null(host), parent.entries_changed};
        if (host) {
            // The time is checked after the content was read, in case it changes meanwhile.
            const std::string state = fingerprint(*host);
            place.moved = parent.moved || has_changed(*host) ||
                          (!earlier && written && written->is_directory() &&
                           written->is_copy_of_another(*host));
            place.entries_changed = is_later(host->status().st_mtim);
            if (!earlier) files.emplace(place.path, place.moved ? unknown : state);
        } else if (!earlier && written && parent.entries_changed && written->was_copied_up()) {
            // The container changed a file that the host has deleted since.
            files.emplace(place.path, unknown);
        }
        if (place.host != nullptr || place.writes != nullptr) record_directory(place);
    }
};

}  // namespace

std::string fingerprint(const Node& file) {
    const struct stat& status = file.status();
    if (file.is_directory()) return fmt::format("directory {:o}", status.st_mode & ACCESSPERMS);
    if (S_ISLNK(status.st_mode)) return "link " + text::short_digest(file.link_target());
    if (!S_ISREG(status.st_mode))
        return fmt::format("node {:o} {}", status.st_mode, status.st_rdev);
    const std::string content = status.st_size > max_digested_size
                                    ? fmt::format("at {}", nanoseconds(status.st_mtim))
                                    : text::short_digest(sys::read_all(
                                          file.open_content(), file.name(), 2 * max_digested_size));
    return fmt::format("file {:o} {} {}", status.st_mode & ALLPERMS, status.st_size, content);
}

Baseline Baseline::read(std::string_view text, const std::string& source) {
    const auto fields = text::split(text, '\0');
    const auto version = text.starts_with(heading)
                             ? text::to_integer<int>(fields[0].substr(heading.size()))
                             : std::nullopt;
    if (version > baseline_format) {
        throw NewerFormat("{}: has version {}; this Stockade knows {}", source, *version,
                          baseline_format);
    }
    if (version != baseline_format || fields.size() % 2 != 0 || !fields.back().empty()) {
        throw Error("{}: not a volume's baseline", source);
    }
    Baseline baseline;
    for (size_t i = 1; i + 1 < fields.size(); i += 2)
        baseline.files_.emplace(fields[i], fields[i + 1]);
    return baseline;
}

std::string Baseline::text() const {
    std::string out = fmt::format("{}{}", heading, baseline_format) + '\0';
    for (const auto& [path, state] : files_) out.append(path).append(1, '\0').append(state) += '\0';
    if (out.size() > max_baseline_size) throw Error("too many files of a volume were changed");
    return out;
}

std::string_view Baseline::at(const std::string& path) const {
    const auto found = files_.find(path);
    return found != files_.end() ? found->second : std::string_view();
}

bool Baseline::had_directory(const std::string& path) const {
    return at(path).starts_with("directory ");
}

void Baseline::extend(const Node& writes, const Node* earlier, const Node& host,
                      std::int64_t began_ns, bool host_was_replaced) {
    Recorder recorder{files_, began_ns};
    recorder.record_directory(
        {"", &writes, earlier, &host, recorder.is_later(host.status().st_mtim), host_was_replaced});
}

}  // namespace stockade::snapshot
