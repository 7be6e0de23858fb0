#include "runtime/cgroup/files.hpp"
#include "runtime/cgroup/statistics.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup::resctrl {
namespace {

using Names = std::initializer_list<const char*>;

std::string read(const std::string& folder, std::string_view name) {
    return std::string(text::trim(try_read(sys::join_path(folder, name)).value_or("")));
}

// A counter that the hardware could not give reads "Unavailable", and is left out.
void write_numbers(json::Writer& out, const std::string& folder, Names files) {
    for (const char* file : files) {
        out.field(file, text::to_integer<std::uint64_t>(read(folder, file)));
    }
}

void write_schemas(json::Writer& out, const ResctrlGroup& group, std::string_view key,
                   std::string_view resource) {
    for (const auto& [folder, suffix] : {std::pair(group.root, "_root"), {group.path, ""}}) {
        const std::string schemata = read(folder, "schemata");
        for (const std::string_view line : text::words(schemata, "\n")) {
            if (!text::trim(line).starts_with(resource)) continue;
            out.field(fmt::format("{}_schema{}", key, suffix), text::trim(line));
        }
    }
}

// One object for each cache domain.
void write_monitoring(json::Writer& out, const char* key, const std::string& folder, Names files) {
    const Fd dir = sys::open_if_exists(FdRef::cwd(), folder, O_RDONLY | O_DIRECTORY);
    if (!dir) return;
    std::vector<std::string> domains = sys::list_directory(dir);
    std::erase_if(domains, [&](const std::string& domain) {
        return !sys::status_at(dir, sys::join_path(domain, *files.begin()));
    });
    if (domains.empty()) return;
    out.key(key).array([&] {
        for (const std::string& domain : domains) {
            out.object([&] { write_numbers(out, sys::join_path(folder, domain), files); });
        }
    });
}

}  // namespace

void write_statistics(json::Writer& out, const ResctrlGroup& group) {
    const std::string cache = sys::join_path(group.root, "info/L3");
    if (sys::status_at(FdRef::cwd(), cache)) {
        out.key("l3_cache_info").object([&] {
            out.field("cbm_mask", read(cache, "cbm_mask"));
            write_numbers(out, cache, {"min_cbm_bits", "num_closids"});
        });
        write_schemas(out, group, "l3_cache", "L3:");
    }
    const std::string bandwidth = sys::join_path(group.root, "info/MB");
    if (sys::status_at(FdRef::cwd(), bandwidth)) {
        out.key("mem_bw_info").object([&] {
            write_numbers(out, bandwidth,
                          {"bandwidth_gran", "delay_linear", "min_bandwidth", "num_closids"});
        });
        write_schemas(out, group, "mem_bw", "MB:");
    }
    const std::string schemata = read(group.path, "schemata");
    out.key("schemata").array([&] {
        for (const std::string_view line : text::words(schemata, "\n")) out.value(text::trim(line));
    });
    const std::string data =
        sys::join_path(group.monitor.empty() ? group.path : group.monitor, "mon_data");
    write_monitoring(out, "mbm_stats", data, {"mbm_total_bytes", "mbm_local_bytes"});
    write_monitoring(out, "cmt_stats", data, {"llc_occupancy"});
}

}  // namespace stockade::cgroup::resctrl
