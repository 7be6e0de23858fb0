"""The packages and `cmake --install`, used away from the build folder."""

import json
import os
import shutil
from pathlib import Path

import pytest

from conformance.support import busybox
from conformance.support.shell import IN_LANE, Terminal, run

BUILD = Path(os.environ.get("STOCKADE") or Path(__file__).parents[1] / "build/bin/_").parents[1]
pytestmark = pytest.mark.skipif(IN_LANE or not (BUILD / "CPackConfig.cmake").exists(),
                                reason="needs cmake, and $STOCKADE in a build folder")


@pytest.fixture(scope="module")
def packages(scratch: Path) -> Path:
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", scratch / "packages", cwd=BUILD)
    return scratch / "packages"


@pytest.fixture(scope="module")
def prefix(scratch: Path) -> Path:
    """An install that has been moved, to a name with a space."""
    run("cmake", "--install", BUILD, "--prefix", scratch / "installed")
    return (scratch / "installed").rename(scratch / "another prefix")


def check_all_annotations(program: Path, folder: Path) -> None:
    busybox.make_rootfs(folder / "rootfs")
    run(program, "spec", cwd=folder)
    config = json.loads((folder / "config.json").read_text())
    config["root"]["readonly"] = False
    config["process"].update(terminal=False, args=[
        "sh", "-c", "touch /tmp/new /root/new; grep Seccomp: /proc/self/status; "
                    "nslookup -type=a allowed.test 127.0.0.1 | grep -c 198.18."])
    config["annotations"] = {"io.stockade.jail": "hardened",
                             "io.stockade.landlock": "rx:/ rw:/tmp",
                             "io.stockade.egress": "allowed.test",
                             "io.stockade.snapshot": "save-on-exit=saved"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "operator.json").write_text(json.dumps(
        {"snapshots": {"enabled": True, "byName": True, "store": str(folder / "store")}}))
    stockade = [program, "--operator-config", folder / "operator.json"]
    said = run(*stockade, "run", "all", cwd=folder)
    assert said.stdout == "Seccomp:\t2\n1\n"
    assert "/root/new: Permission denied" in said.stderr
    run(*stockade, "snapshot", "export", "saved", folder / "saved.tar")
    assert "tmp/new" in run("tar", "-tf", folder / "saved.tar").stdout
    assert not (folder / "rootfs/tmp/new").exists()


def test_a_moved_install_works_through_a_link(prefix: Path, tmp_path: Path) -> None:
    (tmp_path / "link").symlink_to(prefix / "bin/stockade")
    check_all_annotations(tmp_path / "link", tmp_path)
    assert f'"{prefix}/bin/stockade"' in run(tmp_path / "link", "setup", "podman").stdout


def test_the_tarball_works_where_it_is_unpacked(packages: Path, tmp_path: Path) -> None:
    run("tar", "-C", tmp_path, "--strip-components=1", "-xf", next(packages.glob("*.tar.gz")))
    check_all_annotations(tmp_path / "bin/stockade", tmp_path)


def test_the_deb_is_complete(packages: Path, tmp_path: Path) -> None:
    deb = next(packages.glob("*.deb"))
    run("dpkg-deb", "--extract", deb, tmp_path)
    for file in ("bin/stockade.strict", "libexec/stockade/stockade-systemd",
                 "include/stockade/jail.hpp", "share/man/man1/stockade-snapshot-save.1",
                 "share/bash-completion/completions/stockade",
                 "share/zsh/vendor-completions/_stockade", "share/stockade/kubernetes/strict.json"):
        assert (tmp_path / "usr" / file).exists()
    check_all_annotations(tmp_path / "usr/bin/stockade", tmp_path)


def test_man_pages_are_well_formed(prefix: Path) -> None:
    pages = prefix / "share/man/man1"
    assert run("mandoc", "-Tlint", "-Wwarning", *pages.iterdir(), check=False).stdout == ""
    assert "console\\-socket" in (pages / "stockade-create.1").read_text()


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_completion(shell: str, prefix: Path, tmp_path: Path) -> None:
    shutil.copy(prefix / "share/zsh/site-functions/_stockade", tmp_path)
    start = {"bash": ("--norc", f". '{prefix}/share/bash-completion/completions/stockade'"),
             "zsh": ("--no-rcs", f"fpath+={tmp_path}; autoload compinit; compinit -u -D")}[shell]
    # In place of the program: it lists one container, and shows the words that it is given.
    (tmp_path / "stockade").write_text(
        '#!/bin/sh\nif [ "$1 $2" = "--root=/r list" ]; then echo web-1; else echo "<$*>"; fi\n')
    (tmp_path / "stockade").chmod(0o755)
    terminal = Terminal("env", f"PATH={tmp_path}:/usr/bin:/bin", "TERM=xterm", "PS1=ready> ",
                        "HISTFILE=", shell, start[0])
    terminal.expect("ready> ")
    terminal.type(start[1] + "; echo $((6 * 7))ready\n")
    terminal.expect("42ready")
    for typed, completed in [("snapshot rollb", "snapshot rollback"),
                             ("--log delete create --console-s", "--log delete create "
                                                                 "--console-socket"),
                             ("--root /r kill w", "--root /r kill web-1"),
                             ("--root=/r delete --force w", "--root=/r delete --force web-1"),
                             ("setup pod", "setup podman")]:
        terminal.expect("ready> ")
        terminal.type(f"stockade {typed}\t\n")
        terminal.expect(f"<{completed}>")
    terminal.type("exit\n")
    assert terminal.finish() == 0
