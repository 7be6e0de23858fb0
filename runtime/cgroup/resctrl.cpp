#include "runtime/cgroup/resctrl.hpp"

#include <algorithm>

#include "runtime/cgroup/files.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::resctrl {
namespace {

// In the order that the spec gives.
std::string schemata_of(const IntelRdt& config) {
    std::string lines;
    for (const std::string* line : {&config.l3_cache_schema, &config.mem_bw_schema}) {
        if (!line->empty()) lines += *line + '\n';
    }
    for (const std::string& line : config.schemata) lines += line + '\n';
    return lines;
}

// One domain's share of one resource, from a line such as "L3:0=7f0;1=1f".
struct Share {
    std::string domain;  // "L3:0"
    std::string value;   // Without the padding that the kernel adds.
};

// A later share of a domain replaces an earlier one.
std::vector<Share> shares_in(std::string_view schemata) {
    std::vector<Share> shares;
    for (const std::string_view line : text::words(schemata, "\n")) {
        const size_t colon = line.find(':');
        for (const std::string_view item : text::words(line.substr(colon + 1), ";")) {
            const size_t equals = item.find('=');
            std::string value = text::lower(text::trim(item.substr(equals + 1)));
            if (value.starts_with("0x")) value.erase(0, 2);
            value.erase(0, value.find_first_not_of('0'));
            std::string domain = fmt::format("{}:{}", text::trim(line.substr(0, colon)),
                                             text::trim(item.substr(0, equals)));
            std::erase_if(shares, [&](const Share& each) { return each.domain == domain; });
            shares.push_back({std::move(domain), std::move(value)});
        }
    }
    return shares;
}

void require_same_schemata(const ResctrlGroup& group, const IntelRdt& config) {
    const std::vector<Share> present =
        shares_in(sys::read_file(FdRef::cwd(), sys::join_path(group.path, "schemata")));
    for (const Share& wanted : shares_in(schemata_of(config))) {
        const auto found = std::ranges::find(present, wanted.domain, &Share::domain);
        if (found == present.end() || found->value != wanted.value) {
            throw Error("linux.intelRdt: the group '{}' exists with another value for {}",
                        config.clos_id, wanted.domain);
        }
    }
}

// The kernel explains its last refusal in a file.
[[noreturn]] void throw_refusal(const ResctrlGroup& group, int error, const std::string& action) {
    const std::string status =
        try_read(sys::join_path(group.root, "info/last_cmd_status")).value_or("ok");
    if (text::trim(status) == "ok") throw SysError(error, "linux.intelRdt: {}", action);
    throw SysError(error, "linux.intelRdt: {} ({})", action, text::trim(status));
}

bool make_group(const ResctrlGroup& group, const std::string& path) {
    if (::mkdir(path.c_str(), 0755) == 0) return true;
    const int error = errno;
    if (error != EEXIST) throw_refusal(group, error, fmt::format("make '{}'", path));
    return false;
}

void remove_group(const std::string& path) {
    if (::rmdir(path.c_str()) < 0 && errno != ENOENT) throw SysError(errno, "remove '{}'", path);
}

}  // namespace

ResctrlGroup place(const std::string& root, const IntelRdt& config, const std::string& id) {
    const std::string& name = config.clos_id.empty() ? id : config.clos_id;
    ResctrlGroup group{.root = root, .path = root};
    if (name != "/") {
        if (name == "." || name == ".." || name.find('/') != std::string::npos) {
            throw Error("linux.intelRdt.closID: '{}' is not a valid name", name);
        }
        group.path = sys::join_path(root, name);
    }
    const bool exists = sys::status_at(FdRef::cwd(), group.path).has_value();
    if (!exists && !config.clos_id.empty() && schemata_of(config).empty()) {
        throw Error("linux.intelRdt.closID: there is no group '{}', nor schemata to make it from",
                    name);
    }
    group.owned = config.clos_id.empty() && !exists;
    if (config.enable_monitoring) {
        group.monitor = sys::join_path(group.path, "mon_groups/" + id);
        if (sys::status_at(FdRef::cwd(), group.monitor)) {
            throw Error("linux.intelRdt.enableMonitoring: '{}' exists already", group.monitor);
        }
    }
    return group;
}

void create(const ResctrlGroup& group, const IntelRdt& config) {
    const bool is_new = make_group(group, group.path);
    if (is_new || config.clos_id.empty()) {
        try {
            write_schemata(group, config);
        } catch (const Error&) {
            // A shared group outlives the container, so do not leave it with the wrong shares.
            if (is_new) remove_group(group.path);
            throw;
        }
    } else if (!schemata_of(config).empty()) {
        require_same_schemata(group, config);
    }
    if (!group.monitor.empty()) make_group(group, group.monitor);
}

void add(const ResctrlGroup& group, pid_t pid) {
    for (const std::string* path : {&group.path, &group.monitor}) {
        if (path->empty()) continue;
        const int error = try_write(sys::join_path(*path, "tasks"), std::to_string(pid));
        if (error != 0) throw_refusal(group, error, fmt::format("join '{}'", *path));
    }
}

void write_schemata(const ResctrlGroup& group, const IntelRdt& config) {
    // One at a time, since the kernel refuses a write that names a domain twice.
    const std::string lines = schemata_of(config);
    if (lines.empty()) return;
    const Fd file = sys::open_at(FdRef::cwd(), sys::join_path(group.path, "schemata"), O_WRONLY);
    for (const std::string_view line : text::words(lines, "\n")) {
        const std::string ended = std::string(line) + '\n';
        if (::write(file.get(), ended.data(), ended.size()) >= 0) continue;
        const int error = errno;
        throw_refusal(group, error, fmt::format("set '{}'", line));
    }
}

void remove(const ResctrlGroup& group) {
    if (!group.monitor.empty()) remove_group(group.monitor);
    if (group.owned) remove_group(group.path);
}

}  // namespace stockade::cgroup::resctrl
