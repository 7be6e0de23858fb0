#include <map>

#include "oci/cli/command.hpp"
#include "oci/cli/prometheus.hpp"
#include "oci/extensions/egress/live.hpp"
#include "oci/reports/inspect.hpp"
#include "oci/state/roots.hpp"
#include "runtime/egress/event.hpp"
#include "runtime/snapshot/policy.hpp"
#include "runtime/snapshot/quota.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/log.hpp"

namespace stockade::cli {
namespace {

using egress::Counters;

// A part that cannot be measured is a warning, and is counted. The rest is still measured.
class Failures {
public:
    template <class Action>
    void attempt(std::string_view subject, const Action& action) {
        count_ += log::attempt([&] { in_context(subject, action); }) ? 0 : 1;
    }
    std::uint64_t count() const { return count_; }

private:
    std::uint64_t count_ = 0;
};

std::string measure_containers(const std::vector<std::string>& roots, Failures& failures) {
    using enum oci::Status;
    std::map<oci::Status, std::uint64_t> by_status{
        {creating, 0}, {created, 0}, {running, 0}, {paused, 0}, {stopped, 0}};
    std::map<std::string, std::uint64_t> by_layer;
    const auto count = [&](const std::string& root, const std::string& id) {
        auto folder = oci::Folder::find(root, id);
        auto record = folder ? oci::Container::read_record(*folder) : std::nullopt;
        if (!record) return;  // It was deleted meanwhile.
        const oci::Container container(std::move(*folder), std::move(*record));
        const oci::Status status = container.status();
        ++by_status[status];
        if (status == creating || status == stopped) return;
        for (const oci::InspectedLayer& layer : oci::inspect_on_host(container).layers) {
            by_layer[layer.name] += layer.in_force ? 1 : 0;
        }
    };
    for (const std::string& root : roots) {
        for (const std::string& id : oci::own_containers(root)) {
            failures.attempt(id, [&] { count(root, id); });
        }
    }
    Metric containers("stockade_containers", "Containers by status.");
    for (const auto& [status, number] : by_status) {
        containers.add({{"status", std::string(oci::name_of(status))}}, number);
    }
    Metric layers("stockade_containers_with_layer",
                  "Created, running and paused containers for which a layer is in force.");
    for (const auto& [name, number] : by_layer) layers.add({{"layer", name}}, number);
    return containers.text() + layers.text();
}

Metric::Labels labels_of(const std::string& root, const std::string& id,
                         const policy::Labels& names = {}) {
    return {{"id", id},         {"name", names.name},   {"namespace", names.pod_namespace},
            {"pod", names.pod}, {"image", names.image}, {"root", root}};
}

void add_verdicts(Metric& metric, const Metric::Labels& labels, const Counters& counters) {
    for (size_t kind = 0; kind < std::size(Counters::kinds); ++kind) {
        for (const egress::Verdict verdict : Counters::verdicts) {
            Metric::Labels all = labels;
            all.emplace_back("kind", Counters::kinds[kind]);
            all.emplace_back("verdict", name_of(verdict));
            metric.add(all, counters.decisions[kind][static_cast<size_t>(verdict)]);
        }
    }
}

std::string measure_egress(const std::vector<std::string>& roots, Failures& failures) {
    Metric up("stockade_egress_proxy_up", "1 if the proxy of a network namespace is running.");
    Metric verdicts("stockade_egress_verdicts_total",
                    "Refused lookups, ended connections and judged requests.");
    Metric sent("stockade_egress_sent_bytes_total", "Bytes sent on connections that have ended.");
    Metric received("stockade_egress_received_bytes_total",
                    "Bytes received on connections that have ended.");
    Metric open("stockade_egress_open_connections", "Connections that have not ended.");
    Metric restarts("stockade_egress_restarts_total", "Restarts of the proxy.");
    Metric lost("stockade_egress_lost_log_lines_total", "Lines that are missing from the log.");
    const auto measure = [&](const std::string& root, const oci::LiveEgress& live) {
        const oci::GuardedNetns& record = live.record();
        if (!live.has_running_monitor()) {
            return up.add(labels_of(root, record.owner), sys::find_process(record.proxy) ? 1 : 0);
        }
        const egress::Status status = live.status();
        const Metric::Labels labels = labels_of(root, record.owner, status.settings.labels);
        up.add(labels, status.proxy != 0 ? 1 : 0);
        add_verdicts(verdicts, labels, status.counters);
        sent.add(labels, status.counters.sent);
        received.add(labels, status.counters.received);
        open.add(labels, status.counters.open_connections);
        restarts.add(labels, status.restarts);
        lost.add(labels, status.lost_lines);
    };
    for (const std::string& root : roots) {
        for (const oci::LiveEgress& live : oci::LiveEgress::all(root)) {
            failures.attempt(live.record().owner, [&] { measure(root, live); });
        }
    }
    std::string text;
    for (const Metric* each : {&up, &verdicts, &sent, &received, &open, &restarts, &lost}) {
        text += each->text();
    }
    return text;
}

std::string measure_store(const oci::Settings& settings) {
    const policy::OperatorConfig config = oci::current_config(settings);
    if (!snapshot::has_store(config)) return {};
    const snapshot::StoreOptions options = snapshot::own_store(config, "");
    // Opening a store would make it.
    const bool exists = sys::status_at(FdRef::cwd(), options.path).has_value();
    Metric size("stockade_snapshot_store_bytes", "The size of all snapshot layers.");
    size.add({}, exists ? snapshot::stored_bytes(snapshot::Store(options)) : 0);
    Metric limit("stockade_snapshot_store_limit_bytes", "The operator's snapshots.maxBytes.");
    if (options.max_bytes) limit.add({}, *options.max_bytes);
    return size.text() + limit.text();
}

int metrics(const oci::Settings& settings, const Arguments& /*arguments*/) {
    const std::vector<std::string> roots = oci::state_roots(settings);
    Failures failures;
    std::string text = measure_containers(roots, failures);
    text += measure_egress(roots, failures);
    failures.attempt("the snapshot store", [&] { text += measure_store(settings); });
    Metric errors("stockade_scrape_errors", "Things that could not be measured this time.");
    errors.add({}, failures.count());
    sys::print(text + errors.text());
    return 0;
}

}  // namespace

extern constexpr Command metrics_command{
    .name = "metrics",
    .summary = "Print the node's figures in Prometheus's text format",
    .details =
        "Containers by status and by the layers in force, each egress proxy's verdicts, bytes\n"
        "and restarts, and the size of the snapshot store. Without --root it covers the usual\n"
        "state folders of all engines.",
    .run = metrics,
};

}  // namespace stockade::cli
