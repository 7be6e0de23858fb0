#include <algorithm>
#include <climits>

#include "oci/cli/command.hpp"
#include "oci/extensions/egress/live.hpp"
#include "oci/state/container.hpp"
#include "runtime/cgroup/oom_watch.hpp"
#include "runtime/cgroup/statistics.hpp"
#include "runtime/egress/event.hpp"
#include "runtime/egress/settings.hpp"
#include "runtime/sys/clock.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/quantities.hpp"

namespace stockade::cli {
namespace {

using oci::Container;

constexpr Flag flags[] = {
    {"interval", 0, "TIME", "between two sets of statistics, such as 500ms or 1m (default 5s)"},
    {"stats", 0, "", "print the statistics once and exit"},
};

void print_event(const Container& container, std::string_view type) {
    json::Writer out;
    out.object([&] {
        out.field("type", type).field("id", container.id());
        if (type == "stats") cgroup::write_statistics(out.key("data"), container.record().cgroup);
    });
    sys::print(out.line());
}

// The notices of the container's egress monitor, if it has one.
class EgressWatch {
public:
    explicit EgressWatch(const Container& container) : id_(container.id()) {
        if (!container.record().uses(egress::key)) return;
        log::attempt([&] {
            const auto live = oci::LiveEgress::of(container.root(), id_);
            if (live.has_running_monitor()) notices_ = live.watch();
        });
    }

    pollfd poll_entry() const { return {.fd = notices_.get(), .events = POLLIN}; }

    void print_next() {
        const auto line = egress::receive_document(notices_);
        if (!line) notices_.reset();
        const egress::Event notice =
            line ? egress::Event::decode(*line, "a notice")
                 : egress::Event{.time = sys::timestamp(sys::Precision::nanoseconds),
                                 .kind = "died"};
        json::Writer out;
        const auto put = [&](std::string_view key, const std::string& value) {
            if (!value.empty()) out.field(key, value);
        };
        out.object([&] {
            out.field("type", "egress").field("id", id_).key("data").object([&] {
                out.field("time", notice.time).field("kind", notice.kind);
                put("reason", notice.decision.reason);
                put("error", notice.error);
                put("policy", notice.policy);
                put("floor", notice.floor);
                if (!notice.secrets.empty()) out.key("secrets").list(notice.secrets);
            });
        });
        sys::print(out.line());
    }

private:
    std::string id_;
    Fd notices_;
};

void follow(const Container& container, const sys::Process& init, std::int64_t interval_ms) {
    cgroup::OomWatch memory(container.cgroup());
    EgressWatch egress(container);
    std::int64_t due = sys::monotonic_ms() + interval_ms;
    for (;;) {
        pollfd sources[] = {
            {.fd = init.pidfd().get(), .events = POLLIN}, memory.poll_entry(), egress.poll_entry()};
        const auto wait_ms =
            static_cast<int>(std::clamp<std::int64_t>(due - sys::monotonic_ms(), 0, INT_MAX));
        sys::check(sys::retry([&] { return ::poll(sources, std::size(sources), wait_ms); }),
                   "wait for events");
        if (memory.has_run_out()) print_event(container, "oom");
        if (sources[0].revents != 0) return;
        if (sources[2].revents != 0) egress.print_next();
        if (sys::monotonic_ms() < due) continue;
        print_event(container, "stats");
        due = std::max(due + interval_ms, sys::monotonic_ms());
    }
}

int events(const oci::Settings& settings, const Arguments& arguments) {
    const std::string interval = arguments.value("interval").value_or("5s");
    const std::int64_t interval_ms = text::parse_duration_ms(interval).value_or(0);
    if (interval_ms == 0) {
        throw Error("--interval: '{}' is not a time above zero, such as 5s or 500ms", interval);
    }
    const auto container =
        Container::open(settings.root, arguments.operands()[0], oci::Access::look);
    const sys::Process init = container.init();
    if (!init) throw Error("container with id {} is not running", container.id());
    if (container.record().cgroup.directories.empty()) {
        throw Error("container {} has no cgroup to take statistics from", container.id());
    }
    if (arguments.is_on("stats")) {
        print_event(container, "stats");
    } else {
        follow(container, init, interval_ms);
    }
    return 0;
}

}  // namespace

extern constexpr Command events_command{
    .name = "events",
    .summary = "Follow a container's use of resources, and its running out of memory",
    .operands = "ID",
    .details =
        "Prints one JSON object a line, in runc's format, until the container stops. Its \"type\"\n"
        "is \"stats\", with the figures in \"data\", or \"oom\". The type \"egress\" tells of a\n"
        "restart of its proxy, and of a change of its policy or secrets.",
    .flags = flags,
    .min_operands = 1,
    .max_operands = 1,
    .runc_log_format = true,
    .run = events,
};

}  // namespace stockade::cli
