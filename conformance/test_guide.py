"""The commands of docs/untrusted-jobs.md, run as they are written.

There is no outside network. The Debian image, which has the guide's packages already, stands in for
the one that the guide names, and the tests' own Internet for the API.
"""

import re
import shutil
from pathlib import Path

import pytest

from conformance.support import internet
from conformance.support.engines import SEARCH_PATH, Podman
from conformance.support.shell import run

GUIDE = Path(__file__).resolve().parent.parent / "docs/untrusted-jobs.md"
API, EVIL, TOKEN = "api.github.com", "evil.example.net", "the-real-token"


def test_the_guide(podman: Podman, debian_image: str, runtime: Path, tmp_path: Path,
                   monkeypatch: pytest.MonkeyPatch) -> None:
    podman("tag", debian_image, "docker.io/library/debian:12")
    monkeypatch.setattr(internet, "RECORDS", {API: internet.PUBLIC, EVIL: internet.PUBLIC})
    monkeypatch.setattr(internet, "CERTIFIED", [API, EVIL])
    script = "".join(re.findall(r"^```sh\n(.*?)^```$", GUIDE.read_text(), re.M | re.S))
    with internet.Internet(tmp_path / "internet") as outside:
        (outside.www / "user").write_text("{}\n")
        try:
            said = run("bash", "-ec", script, cwd=tmp_path,
                       env={"PATH": f"{runtime.parent}:{SEARCH_PATH}", "GITHUB_TOKEN": TOKEN})
        finally:
            shutil.rmtree("/etc/stockade", ignore_errors=True)
        print(said.stdout, said.stderr)
        assert outside.requests() == [f"https {API} /user Bearer {TOKEN}"] * 7
        assert set(outside.questions()) == {API}

    for check in "landlock", "egress", "snapshots", "operator-config", "podman":
        assert re.search(rf"^{check} +ok ", said.stdout, re.M)
    assert "could not delete" in said.stdout
    assert (tmp_path / "project/user.json").read_text() == "{}\n"
    assert re.search(r" read_file +/etc/shadow +ro:/etc", said.stdout)
    assert said.stdout.count("built and ran") == 6
    assert "my token is stockade-placeholder-" in said.stdout and TOKEN not in said.stdout
    assert "could not read /etc/shadow" in said.stdout and "could not call home" in said.stdout
    assert any(EVIL in line and "deny" in line for line in said.stdout.splitlines())
