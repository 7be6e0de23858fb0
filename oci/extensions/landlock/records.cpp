#include "oci/extensions/landlock/records.hpp"

#include "runtime/landlock/learn/watcher.hpp"
#include "runtime/landlock/record.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/format_version.hpp"
#include "runtime/sys/json_reader.hpp"
#include "runtime/sys/json_writer.hpp"
#include "runtime/sys/path.hpp"

namespace stockade::oci {
namespace {

constexpr const char* rulesets_file = "landlock.json";
constexpr const char* learning_file = "learning.json";
constexpr int learning_version = 1;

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
    const std::string path = landlock::journal_path(policy::log_directory(config), container.id());
    json::Writer out;
    out.object([&] {
        out.field("version", learning_version).field("journal", path);
        out.field("maxBytes", config.log_max_bytes);
    });
    sys::create_file(container.folder().fd(), learning_file, out.line());
    in_context(fmt::format("mode=learn (see logDir in {})", config.path),
               [&] { landlock::begin_journal(path, sys::landlock::kernel_abi()); });
}

void watch(const Container& container, FdRef listener) {
    const Folder& folder = container.folder();
    const json::Document document(sys::read_file(folder.fd(), learning_file),
                                  sys::join_path(folder.path(), learning_file),
                                  json::Encoding::any_bytes);
    const json::Node root = document.root();
    json::read_version(root, learning_version);
    landlock::start_watcher(listener, {root.required("journal").string(),
                                       root.required("maxBytes").as<std::uint64_t>()});
}

}  // namespace stockade::oci
