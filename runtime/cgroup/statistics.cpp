#include "runtime/cgroup/statistics.hpp"

#include <algorithm>
#include <cstdlib>

#include "runtime/cgroup/files.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cgroup {
namespace {

using json::Writer;
using Number = std::uint64_t;

constexpr Number unlimited = UINT64_MAX;

Number to_number(std::string_view word) {
    word = text::trim(word);
    return word == "max" ? unlimited : text::to_integer<Number>(word).value_or(0);
}

// One controller's files, which read as empty if the container has no such cgroup.
class Files {
public:
    Files(const Location& location, const char* controller)
        : directory_(location.find(controller)), v2_(location.on_v2_host()) {}

    bool v2() const { return v2_; }
    std::string text(std::string_view name) const {
        return directory_ == nullptr ? "" : try_read(directory_->file(name)).value_or("");
    }
    Number number(std::string_view name) const { return to_number(text(name)); }
    std::vector<std::string> names() const {
        if (directory_ == nullptr) return {};
        const Fd dir = sys::open_if_exists(FdRef::cwd(), directory_->path, O_RDONLY | O_DIRECTORY);
        return dir ? sys::list_directory(dir) : std::vector<std::string>();
    }

private:
    const Directory* directory_;
    bool v2_;
};

void unless_zero(Writer& out, const char* key, Number value) {
    if (value != 0) out.field(key, value);
}

void unless_empty(Writer& out, const char* key, const std::vector<Number>& values) {
    if (!values.empty()) out.key(key).list(values);
}

std::pair<std::string_view, std::string_view> cut(std::string_view word, char separator) {
    const size_t at = word.find(separator);
    return {word.substr(0, at), word.substr(at + 1)};
}

// From lines such as "some avg10=0.00 avg60=0.00 avg300=0.00 total=0".
void write_pressure(Writer& out, const Files& files, const char* name) {
    const std::string lines = files.v2() ? files.text(name) : "";
    if (lines.empty()) return;
    out.key("psi").object([&] {
        for (const char* kind : {"some", "full"}) {
            out.key(kind).object([&] {
                for (const auto word : text::words(text::value_after(lines, kind).value_or(""))) {
                    const auto [key, value] = cut(word, '=');
                    if (key == "total") {
                        out.field(key, to_number(value));
                    } else {
                        out.field(key, std::strtod(std::string(value).c_str(), nullptr));
                    }
                }
            });
        }
    });
}

void write_v1_cpu_usage(Writer& out, const Files& files) {
    const auto per_cpu = [&](const char* name) {
        std::vector<Number> values;
        const std::string line = files.text(name);
        for (const std::string_view word : text::words(line)) values.push_back(to_number(word));
        return values;
    };
    unless_zero(out, "total", files.number("cpuacct.usage"));
    unless_empty(out, "percpu", per_cpu("cpuacct.usage_percpu"));
    unless_empty(out, "percpu_kernel", per_cpu("cpuacct.usage_percpu_sys"));
    unless_empty(out, "percpu_user", per_cpu("cpuacct.usage_percpu_user"));
    const Number tick_ns = 1'000'000'000 / ::sysconf(_SC_CLK_TCK);
    const std::string ticks = files.text("cpuacct.stat");
    out.field("kernel", keyed_number(ticks, "system") * tick_ns);
    out.field("user", keyed_number(ticks, "user") * tick_ns);
}

void write_cpu(Writer& out, const Location& location) {
    const Files files(location, "cpu");
    const std::string stat = files.text("cpu.stat");
    const auto in_ns = [&](const char* key) { return keyed_number(stat, key) * 1000; };
    out.key("usage").object([&] {
        if (!files.v2()) return write_v1_cpu_usage(out, Files(location, "cpuacct"));
        unless_zero(out, "total", in_ns("usage_usec"));
        out.field("kernel", in_ns("system_usec")).field("user", in_ns("user_usec"));
    });
    out.key("throttling").object([&] {
        unless_zero(out, "periods", keyed_number(stat, "nr_periods"));
        unless_zero(out, "throttledPeriods", keyed_number(stat, "nr_throttled"));
        unless_zero(out, "throttledTime",
                    files.v2() ? in_ns("throttled_usec") : keyed_number(stat, "throttled_time"));
    });
    write_pressure(out, files, "cpu.pressure");
}

// Expands "0-2,5" to 0, 1, 2 and 5.
std::vector<Number> expand(std::string_view ranges) {
    std::vector<Number> members;
    for (const std::string_view range : text::words(ranges, ",\n")) {
        const auto [first, last] = cut(range, '-');
        for (Number each = to_number(first); each <= to_number(last); ++each) {
            members.push_back(each);
        }
    }
    return members;
}

void write_cpuset(Writer& out, const Location& location) {
    const Files files(location, "cpuset");
    unless_empty(out, "cpus", expand(files.text("cpuset.cpus")));
    unless_empty(out, "mems", expand(files.text("cpuset.mems")));
    for (const char* name : {"cpu_exclusive", "mem_hardwall", "mem_exclusive", "memory_migrate",
                             "memory_spread_page", "memory_spread_slab", "memory_pressure",
                             "sched_load_balance", "sched_relax_domain_level"}) {
        const std::string value = files.text(fmt::format("cpuset.{}", name));
        out.field(name, text::to_integer<std::int64_t>(text::trim(value)).value_or(0));
    }
}

struct Counter {
    Number limit = 0;
    Number usage = 0;
    Number peak = 0;
    Number failures = 0;

    void write_usage(Writer& out) const {
        unless_zero(out, "usage", usage);
        unless_zero(out, "max", peak);
        out.field("failcnt", failures);
    }
};

// `prefix` is such as "memory.swap".
Counter read_counter(const Files& files, const std::string& prefix) {
    const auto number = [&](const char* name) { return files.number(prefix + name); };
    if (files.v2()) {
        return {number(".max"), number(".current"), number(".peak"),
                keyed_number(files.text(prefix + ".events"), "max")};
    }
    return {number(".limit_in_bytes"), number(".usage_in_bytes"), number(".max_usage_in_bytes"),
            number(".failcnt")};
}

void write_memory(Writer& out, const Location& location) {
    const Files files(location, "memory");
    const auto write = [&](const char* key, const Counter& counter) {
        out.key(key).object([&] { counter.write_usage(out.field("limit", counter.limit)); });
    };
    const std::string stat = files.text("memory.stat");
    unless_zero(out, "cache", keyed_number(stat, files.v2() ? "file" : "cache"));
    const Counter memory = read_counter(files, "memory");
    write("usage", memory);
    if (files.v2()) {
        // The format is v1's, where swap includes memory. The two peaks cannot be added.
        const Counter swap = read_counter(files, "memory.swap");
        const bool limited = swap.limit != unlimited && memory.limit != unlimited;
        write("swap", {limited ? swap.limit + memory.limit : unlimited, swap.usage + memory.usage,
                       0, swap.failures});
    } else {
        write("swap", read_counter(files, "memory.memsw"));
        write("kernel", read_counter(files, "memory.kmem"));
        write("kernelTCP", read_counter(files, "memory.kmem.tcp"));
    }
    out.key("raw").object([&] {
        for (const std::string_view line : text::words(stat, "\n")) {
            const auto [key, value] = cut(line, ' ');
            out.field(key, to_number(value));
        }
    });
    write_pressure(out, files, "memory.pressure");
}

void write_pids(Writer& out, const Location& location) {
    const Files files(location, "pids");
    unless_zero(out, "current", files.number("pids.current"));
    const Number limit = files.number("pids.max");
    unless_zero(out, "limit", limit == unlimited ? 0 : limit);
}

void write_io_entry(Writer& out, std::string_view device, std::string_view operation,
                    std::string_view value) {
    out.object([&] {
        const auto [major_number, minor_number] = cut(device, ':');
        unless_zero(out, "major", to_number(major_number));
        unless_zero(out, "minor", to_number(minor_number));
        if (!operation.empty()) out.field("op", operation);
        unless_zero(out, "value", to_number(value));
    });
}

// From lines such as "8:0 rbytes=4096 wbytes=0 rios=1 wios=0".
void write_v2_io(Writer& out, const char* key, std::string_view stat, std::string_view unit) {
    if (stat.empty()) return;
    out.key(key).array([&] {
        for (const std::string_view line : text::words(stat, "\n")) {
            const auto words = text::words(line);
            for (const std::string_view word : words) {
                const auto [name, value] = cut(word, '=');
                if (name.empty() || name.substr(1) != unit || name[0] == 'd') continue;
                write_io_entry(out, words[0], name[0] == 'r' ? "Read" : "Write", value);
            }
        }
    });
}

// Parses lines such as "8:0 Read 4096". Each I/O scheduler has its own file for a figure, and the
// first file with data is used.
void write_v1_io(Writer& out, const char* key, const Files& files, const char* figure) {
    for (const char* policy : {"bfq.", "", "throttle."}) {
        const std::string lines = files.text(fmt::format("blkio.{}{}_recursive", policy, figure));
        if (lines.find(':') == std::string::npos) continue;
        out.key(key).array([&] {
            for (const std::string_view line : text::words(lines, "\n")) {
                const auto words = text::words(line);
                if (words.size() < 2 || words[0] == "Total") continue;
                write_io_entry(out, words[0], words.size() > 2 ? words[1] : "", words.back());
            }
        });
        return;
    }
}

void write_block_io(Writer& out, const Location& location) {
    const Files files(location, "blkio");
    if (files.v2()) {
        const std::string stat = files.text("io.stat");
        write_v2_io(out, "ioServiceBytesRecursive", stat, "bytes");
        write_v2_io(out, "ioServicedRecursive", stat, "ios");
        return write_pressure(out, files, "io.pressure");
    }
    constexpr std::pair<const char*, const char*> figures[] = {
        {"ioServiceBytesRecursive", "io_service_bytes"},
        {"ioServicedRecursive", "io_serviced"},
        {"ioQueueRecursive", "io_queued"},
        {"ioServiceTimeRecursive", "io_service_time"},
        {"ioWaitTimeRecursive", "io_wait_time"},
        {"ioMergedRecursive", "io_merged"},
        {"ioTimeRecursive", "time"},
        {"sectorsRecursive", "sectors"}};
    for (const auto& [key, figure] : figures) write_v1_io(out, key, files, figure);
}

void write_hugepages(Writer& out, const Location& location) {
    const Files files(location, "hugetlb");
    for (const std::string& name : files.names()) {
        const auto parts = text::split(name, '.');
        if (parts.size() != 3 || parts[0] != "hugetlb") continue;
        if (parts[2] != "current" && parts[2] != "usage_in_bytes") continue;
        const Counter counter = read_counter(files, fmt::format("hugetlb.{}", parts[1]));
        out.key(parts[1]).object([&] { counter.write_usage(out); });
    }
}

}  // namespace

void write_statistics(Writer& out, const Location& location) {
    constexpr std::pair<const char*, void (*)(Writer&, const Location&)> sections[] = {
        {"cpu", write_cpu},   {"cpuset", write_cpuset},  {"memory", write_memory},
        {"pids", write_pids}, {"blkio", write_block_io}, {"hugetlb", write_hugepages}};
    out.object([&] {
        for (const auto& section : sections) {
            out.key(section.first).object([&] { section.second(out, location); });
        }
        out.key("intel_rdt").object([&] {
            if (location.resctrl) resctrl::write_statistics(out, *location.resctrl);
        });
        // runc fills this only for interfaces that it made itself, which it never does.
        out.key("network_interfaces").null();
    });
}

}  // namespace stockade::cgroup
