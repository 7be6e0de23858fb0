#include "runtime/vm/modules.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "runtime/sys/file.hpp"
#include "runtime/sys/text.hpp"

namespace stockade::vm {
namespace {

// The line that starts with the file of the module `name`.
std::string_view line_of(std::string_view lines, std::string_view name) {
    std::string dashed(name);
    std::ranges::replace(dashed, '_', '-');
    const std::string wanted = module_name(name);
    // Searching for the name's first word is far quicker than splitting every line.
    const std::string start = "/" + dashed.substr(0, dashed.find('-'));
    for (size_t at = 0; (at = lines.find(start, at)) != std::string_view::npos; ++at) {
        const size_t begin = lines.rfind('\n', at) + 1;
        const std::string_view line = lines.substr(begin, lines.find('\n', at) - begin);
        if (module_name(line.substr(0, line.find(':'))) == wanted) return line;
    }
    return {};
}

}  // namespace

std::string module_name(std::string_view path) {
    path.remove_prefix(path.rfind('/') + 1);
    std::string name(path.substr(0, path.find(".ko")));
    std::ranges::replace(name, '-', '_');
    return name;
}

ModuleIndex::ModuleIndex(FdRef folder) : folder_(folder), listed_(read("modules.dep")) {
    if (listed_.empty()) listed_ = read("modules.order");
}

std::string ModuleIndex::read(const char* name) const {
    return sys::read_file_if_exists(folder_, name).value_or("");
}

bool ModuleIndex::is_built_in(std::string_view name) const {
    return !line_of(read("modules.builtin"), name).empty();
}

std::vector<std::string> ModuleIndex::files_of(std::string_view name) const {
    std::vector<std::string> files;
    for (const std::string_view listed : text::words(line_of(listed_, name), ": ")) {
        // modules.order has the names from before the files were compressed.
        for (const char* suffix : {"", ".xz", ".zst", ".gz"}) {
            std::string path = std::string(listed) + suffix;
            if (sys::status_at(folder_, path)) files.insert(files.begin(), std::move(path));
        }
    }
    return files;
}

std::vector<std::string> ModuleIndex::resolve(const std::string& alias) const {
    std::vector<std::string> names;
    const std::string lines = read("modules.alias");
    constexpr std::string_view keyword = "alias ";
    for (std::string_view line : text::words(lines, "\n")) {
        if (!line.starts_with(keyword)) continue;
        line.remove_prefix(keyword.size());
        const size_t space = line.rfind(' ');
        if (line.empty() || line[0] != alias[0]) continue;
        if (::fnmatch(std::string(line.substr(0, space)).c_str(), alias.c_str(), 0) == 0) {
            names.emplace_back(line.substr(space + 1));
        }
    }
    if (names.empty()) names.push_back(alias);
    return names;
}

std::vector<std::string> ModuleIndex::soft_dependencies(std::string_view name) const {
    const std::string lines = read("modules.softdep");
    const std::string label = "softdep " + module_name(name) + " pre:";
    std::vector<std::string> names;
    for (const std::string_view word : text::words(text::value_after(lines, label).value_or(""))) {
        if (word == "post:") break;
        names.emplace_back(word);
    }
    return names;
}

}  // namespace stockade::vm
