#include "oci/extensions/landlock/records.hpp"

#include "runtime/landlock/learn/journal.hpp"
#include "runtime/landlock/learn/learner.hpp"
#include "runtime/landlock/log/log_file.hpp"
#include "runtime/landlock/log/logger.hpp"
#include "runtime/landlock/record.hpp"
#include "runtime/policy/log_files.hpp"
#include "runtime/policy/log_folder.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/log.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

constexpr const char* rulesets_file = "landlock.json";

// A file that a watcher writes. The default log folder depends on the environment, so create
// records the path for later commands.
struct Output {
    std::string path;
    std::uint64_t max_bytes = 0;
};

// The file in the state folder that describes an Output.
struct OutputRecord {
    static constexpr int version = 1;

    void save(const Folder& folder, const Output& output) const {
        json::Writer out;
        out.object([&] {
            out.field("version", version)
                .field(key, output.path)
                .field("maxBytes", output.max_bytes);
        });
        sys::create_file(folder.fd(), file, out.line());
    }

    Output load(const Folder& folder) const {
        const json::Document document(sys::read_file(folder.fd(), file),
                                      sys::join_path(folder.path(), file),
                                      json::Encoding::any_bytes);
        const json::Node root = document.root();
        json::read_version(root, version);
        return {root.required(key).string(), root.required("maxBytes").as<std::uint64_t>()};
    }

    const char* file;
    const char* key;
};
constexpr OutputRecord journal_record{"learning.json", "journal"};
constexpr OutputRecord log_record{"landlock-log.json", "log"};

void prune_logs(const policy::OperatorConfig& config) {
    log::attempt([&] { policy::prune_logs(policy::log_directory(config), config.log_retention); });
}

}  // namespace

void save_rulesets(const Container& container, FdRef record) {
    sys::create_file(container.folder().fd(), rulesets_file,
                     sys::read_all(record, "the Landlock rules"));
}

std::vector<landlock::Ruleset> saved_rulesets(const Container& container) {
    const std::string path = sys::join_path(container.folder().path(), rulesets_file);
    const auto text = sys::read_file_if_exists(container.folder().fd(), rulesets_file);
    if (!text) throw Error("{}: the container's Landlock rules are lost", path);
    return landlock::decode_rulesets(*text, path);
}

void begin_learning(const Container& container, const policy::OperatorConfig& config) {
    prune_logs(config);
    const std::string path = landlock::journal_path(policy::log_directory(config), container.id());
    journal_record.save(container.folder(), {path, config.log_max_bytes});
    in_context(fmt::format("mode=learn (see logDir in {})", config.path),
               [&] { landlock::begin_journal(path, sys::landlock::kernel_abi()); });
}

std::unique_ptr<landlock::Recorder> make_learner(const Container& container,
                                                 std::vector<landlock::PathRule> implied) {
    const Output journal = journal_record.load(container.folder());
    return landlock::make_learner(landlock::open_journal_to_append(journal.path), journal.max_bytes,
                                  std::move(implied));
}

void begin_logging(const Container& container, const policy::OperatorConfig& config) {
    prune_logs(config);
    const std::string folder = policy::log_directory(config);
    const std::string path = policy::log_path(folder, container.id(), policy::LogKind::landlock);
    log_record.save(container.folder(), {path, config.log_max_bytes});
    in_context(fmt::format("see logDir in {}", config.path), [&] {
        sys::make_directories(folder, 0700);
        landlock::append_to_log(sys::open_directory(FdRef::cwd(), folder), sys::base_name(path), "",
                                config.log_max_bytes);
    });
}

std::unique_ptr<landlock::Recorder> make_logger(const Container& container) {
    const Output output = log_record.load(container.folder());
    const auto append = [output, id = container.id(),
                         labels = policy::Labels::from(container.record().annotations)](
                            FdRef folder, landlock::Denial denial) {
        denial.container = id;
        denial.labels = labels;
        landlock::append_to_log(folder, sys::base_name(output.path), denial.encode(),
                                output.max_bytes);
    };
    return landlock::make_logger(saved_rulesets(container),
                                 sys::open_directory(FdRef::cwd(), sys::parent_of(output.path)),
                                 append);
}

std::string saved_journal_path(const Folder& folder) {
    return sys::status_at(folder.fd(), journal_record.file) ? journal_record.load(folder).path : "";
}

std::string saved_log_path(const Folder& folder) {
    return sys::status_at(folder.fd(), log_record.file) ? log_record.load(folder).path : "";
}

}  // namespace stockade::oci
