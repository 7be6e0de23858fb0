#include "runtime/snapshot/tree.hpp"

#include <boost/test/unit_test.hpp>

#include "runtime/snapshot/diff.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::snapshot;

namespace {

// Makes directories from words: "d/" is a directory, "d/!" an opaque one, "-f" a whiteout,
// "l>target" a symbolic link and "f=text" a file.
class Layouts {
public:
    // The snapshot layers are separated by '|', topmost first.
    std::vector<std::string> folders(std::string_view layers) {
        std::vector<std::string> made;
        for (const std::string_view layer : text::split(layers, '|')) {
            const std::string root = std::to_string(count_++);
            made.push_back(temp_.make_directory(root));
            for (const std::string_view word : text::words(layer))
                add(root + "/", std::string(word));
        }
        return made;
    }

    Node merged(std::string_view layers) {
        std::vector<Fd> roots;
        for (const std::string& each : folders(layers)) {
            roots.push_back(sys::open_directory(FdRef::cwd(), each));
        }
        return Node::of_layers(std::move(roots));
    }

private:
    void add(const std::string& root, const std::string& word) {
        const size_t mark = word.find_first_of("=>!");
        const std::string path = root + word.substr(word.starts_with('-') ? 1 : 0, mark);
        if (word.starts_with('-')) {
            const std::string parent = temp_.make_directory(sys::parent_of(path));
            make_whiteout(sys::open_directory(FdRef::cwd(), parent), sys::base_name(path));
        } else if (mark == std::string::npos) {
            temp_.make_directory(path);
        } else if (word[mark] == '!') {
            make_opaque(sys::open_directory(FdRef::cwd(), temp_.make_directory(path)));
        } else if (word[mark] == '>') {
            temp_.link(path, word.substr(mark + 1));
        } else {
            const timespec times[2]{};
            ::utimensat(AT_FDCWD, temp_.write(path, word.substr(mark + 1)).c_str(), times, 0);
        }
    }

    test::TempDir temp_;
    int count_ = 0;
};

std::string changes(const Node* before, const Node& after) {
    std::vector<std::string> lines;
    compare(before, after, [&](Change change, const Node& node) {
        lines.push_back(fmt::format("{} {}", name_of(change), node.path()));
    });
    return text::join(lines, ", ");
}

struct Row {
    const char* first;
    const char* second;
    const char* expected;
};

}  // namespace

BOOST_AUTO_TEST_CASE(snapshot_layers_merge_as_in_overlayfs) {
    Layouts layouts;
    for (const auto& [layers, expected] :
         std::initializer_list<std::pair<const char*, const char*>>{
             {"b=1 | a=1", "written /a, written /b"},
             {"-a | a=1", "deleted /a"},
             {"d/b=1 | d/a=1", "written /d, written /d/a, written /d/b"},
             {"d/! d/b=1 | d/a=1", "replaced /d, written /d/b"},
             {"d/b=1 | -d | d/a=1", "replaced /d, written /d/b"},
             {"d=1 | d/a=1", "written /d"},
             {"-d/a | d/! d/a=1", "replaced /d"}}) {
        BOOST_CHECK_EQUAL(changes(nullptr, layouts.merged(layers)), expected);
    }
}

BOOST_AUTO_TEST_CASE(two_snapshots_are_compared) {
    Layouts layouts;
    for (const auto& [first, second, expected] :
         {Row{"a=1 -b d/!", "a=1 -b d/!", ""}, Row{"a=1", "a=2", "written /a"},
          Row{"a=1", "-a", "deleted /a"}, Row{"a=1", "", "reverted /a"},
          Row{"-a", "", "reverted /a"}, Row{"d/", "d/!", "replaced /d"},
          Row{"d/!", "d/", "reverted /d"}, Row{"d/! d/a=1", "d/!", "deleted /d/a"}}) {
        const Node before = layouts.merged(first);
        BOOST_CHECK_EQUAL(changes(&before, layouts.merged(second)), expected);
    }
}

BOOST_AUTO_TEST_CASE(a_merged_file_is_opened_inside_its_tree) {
    Layouts layouts;
    for (const auto& [layers, path, expected] :
         {Row{"a=top | a=low", "/a", "top"}, Row{"-a | a=low", "/a", "(none)"},
          Row{"l>/d | d/a=low", "/l/a", "low"}, Row{"d/l>../../../a a=in", "/d/l", "in"},
          Row{"l>l", "/l", "(none)"}, Row{"d/", "/d", "(none)"}, Row{"a=1", "/a/b", "(none)"}}) {
        const Fd file = open_merged(layouts.folders(layers), path);
        BOOST_CHECK_EQUAL(file ? sys::read_all(file, path) : "(none)", expected);
    }
}
