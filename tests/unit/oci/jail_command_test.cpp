#include <boost/test/unit_test.hpp>

#include "oci/jail/environment.hpp"
#include "oci/jail/ports.hpp"
#include "oci/jail/project.hpp"
#include "runtime/sys/text.hpp"
#include "tests/unit/support/errors.hpp"
#include "tests/unit/support/temp_dir.hpp"

using namespace stockade;
using test::error_of;

BOOST_FIXTURE_TEST_SUITE(jail_command, test::TempDir)

BOOST_AUTO_TEST_CASE(only_a_folder_of_its_own_is_a_project) {
    const std::pair<const char*, bool> cases[] = {
        {"/", false},       {"/home", false},   {"/home/ann", false},   {"/usr", false},
        {"/tmp", false},    {"/sys/fs", false}, {"/home/ann/a", true},  {"/home/annex", true},
        {"/home/an", true}, {"/tmp/a", true},   {"/usr/src/app", true}, {"/system", true},
    };
    for (const auto& each : cases) {
        const auto error = error_of([&] { oci::check_project_folder(each.first, {"/home/ann"}); });
        BOOST_CHECK_MESSAGE((error == "(no error)") == each.second, each.first << ": " << error);
    }
}

BOOST_AUTO_TEST_CASE(git_config_values_are_read_as_git_writes_them) {
    const std::pair<const char*, const char*> cases[] = {
        {"[core]\n\thooksPath = .husky/_\n", ".husky/_"},
        {"[core]\r\nHOOKSPATH=a\r\n", "a"},
        {"[core] hookspath = a b ; comment", "a b"},
        {"[Core]\nhookspath = \"a#b\" # comment", "a#b"},
        {R"([core]hookspath = a\"b\\c)", R"(a"b\c)"},
        {"[core]\nhookspath = a\n[other]\nhookspath = x\n[core]\nhookspath = b", "a|b"},
        {"\xef\xbb\xbf[core]\nhookspath = a", "a"},
        {"[core]\n# hookspath = a\nmyhookspath = b\nhookspath\n[broken", ""},
    };
    for (const auto& [content, expected] : cases) {
        BOOST_CHECK_EQUAL(text::join(oci::git_config_values(content, "core", "hookspath"), "|"),
                          expected);
    }
}

BOOST_AUTO_TEST_CASE(the_way_to_a_protected_file_is_bound_and_a_loop_ends) {
    write("tools/editor/settings", "");
    link(".vscode", "tools/editor");
    link(".envrc", ".envrc");
    make_directory(".hg");

    std::vector<std::string> binds;
    for (const jail::SelfBind& bind : oci::ProjectGuard(path(), {}).binds()) {
        binds.push_back((bind.read_only ? "ro:" : "rw:") + bind.path.substr(path().size()));
    }

    BOOST_CHECK_EQUAL(text::join(binds, " "), "ro:/.envrc ro:/.vscode rw:/tools ro:/tools/editor");
}

BOOST_AUTO_TEST_CASE(a_variable_is_set_passed_on_or_unset) {
    const oci::Environment caller{"A=caller", "AB=other"};
    const std::pair<const char*, const char*> cases[] = {
        {"A", "B=old A=caller"}, {"A=", "B=old A="},   {"A=x=y", "B=old A=x=y"},
        {"B", "A=old"},          {"C", "A=old B=old"}, {"AB", "A=old B=old AB=other"},
    };
    for (const auto& [written, expected] : cases) {
        oci::Environment environment{"A=old", "B=old"};
        oci::set_variable(environment, written, caller);
        BOOST_CHECK_EQUAL(text::join(environment, " "), expected);
    }
}

BOOST_AUTO_TEST_CASE(the_hosts_port_comes_first_and_repeats_are_merged) {
    const oci::Ports ports = oci::Ports::parse({"80", "8080:81", "80:80"}, {"65535:1"});
    BOOST_CHECK((ports.published == std::vector<oci::PortPair>{{80, 80}, {8080, 81}}));
    BOOST_CHECK((ports.host_ports == std::vector<oci::PortPair>{{65535, 1}}));
    for (const char* bad : {"", ":", "80:", ":80", "-1", "+80", "8 0", "80/udp", "1:2:3"}) {
        BOOST_CHECK(error_of([&] { oci::Ports::parse({bad}, {}); }).starts_with("--publish: "));
    }
}

BOOST_AUTO_TEST_SUITE_END()
