// Learn mode's pure half: from a journal to a policy.
#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/landlock/learn/fold.hpp"
#include "runtime/landlock/learn/journal.hpp"
#include "runtime/landlock/learn/suggest.hpp"
#include "runtime/landlock/policy.hpp"
#include "runtime/sys/file.hpp"
#include "runtime/sys/path.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using namespace stockade::landlock;

namespace {

using Uses = std::vector<Use>;
using Kind = Use::Kind;

Use entries(std::string directory, unsigned files, unsigned directories = 0) {
    return {Kind::contents, std::move(directory), 0, files, directories};
}

// `count` uses, of the paths that `pattern` gives for 0, 1 and so on.
Uses numbered(Use::Kind kind, fmt::format_string<int&> pattern, int count, Uses uses = {}) {
    for (int i = 0; i < count; ++i) uses.push_back({kind, fmt::format(pattern, i)});
    return uses;
}

Grants grants_of(std::string_view words) {
    Grants grants;
    for (const std::string_view word : text::words(words)) {
        const size_t colon = word.find(':');
        grants[std::string(word.substr(colon + 1))] = access_of_word(word.substr(0, colon));
    }
    return grants;
}

sys::landlock::Access granted(const Grants& grants, const std::string& path) {
    sys::landlock::Access access = 0;
    for (const auto& [parent, rights] : grants) {
        if (sys::is_within(path, parent)) access |= rights;
    }
    return access;
}

}  // namespace

BOOST_AUTO_TEST_CASE(uses_are_merged_into_few_rules) {
    const std::pair<Uses, std::string_view> cases[] = {
        {{{Kind::read, "/a"}, {Kind::execute, "/b"}, {Kind::write, "/c"}, {Kind::list, "/d"}},
         "ro:/a rx:/b rw:/c list:/d"},
        {{{Kind::write, "/a"}, {Kind::execute, "/a"}}, "rwx:/a"},
        {{{Kind::write, "/dev/null"}, {Kind::write, "/dev/pts/0"}, {Kind::read, "/dev/kvm"}},
         "ro:/dev/kvm"},
        // What the job made gets its rule on the nearest directory that was there before.
        {{{Kind::create, "/w/new"},
          {Kind::create, "/w/new/f"},
          {Kind::execute, "/w/new/f"},
          {Kind::change, "/w"}},
         "rwx:/w"},
        {{{Kind::change, "/w"}, {Kind::read, "/w/old"}, {Kind::execute, "/w/tool"}},
         "rw:/w rwx:/w/tool"},
        // Installed software is merged by package, and programs only when there are many.
        {{{Kind::read, "/usr/lib/py/a"}}, "ro:/usr/lib/py/a"},
        {{{Kind::read, "/usr/lib/py/a"},
          {Kind::execute, "/usr/lib/py/b/c"},
          {Kind::read, "/usr/lib/tcl/a"}},
         "rx:/usr/lib/py ro:/usr/lib/tcl/a"},
        {{{Kind::write, "/usr/lib/py/a"}, {Kind::write, "/usr/lib/py/b"}},
         "rw:/usr/lib/py/a rw:/usr/lib/py/b"},
        {numbered(Kind::execute, "/bin/{}", 2), "rx:/bin/0 rx:/bin/1"},
        {numbered(Kind::execute, "/bin/{}", 8), "rx:/bin"},
        {numbered(Kind::read, "/usr/share/{}/f", 21), "ro:/usr/share"},
        // Any other directory is merged only if at least four files in five were read.
        {numbered(Kind::read, "/app/{}", 4, {entries("/app", 5)}), "ro:/app"},
        {numbered(Kind::read, "/app/{}", 3, {entries("/app", 4)}), "ro:/app/0 ro:/app/1 ro:/app/2"},
        {numbered(Kind::read, "/app/{}", 3, {entries("/app", 3, 1)}),
         "ro:/app/0 ro:/app/1 ro:/app/2"},
        {numbered(Kind::read, "/app/{}", 2, {entries("/app", 2)}), "ro:/app/0 ro:/app/1"},
    };
    for (const auto& [uses, expected] : cases) {
        BOOST_TEST((fold(uses) == grants_of(expected)), expected);
    }
}

BOOST_AUTO_TEST_CASE(merging_allows_every_use_and_no_other_write) {
    const std::string folders[] = {"/usr/lib", "/usr/lib/a", "/usr/lib/a-b",
                                   "/bin",     "/app",       "/app/x"};
    const std::pair<Use::Kind, const char*> kinds[] = {
        {Kind::read, "ro"}, {Kind::execute, "rx"}, {Kind::write, "rw"}};
    std::mt19937 random(1);
    for (int round = 0; round < 100; ++round) {
        Uses uses{entries("/app", 6, 1), entries("/app/x", 6)};
        Grants needed;
        for (int i = 0; i < round; ++i) {
            const auto& [kind, word] = kinds[random() % std::size(kinds)];
            const std::string& folder = folders[random() % std::size(folders)];
            uses.push_back({kind, fmt::format("{}/{}", folder, random() % 6)});
            needed[uses.back().path] |= access_of_word(word);
        }
        const Grants grants = fold(uses);
        for (const auto& [path, access] : needed) {
            BOOST_TEST((access & ~granted(grants, path)) == 0U, path);
        }
        for (const auto& [path, access] : grants) {
            BOOST_TEST((access & ~needed[path] & sys::landlock::write_file) == 0U, path);
        }
    }
}

BOOST_AUTO_TEST_CASE(no_file_gains_a_right_by_a_move_of_the_job) {
    const auto move = [](std::string from, std::string to) {
        return Use{.kind = Kind::move, .path = std::move(from), .to = std::move(to)};
    };
    const std::pair<Uses, std::string_view> cases[] = {
        {{move("/a/old", "/b")}, "rw:/a rw:/b rwx:/c"},
        {{move("/a/old", "/c")}, "rw:/a rw:/b rwx:/a/old rwx:/c"},
        {{move("/c/old", "/a")}, "rw:/a rw:/b rwx:/c"},
        // The second move widens /b, and so the first one widens /a.
        {{move("/a/new", "/b"), move("/b/new", "/c")}, "rwx:/a rwx:/b rwx:/c"},
    };
    for (const auto& [moves, expected] : cases) {
        Uses uses{{Kind::change, "/a"},     {Kind::change, "/b"},     {Kind::change, "/c"},
                  {Kind::create, "/a/new"}, {Kind::create, "/b/new"}, {Kind::create, "/c/new"},
                  {Kind::execute, "/c/new"}};
        uses.insert(uses.end(), moves.begin(), moves.end());
        BOOST_TEST(suggest({3, uses}).policy == expected);
    }
}

BOOST_AUTO_TEST_CASE(a_draft_always_fits_in_a_policy) {
    const Uses others{{Kind::read, "/home/me/one"}, {Kind::write, "/data/a/log"}};
    const std::string long_name(200, 'n');
    Uses long_names;
    for (int i = 0; i < 400; ++i)
        long_names.push_back({Kind::read, fmt::format("/d/{}{}", long_name, i)});
    const std::pair<Uses, std::string_view> cases[] = {
        {numbered(Kind::read, "/data/a/{}", 1100, others),
         "ro:/data/a ro:/home/me/one rw:/data/a/log"},
        {numbered(Kind::write, "/out/{}/f", 1100, others),
         "ro:/home/me/one rw:/data/a/log rw:/out"},
        {numbered(Kind::read, "/{}", 1100, others), "ro:/ rw:/data/a/log"},
        {long_names, "ro:/d"},
    };
    for (const auto& [uses, expected] : cases) {
        const Suggestion suggestion = suggest({3, uses});
        BOOST_TEST(suggestion.policy == expected);
        BOOST_TEST(suggestion.warnings.size() == 1U);
    }
}

BOOST_AUTO_TEST_CASE(a_suggestion_fits_the_kernel_that_it_was_learned_on) {
    const Use shell{Kind::execute, "/sh"};
    const Use https{.kind = Kind::connect, .port = 443};
    const Use dns{.kind = Kind::udp, .port = 53};
    const std::pair<Journal, std::string_view> cases[] = {
        {{1, {shell, https}}, "rx:/sh abi=1"},
        {{3, {{Kind::write, "/a"}, {Kind::read, "/b"}, shell, https}}, "rx:/sh ro:/b rw:/a"},
        {{2, {{Kind::list, "/"}, {Kind::list, "/a"}, {Kind::read, "/a/b"}}},
         "ro:/a/b list:/ abi=2"},
        {{4, {shell}}, "rx:/sh connect:none bind:none"},
        {{9, {shell, https, dns}}, "rx:/sh connect:443 bind:none"},
        {{10, {shell, dns}}, "rx:/sh connect:none bind:none udp:53"},
        {{10, {shell, dns, {.kind = Kind::udp_bind, .port = 68}}},
         "rx:/sh connect:none bind:none udp:53 udp-bind:0 udp-bind:68"},
    };
    for (const auto& [journal, expected] : cases) {
        const Suggestion suggestion = suggest(journal);
        BOOST_TEST(suggestion.policy == expected);
        BOOST_TEST(suggestion.warnings.empty());
    }
}

BOOST_AUTO_TEST_CASE(a_path_that_words_cannot_spell_gives_json) {
    const Journal journal{4, {{Kind::read, "/my files"}, {.kind = Kind::bind, .port = 80}}};
    const Policy policy = parse_policy({.json = suggest(journal).policy});
    BOOST_REQUIRE(policy.paths.size() == 1);
    BOOST_TEST(policy.paths[0].path == "/my files");
    BOOST_TEST(policy.paths[0].access == access_of_word("ro"));
    BOOST_REQUIRE(policy.ports.size() == 1);
    BOOST_TEST(policy.ports[0].port == 80);
    BOOST_TEST(policy.handled.ports == (sys::landlock::bind_tcp | sys::landlock::connect_tcp));
}

BOOST_AUTO_TEST_CASE(a_doubtful_suggestion_comes_with_a_warning) {
    const std::tuple<Uses, std::string_view, std::string_view> cases[] = {
        {{{Kind::read, "/a"}, {Kind::overflow}}, "ro:/a", "the journal was cut short"},
        {{{Kind::read, "/a/\x1b"}, {Kind::read, "/a/\xff"}},
         "ro:/a",
         "the rule on '/a' stands for a name"},
        {{{Kind::read, "/a"}, {Kind::gap}}, "ro:/a", "the watcher failed"},
        {{{Kind::change, "/"}}, "rw:/", "the job changed '/' itself"},
    };
    for (const auto& [uses, policy, warning] : cases) {
        const Suggestion suggestion = suggest({3, uses});
        BOOST_TEST(suggestion.policy == policy);
        BOOST_REQUIRE(suggestion.warnings.size() == 1);
        BOOST_TEST(suggestion.warnings[0].starts_with(warning), suggestion.warnings[0]);
    }
    BOOST_TEST(test::error_of([] { suggest({3, {}}); }).ends_with("was it started?"));
}

BOOST_AUTO_TEST_CASE(a_journal_reads_back_as_it_was_written) {
    const test::TempDir logs;
    Uses uses{{Kind::read, "/a \"b\"\n\xff"},
              entries("/a", 2, 3),
              {.kind = Kind::move_directory, .path = "/a/b", .to = "/c"},
              {.kind = Kind::udp_bind, .port = 65535}};
    const std::string path = journal_path(logs.path(), "job");
    begin_journal(path, 5);
    const Fd file = open_journal_to_append(path);
    for (const Use& use : uses) sys::write_all(file, journal_line(use), path);
    BOOST_TEST(read_journal(logs.path(), "job").kernel_abi == 5);
    BOOST_TEST((read_journal(logs.path(), "job").uses == uses));

    sys::write_all(file, R"({"use":"re)", path);
    uses.push_back({Kind::overflow});
    BOOST_TEST((read_journal(logs.path(), "job").uses == uses));

    begin_journal(path, 5);
    BOOST_TEST(read_journal(logs.path(), "job").uses.empty());
}

BOOST_AUTO_TEST_CASE(a_journal_is_found_by_its_id_or_a_unique_prefix) {
    const test::TempDir logs;
    int abi = 0;
    for (const char* id : {"ab", "abc", "abd1"})
        begin_journal(journal_path(logs.path(), id), ++abi);
    BOOST_TEST(read_journal(logs.path(), "ab").kernel_abi == 1);
    BOOST_TEST(read_journal(logs.path(), "abd").kernel_abi == 3);
    const auto error = [&](const char* id) {
        return test::error_of([&] { read_journal(logs.path(), id); });
    };
    BOOST_TEST(error("a") == "'a' starts the ids of 3 containers");
    for (const char* id : {"", "x", "../landlock/ab"}) {
        BOOST_TEST(error(id).starts_with("nothing was learned"), id);
    }
}

BOOST_AUTO_TEST_CASE(a_damaged_journal_is_refused_with_its_line) {
    const std::string header = "{\"version\":1,\"abi\":3}\n";
    const std::pair<std::string, std::string_view> cases[] = {
        {"", "job: the journal is empty"},
        {"{\"version\":99,\"abi\":3}\n", "version"},
        {header + "{\"use\":\"fly\"}\n", "job:2: use: unknown kind of use"},
        {header + "{\"use\":\"udp\"}\n{\"use\":\"read\"}\n", "job:3: path: is required"},
    };
    for (const auto& [content, expected] : cases) {
        const test::TempDir logs;
        logs.write("landlock/job", content);
        const std::string error = test::error_of([&] { read_journal(logs.path(), "job"); });
        BOOST_TEST(error.find(expected) != std::string::npos, error);
    }
}
