"""The manual's links lead somewhere, and the files and tests that it names exist."""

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


@pytest.mark.parametrize("page, pattern", [
    ("conformance", r"`[a-z_]+:(\w+)`"), ("security", r"`test_(\w+)`"),
    ("reliability", r"`test_(\w+)\.py")])
def test_each_named_test_exists(page, pattern):
    files = [*PROJECT.glob("tests/integration/test_*.py"), *PROJECT.glob("tests/unit/*/*.cpp")]
    known = {name for file in files for name in re.findall(
        r"(?:test_|_CASE\()(\w+)", f"{file.name} {file.read_text()}")}
    named = set(re.findall(pattern, prose(PROJECT / f"docs/{page}.md")))
    assert named and named - known == set()
