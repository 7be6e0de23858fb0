"""contrib/install-packages.sh on other systems than this one, with stand-ins for apt."""

import shutil
import subprocess

import pytest

from harness import PROJECT

PACKAGES = "build present sh\nbuild old-name|new-name /no/such/header\ntest other no-such-program\n"


@pytest.fixture
def install(root, tmp_path):
    """Runs it with a list of its own, and a PATH that has no apt unless the test adds one."""
    shutil.copy(PROJECT / "contrib/install-packages.sh", tmp_path)
    (tmp_path / "packages").write_text(PACKAGES)
    for name in "awk", "dirname", "env", "grep", "realpath", "sh", "sort":
        (tmp_path / name).symlink_to(shutil.which(name))
    return lambda purpose: subprocess.run([tmp_path / "install-packages.sh", purpose], text=True,
                                          env={"PATH": str(tmp_path)}, capture_output=True)


@pytest.mark.parametrize("candidate, chosen", [("1.81", "old-name"), ("(none)", "new-name")])
def test_it_installs_what_is_missing_by_the_name_that_apt_has(install, tmp_path, candidate, chosen):
    for name, script in ("apt-get", 'echo "$@"'), ("apt-cache", f"echo 'Candidate: {candidate}'"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    result = install("build")
    assert result.returncode == 0 and result.stdout.endswith(f"--no-remove {chosen}\n")


def test_without_apt_it_names_what_is_missing(install):
    result = install("build")
    assert result.returncode == 1
    assert result.stderr.splitlines()[1].split() == ["/no/such/header", "on", "Debian:", "new-name"]
