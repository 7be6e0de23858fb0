#include "oci/checkpoint/dump.hpp"
#include "oci/cli/command.hpp"
#include "oci/cli/snapshot_reports.hpp"
#include "oci/extensions/policies.hpp"
#include "oci/extensions/snapshot/save.hpp"
#include "oci/state/freeze.hpp"
#include "runtime/policy/written.hpp"
#include "runtime/snapshot/archiver_request.hpp"
#include "runtime/snapshot/collect.hpp"
#include "runtime/snapshot/damage.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::cli {
namespace {

using oci::Settings;
using snapshot::Store;

// A killed save may have left a container frozen.
template <void (*Action)(const Settings&, const Arguments&)>
int after_recovery(const Settings& settings, const Arguments& arguments) {
    oci::thaw_all_abandoned(settings.root);
    Action(settings, arguments);
    return 0;
}

Store store_for(const Settings& settings, const Arguments& arguments) {
    return oci::open_store(settings, arguments.value("namespace").value_or(""));
}

ReportFormat format_of(const Arguments& arguments) {
    return arguments.choice("format", {"table", "json"}) == "json" ? ReportFormat::json
                                                                   : ReportFormat::table;
}

void save(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    oci::DumpMemory dump_memory;
    if (arguments.is_on("memory")) {
        dump_memory = [&](const oci::Container& container, const std::string& images,
                          const std::function<void()>& then) {
            using enum criu::Options::Switch;
            oci::dump(settings, container,
                      {.images = images,
                       .work = container.folder().path() + "/criu",
                       .switches = {leave_running, file_locks}},
                      then);
        };
    }
    sys::print(oci::save_snapshot(settings, operands[0], operands[1], dump_memory) + "\n");
}

void list(const Settings& settings, const Arguments& arguments) {
    print_snapshots(store_for(settings, arguments), format_of(arguments));
}

void inspect(const Settings& settings, const Arguments& arguments) {
    print_snapshot(store_for(settings, arguments), arguments.operands()[0], format_of(arguments));
}

// A snapshot's name or id comes before a container's id.
oci::Changes changes_of(const Settings& settings, const Store& store, const std::string& word) {
    const bool is_snapshot = snapshot::is_layer_id(word)
                                 ? sys::status_at(store.folder(), "layers/" + word).has_value()
                                 : policy::is_name(word) && store.find_name(word);
    if (!is_snapshot) {
        return in_context(fmt::format("there is no snapshot '{}'", word),
                          [&] { return oci::changes_of_container(settings, word); });
    }
    oci::Changes changes{store.chain(word)};
    changes.open = [&store, layers = changes.chain.layers] { return store.trees(layers); };
    return changes;
}

void diff(const Settings& settings, const Arguments& arguments) {
    const auto& words = arguments.operands();
    const Store store = store_for(settings, arguments);
    const auto before =
        words.size() == 2 ? std::optional(changes_of(settings, store, words[0])) : std::nullopt;
    print_changes(before,
                  arguments.is_on("container") ? oci::changes_of_container(settings, words.back())
                                               : changes_of(settings, store, words.back()),
                  format_of(arguments));
}

void apply(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    // A relative path suits `stockade jail`, which shows a project at its own path.
    const std::string volume = operands[1].starts_with('/')
                                   ? operands[1]
                                   : sys::join_path(sys::real_path("."), operands[1]);
    apply_and_print(store_for(settings, arguments), operands[0], volume, operands[2],
                    {.dry_run = arguments.is_on("dry-run"), .force = arguments.is_on("force")},
                    format_of(arguments));
}

void rollback(const Settings& settings, const Arguments& arguments) {
    oci::roll_back(settings, arguments.operands()[0], arguments.operands()[1]);
}

std::vector<jail::IdRange> id_ranges(const Arguments& arguments, const std::string& flag) {
    std::vector<jail::IdRange> ranges;
    for (const std::string& each : arguments.values(flag)) {
        ranges.push_back(in_context("--" + flag, [&] { return snapshot::parse_id_range(each); }));
    }
    return ranges;
}

snapshot::Owners owners_for(const Arguments& arguments) {
    jail::IdMaps maps{id_ranges(arguments, "uidmap"), id_ranges(arguments, "gidmap")};
    if (maps.gids.empty()) maps.gids = maps.uids;
    if (maps.uids.empty()) maps.uids = maps.gids;
    return maps.uids.empty() ? snapshot::Owners::usual() : snapshot::Owners::of_container(maps);
}

// The companion takes an empty name for none.
std::string new_name(const Store& store, const std::string& name) {
    store.require_free(name);
    return name;
}

void export_layer(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    snapshot::become_archiver("export", {.store = store_for(settings, arguments).options(),
                                         .name = operands[0],
                                         .file = operands[1],
                                         .since = arguments.value("since").value_or("")});
}

void import_layer(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    const Store store = store_for(settings, arguments);
    snapshot::become_archiver("import", {.store = store.options(),
                                         .name = new_name(store, operands[1]),
                                         .owners = owners_for(arguments),
                                         .file = operands[0],
                                         .parent = arguments.value("parent").value_or("")});
}

registry::Access registry_access(const Settings& settings) {
    return registry::Settings::read(oci::current_config(settings)).access;
}

void push(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    snapshot::become_archiver("push", {.store = store_for(settings, arguments).options(),
                                       .name = operands[0],
                                       .reference = operands[1],
                                       .base = arguments.value("base").value_or(""),
                                       .access = registry_access(settings)});
}

void pull(const Settings& settings, const Arguments& arguments) {
    const auto& operands = arguments.operands();
    const Store store = store_for(settings, arguments);
    snapshot::become_archiver("pull", {.store = store.options(),
                                       .name = new_name(store, operands[1]),
                                       .owners = owners_for(arguments),
                                       .reference = operands[0],
                                       .access = registry_access(settings)});
}

void remove(const Settings& settings, const Arguments& arguments) {
    if (arguments.is_on("damaged")) {
        const Store store = store_for(settings, arguments);
        for (const std::string& path : snapshot::remove_damaged(store)) {
            sys::print(fmt::format("removed {}\n", text::printable(store.path_of(path))));
        }
    } else if (arguments.operands().empty()) {
        throw Error("'snapshot rm' needs a NAME or --damaged");
    }
    for (const std::string& each : arguments.operands()) {
        if (arguments.is_on("container")) {
            oci::drop_writes(settings, each);
        } else {
            store_for(settings, arguments).remove_name(each);
        }
    }
}

void collect(const Settings& settings, const Arguments& arguments) {
    const ReportFormat format = format_of(arguments);
    snapshot::Collected sum;
    for (const Store& store : oci::open_store(settings, "").all_namespaces()) {
        store.works();  // It warns of damaged records, which keep their files.
        const snapshot::Collected part = snapshot::collect(store);
        sum.layers += part.layers;
        sum.containers += part.containers;
    }
    json::Writer out;
    out.object([&] { out.field("layers", sum.layers).field("containers", sum.containers); });
    sys::print(format == ReportFormat::json
                   ? out.line()
                   : fmt::format("removed {} layer{} and the writes of {} container{}\n",
                                 sum.layers, sum.layers == 1 ? "" : "s", sum.containers,
                                 sum.containers == 1 ? "" : "s"));
}

constexpr Flag namespace_flag{"namespace", 'n', "NAME", "the snapshots of this pod namespace"};
constexpr Flag format_flag{"format", 'f', "FORMAT", "table (default) or json"};
constexpr Flag report_flags[] = {format_flag, namespace_flag};
constexpr Flag save_flags[] = {
    {"memory", 0, "", "also save the processes, through CRIU, so that containers resume from it"}};
constexpr Flag diff_flags[] = {
    {"container", 0, "", "the last operand is a container, even if a snapshot has that name"},
    format_flag,
    namespace_flag};
constexpr Flag apply_flags[] = {
    {"dry-run", 0, "", "list what would be done, and change nothing"},
    {"force", 0, "", "also overwrite or delete the files that have changed in DIR"},
    format_flag,
    namespace_flag};
constexpr Flag export_flags[] = {
    {"since", 0, "OLDER", "write only what has changed since the snapshot OLDER"}, namespace_flag};
constexpr Flag uidmap_flag{"uidmap", 0, "INSIDE:OUTSIDE:COUNT",
                           "for containers with this uid mapping; may be repeated"};
constexpr Flag gidmap_flag{"gidmap", 0, "INSIDE:OUTSIDE:COUNT",
                           "the same for gids (default: as --uidmap)"};
constexpr Flag import_flags[] = {
    {"parent", 0, "NAME", "put it on this snapshot, as an export with --since needs"},
    uidmap_flag,
    gidmap_flag,
    namespace_flag};
constexpr Flag push_flags[] = {
    {"base", 0, "IMAGE", "put it on this image, which makes an image that any engine runs"},
    namespace_flag};
constexpr Flag pull_flags[] = {uidmap_flag, gidmap_flag, namespace_flag};
constexpr Flag remove_flags[] = {
    {"container", 0, "", "the operands are deleted containers; drop the writes kept for a restart"},
    {"damaged", 0, "", "remove the snapshots and containers' writes whose records cannot be read"},
    namespace_flag};

constexpr Command save_command{
    .name = "save",
    .summary = "Save a container's changes as a snapshot",
    .operands = "ID NAME",
    .details =
        "Prints the snapshot's id. A unique prefix of the container's id is enough. A running\n"
        "container is frozen while its changes are copied. Of its mounts, only those that\n"
        "the annotation names with volume=PATH are saved.",
    .flags = save_flags,
    .min_operands = 2,
    .max_operands = 2,
    .finds_container = true,
    .run = after_recovery<save>};

constexpr Command list_command{.name = "list",
                               .summary = "List the snapshots",
                               .flags = report_flags,
                               .run = after_recovery<list>};

constexpr Command inspect_command{.name = "inspect",
                                  .summary = "Show a snapshot's layers, size and users",
                                  .operands = "NAME",
                                  .flags = report_flags,
                                  .min_operands = 1,
                                  .max_operands = 1,
                                  .run = after_recovery<inspect>};

constexpr Command diff_command{.name = "diff",
                               .summary = "List what a snapshot or a container changes",
                               .operands = "NAME|ID [NAME|ID]",
                               .details =
                                   "With one operand, the changes to the image and the volumes; "
                                   "with two, from the first\nto the second.",
                               .flags = diff_flags,
                               .min_operands = 1,
                               .max_operands = 2,
                               .run = after_recovery<diff>};

constexpr Command apply_command{
    .name = "apply",
    .summary = "Write a volume's changes to a folder of the host",
    .operands = "NAME PATH DIR",
    .details =
        "PATH is the volume's path in the container. A file that has changed in DIR since the\n"
        "container started is a conflict: it stays, the rest is applied, and the status is 1.\n"
        "An interrupted apply can be repeated.",
    .flags = apply_flags,
    .min_operands = 3,
    .max_operands = 3,
    .run = after_recovery<apply>};

constexpr Command rollback_command{
    .name = "rollback",
    .summary = "Put a stopped container's files back to a snapshot",
    .operands = "ID NAME",
    .details = "What the container has written is dropped. It needs the snapshot annotation.",
    .min_operands = 2,
    .max_operands = 2,
    .finds_container = true,
    .run = after_recovery<rollback>};

constexpr Command export_command{
    .name = "export",
    .summary = "Write a snapshot as an OCI layer",
    .operands = "NAME FILE",
    .details =
        "FILE's suffix chooses .tar, .tar.gz or .tar.zst; - is a plain tar on standard output.",
    .flags = export_flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = after_recovery<export_layer>};

constexpr Command import_command{
    .name = "import",
    .summary = "Make a snapshot from an OCI layer",
    .operands = "FILE NAME",
    .details = "Prints the snapshot's id. FILE is tar, gzip or zstd; - is standard input.",
    .flags = import_flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = after_recovery<import_layer>};

constexpr Command push_command{
    .name = "push",
    .summary = "Send a snapshot to a registry",
    .operands = "NAME REFERENCE",
    .details =
        "REFERENCE and IMAGE name their registry, as in registry.example.com/team/deps:1.\n"
        "The logins are those of Podman and Docker. Prints the reference by digest.",
    .flags = push_flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = after_recovery<push>};

constexpr Command pull_command{
    .name = "pull",
    .summary = "Fetch a snapshot from a registry",
    .operands = "REFERENCE NAME",
    .details = "Fetches only the layers that the store lacks, and prints the snapshot's id.",
    .flags = pull_flags,
    .min_operands = 2,
    .max_operands = 2,
    .run = after_recovery<pull>};

constexpr Command remove_command{
    .name = "rm",
    .summary = "Remove a snapshot's name",
    .operands = "[NAME...]",
    .details = "Its files stay until gc finds that no container or other snapshot uses them.",
    .flags = remove_flags,
    .max_operands = any_number,
    .run = after_recovery<remove>};

constexpr Command gc_command{
    .name = "gc",
    .summary = "Free the space of what nothing uses",
    .details =
        "That is unnamed layers, and the writes of containers that their engine has removed.",
    .flags = {&format_flag, 1},
    .run = after_recovery<collect>};

constexpr const Command* subcommands[] = {&save_command,   &list_command,   &inspect_command,
                                          &diff_command,   &apply_command,  &rollback_command,
                                          &export_command, &import_command, &push_command,
                                          &pull_command,   &remove_command, &gc_command};

}  // namespace

extern constexpr Command snapshot_command{
    .name = "snapshot",
    .summary = "Save a container's files, and start others from them",
    .details = "A container starts from one with the annotation io.stockade.snapshot=from=NAME.",
    .subcommands = subcommands};

}  // namespace stockade::cli
