#include "runtime/snapshot/records.hpp"

#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/snapshot/base.hpp"
#include "runtime/snapshot/baseline.hpp"
#include "runtime/snapshot/budget.hpp"
#include "runtime/snapshot/progress.hpp"
#include "runtime/sys/digest.hpp"
#include "runtime/sys/error.hpp"
#include "runtime/sys/format_version.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::snapshot;
using test::error_of;

namespace {

// `ranges` is the inside of a JSON array, and serves for both users and groups.
Owners owners(std::string_view ranges) {
    const json::Document document(
        fmt::format(R"({{"uidMappings": [{0}], "gidMappings": [{0}]}})", ranges), "test");
    return Owners::read(document.root());
}

}  // namespace

BOOST_AUTO_TEST_CASE(equal_id_mappings_have_equal_descriptions) {
    for (const auto& [ranges, expected] :
         std::initializer_list<std::pair<const char*, const char*>>{
             {"", "the host's ids"},
             {R"("0:0:4294967295")", "the host's ids"},
             {R"("0:100:5")", "uids 0:100:5, gids 0:100:5"},
             {R"("2:102:3", "0:100:2")", "uids 0:100:5, gids 0:100:5"},
             {R"("1:200:4", "0:100:1")", "uids 0:100:1 1:200:4, gids 0:100:1 1:200:4"}}) {
        BOOST_CHECK_EQUAL(owners(ranges).describe(), expected);
    }
}

BOOST_AUTO_TEST_CASE(an_id_maps_to_the_host_and_back) {
    const Owners mapping = owners(R"("0:1000:1", "1:100000:65536")");
    BOOST_CHECK_EQUAL(mapping.to_host(IdKind::user, 0).value(), 1000U);
    BOOST_CHECK_EQUAL(mapping.to_host(IdKind::group, 65536).value(), 165535U);
    BOOST_CHECK(!mapping.to_host(IdKind::user, 65537));
    BOOST_CHECK(!mapping.to_container(IdKind::user, 999));
    std::mt19937 random(1);  // NOLINT(cert-msc*): the test must repeat.
    for (int round = 0; round < 1000; ++round) {
        const auto id = static_cast<std::uint32_t>(random() % 65537);
        const std::uint32_t host = mapping.to_host(IdKind::user, id).value();
        BOOST_CHECK_EQUAL(mapping.to_container(IdKind::user, host).value(), id);
    }
}

BOOST_AUTO_TEST_CASE(a_bad_id_range_is_refused) {
    BOOST_CHECK_EQUAL(parse_id_range("1:2:3").outside, 2U);
    for (const char* bad : {"", "1:2", "1:2:3:4", "1:2:0", "a:2:3", "-1:2:3", "1:4294967295:1"}) {
        BOOST_CHECK_EQUAL(error_of([&] { parse_id_range(bad); }),
                          fmt::format("'{}' is not a range of ids such as 0:100000:65536", bad));
    }
}

BOOST_AUTO_TEST_CASE(sizes_are_described_in_binary_units) {
    for (const auto& [bytes, expected] :
         std::initializer_list<std::pair<std::uint64_t, const char*>>{
             {0, "0 B"},
             {1023, "1023 B"},
             {1024, "1.0 KiB"},
             {1536, "1.5 KiB"},
             {(1U << 20) - 1, "1023.9 KiB"},
             {1U << 20, "1.0 MiB"},
             {UINT64_MAX, "15.9 EiB"}}) {
        BOOST_CHECK_EQUAL(describe_size(bytes), expected);
    }
}

BOOST_AUTO_TEST_CASE(a_budget_counts_whole_blocks_up_to_its_limit) {
    Budget budget(8192);
    budget.charge(1);
    budget.charge(0);
    budget.charge(4096);
    BOOST_CHECK_EQUAL(budget.spent(), 8192U);
    BOOST_CHECK_THROW(budget.charge(1), Error);
}

// Stored keys are made with it, so it must never change.
BOOST_AUTO_TEST_CASE(the_digest_is_fnv_1a) {
    BOOST_CHECK_EQUAL(text::short_digest(""), "cbf29ce484222325");
    BOOST_CHECK_EQUAL(text::short_digest("a"), "af63dc4c8601ec8c");
}

BOOST_AUTO_TEST_CASE(an_id_is_32_lower_case_hexadecimal_digits) {
    BOOST_CHECK(is_layer_id(std::string(32, 'a')));
    for (const std::string& bad :
         {std::string(31, 'a'), std::string(33, 'a'), std::string(32, 'A'), std::string(32, 'g')}) {
        BOOST_CHECK(!is_layer_id(bad));
    }
}

BOOST_AUTO_TEST_CASE(records_are_read_as_they_were_written) {
    const Layer layer{.parent = std::string(32, '0'),
                      .created = "now",
                      .size = 7,
                      .owners = owners(R"("0:100:5")"),
                      .base = "/not \xff text",
                      .has_memory = true};
    const Layer read = Layer::read("id", layer.text(), "test");
    BOOST_CHECK_EQUAL(read.text(), layer.text());
    BOOST_CHECK_EQUAL(read.base, layer.base);

    const Work work{.state_dir = "/run/c1", .anchor = {{"/a", "1@2"}, {"/", "3@4"}}, .from = "s"};
    BOOST_CHECK_EQUAL(Work::read("key", work.text(), "test").text(), work.text());
    BOOST_CHECK_EQUAL(work.container_id(), "c1");
}

BOOST_AUTO_TEST_CASE(only_a_record_with_volumes_has_version_2) {
    BOOST_CHECK(Layer().text().starts_with(R"({"version":1,)"));
    BOOST_CHECK(Work().text().starts_with(R"({"version":1,)"));
    const Work work{.volumes = {{"/work", "/home/a"}}};
    BOOST_CHECK(work.text().starts_with(R"({"version":2,)"));
    BOOST_CHECK(work.next_layer().text().starts_with(R"({"version":2,)"));
    BOOST_CHECK(Work::read("key", work.text(), "test").volumes == work.volumes);
}

BOOST_AUTO_TEST_CASE(volume_paths_are_cleaned_and_sorted) {
    std::vector<std::string> paths;
    for (const char* path : {"/b/", "//a/./c", "/b", "/a"}) add_volume_path(paths, path);
    BOOST_CHECK((paths == std::vector<std::string>{"/a", "/a/c", "/b"}));
    for (const char* bad : {"", "a", "/", "/.", "/a/.."}) {
        BOOST_CHECK_THROW(add_volume_path(paths, bad), Error);
    }
}

BOOST_AUTO_TEST_CASE(another_image_is_told_by_its_name_or_its_directories) {
    struct Row {
        const char* saved_name;
        const char* saved_hint;
        const char* name;
        const char* upper;
        bool is_other;
    };
    for (const Row& row : {Row{"", "", "a", "", false}, Row{"", "/same", "", "", false},
                           Row{"", "/other", "", "", true}, Row{"a", "", "b", "", true},
                           Row{"a", "/same", "b", "/u", false}, Row{"a", "/other", "a", "", false},
                           Row{"a", "/other", "a", "/u", true}}) {
        BOOST_CHECK_EQUAL(is_other_image({.base = row.saved_hint, .image = row.saved_name},
                                         row.name, {.upper = row.upper, .hint = "/same"}),
                          row.is_other);
    }
}

BOOST_AUTO_TEST_CASE(a_baseline_is_read_as_it_was_written) {
    using namespace std::string_literals;
    const std::string text = "stockade baseline 1\0/a\nb\0link 1\0/d\0directory 755\0"s;
    const Baseline baseline = Baseline::read(text, "test");
    BOOST_CHECK_EQUAL(baseline.text(), text);
    BOOST_CHECK_EQUAL(baseline.at("/a\nb"), "link 1");
    BOOST_CHECK(baseline.had_directory("/d") && baseline.at("/missing").empty());
    for (const std::string& bad : {""s, text.substr(0, text.size() - 1), text + "/e\0"s}) {
        BOOST_CHECK_EQUAL(error_of([&] { Baseline::read(bad, "test"); }),
                          "test: not a volume's baseline");
    }
    BOOST_CHECK_THROW(Baseline::read("stockade baseline 2\0"s, "test"), NewerFormat);
}

BOOST_AUTO_TEST_CASE(a_parent_that_is_no_id_is_refused) {
    BOOST_CHECK_THROW(Layer::read("id", R"({"version": 1, "parent": "../x"})", "test"), Error);
}

BOOST_AUTO_TEST_CASE(a_missing_directory_counts_as_removed_only_while_its_mount_is_there) {
    const test::TempDir temp;
    const DirectoryId here = DirectoryId::at(temp.make_directory("here"));
    const DirectoryId missing{temp.path() + "/missing", here.identity};
    const DirectoryId replaced{here.path, "1@0.0"};
    BOOST_CHECK(!(Anchor{here, here}.is_gone()));
    BOOST_CHECK((Anchor{missing, here}.is_gone()));
    BOOST_CHECK((Anchor{replaced, here}.is_gone()));
    BOOST_CHECK((Anchor{missing, {}}.is_gone()));
    BOOST_CHECK(!(Anchor{missing, replaced}.is_gone()));
}
