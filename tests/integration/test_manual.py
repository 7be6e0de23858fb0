"""The manual's links lead somewhere, and what it names exists."""

import re

import pytest

from harness import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
FOLDERS = "bundle", "cmake", "conformance", "contrib", "hooks", "oci", "runtime", "tests"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_each_link_leads_somewhere():
    links = [(page, link) for page in PAGES
             for link in re.findall(r"\]\((?!https:)(.+?)\)", prose(page))]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_each_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_each_path_exists():
    paths = [path for page in PAGES
             for path in re.findall(rf"`((?:{'|'.join(FOLDERS)})/[\w./-]*)`", prose(page))]
    assert paths and [path for path in paths if not (PROJECT / path).exists()] == []


def defined_tests():
    """Pairs such as ("mounts", "configured_devices")."""
    files = [*PROJECT.glob("tests/**/test_*.py"), *PROJECT.glob("tests/**/*_test.cpp"),
             *PROJECT.glob("conformance/test_*.py")]
    return {(file.stem.removeprefix("test_").removesuffix("_test"), name) for file in files
            for name in re.findall(r"(?:def test_|TEST_CASE\()(\w+)", file.read_text())}


def test_each_test_that_the_conformance_page_cites_exists():
    cited = set(re.findall(r"`(\w+):(\w+)`", prose(PROJECT / "docs/conformance.md")))
    assert cited and cited - defined_tests() == set()


@pytest.mark.parametrize("page", ["security", "reliability"])
def test_each_named_test_or_test_file_exists(page):
    named = set(re.findall(r"`test_(\w+)(?:\.py)?`", prose(PROJECT / f"docs/{page}.md")))
    assert named and named - {name for pair in defined_tests() for name in pair} == set()


def test_the_command_reference_has_every_command_and_the_flags_of_its_own(runtime):
    page = (PROJECT / "docs/commands.md").read_text()
    overview = runtime("--help").stdout
    commands = re.findall(r"^  (\w+)  ", overview, re.MULTILINE)
    assert "create" in commands
    assert [name for name in commands if not re.search(rf"`{name}[` ]", page)] == []

    helps = [overview] + [runtime(name, "--help").stdout for name in commands
                          if re.search(rf"^## .*\b{name}\b", page, re.MULTILINE)]
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", "".join(helps), re.MULTILINE))
    assert "--no-pivot" in flags
    assert sorted(flag for flag in flags if not re.search(rf"{flag}[` ]", page)) == []
