"""Snapshots through Podman and containerd."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conformance.support.engines import BUSYBOX, UID, USER, Client, Ctr, Podman
from conformance.support.shell import IN_LANE, run

INSTALL = r"""
mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin
printf '%s\n' 'Package: greeter' 'Version: 1' 'Architecture: all' 'Depends: python3' \
    'Maintainer: nobody' 'Description: greets' > /tmp/p/DEBIAN/control
printf '#!/bin/sh\necho hello\n' > /tmp/p/usr/bin/greet
chmod +x /tmp/p/usr/bin/greet
dpkg-deb -b /tmp/p /tmp/greeter.deb
apt-get install -y /tmp/greeter.deb
dpkg --purge make
"""

# Each writes, waits until all have written, and only then looks.
JOB = """
echo $0 >> /mine; touch /file-$0 /meet/$0
until set -- /meet/*; [ $# = {count} ]; do sleep 2; done
greet; dpkg-query -W greeter; command -v make; cat /mine; ls /file-*
"""


def words(value: str) -> str:
    return f"--annotation=io.stockade.snapshot={value}"


@pytest.fixture
def granted(operator_config: Callable[..., Path], tmp_path: Path) -> None:
    """For root and for the rootless user, each with a new store."""
    (tmp_path / "user").mkdir()
    run("chown", f"{UID}:{UID}", tmp_path / "user")
    for store, folder in (("root", Path("/etc/stockade")),
                          ("user", Path("/var/lib") / USER / ".config/stockade")):
        if store == "root" or folder.parent.exists():
            operator_config({"snapshots": {"enabled": True, "byName": True,
                                           "store": str(tmp_path / store)}}, folder=folder)


def snapshot_command(podman: Podman) -> Client:
    if podman.rootless:
        return Client(*podman.prefix, "unshare", podman.runtime.prefix[-1], "snapshot")
    return Client(*podman.runtime.prefix, "snapshot")


def use_kernel_overlay(podman: Podman, folder: Path, layer: Path) -> None:
    """A user's Podman 4 otherwise keeps whole copies, in which nothing tells the changes."""
    run("install", "-d", "-o", str(UID), "-g", str(UID), folder)
    podman.prefix += ["--storage-driver=overlay", f"--root={folder}/root",
                      f"--runroot=/run/user/{UID}/overlay"]
    podman.load(layer, BUSYBOX)


def test_fifty_containers_start_from_installed_packages(podman: Podman, debian_image: str,
                                                        granted: None, tmp_path: Path) -> None:
    podman("run", "--detach", "--name=setup", debian_image, "sleep", "3600")
    podman("exec", "setup", "sh", "-ec", INSTALL)
    podman.runtime("snapshot", "save", podman.container_id("setup")[:12], "deps")
    (tmp_path / "meet").mkdir()
    count = 4 if IN_LANE else 50

    def job(number: int) -> str:
        return podman.run(words("from=deps ephemeral"), "--network=none",
                          f"--volume={tmp_path}/meet:/meet", debian_image,
                          "sh", "-c", JOB.format(count=count), str(number)).stdout

    with ThreadPoolExecutor(count) as pool:
        outputs = list(pool.map(job, range(count)))
    assert outputs == [f"hello\ngreeter\t1\n{n}\n/file-{n}\n" for n in range(count)]
    assert list((tmp_path / "root/local/work").iterdir()) == []


def test_a_restart_keeps_writes_and_removal_ends_them(any_podman: Podman, granted: None) -> None:
    podman, snapshot = any_podman, snapshot_command(any_podman)
    podman("create", "--name=c", words("on"), BUSYBOX, "sh", "-c", "echo -n x >> /n; cat /n")

    def start() -> str:
        output = podman("start", "--attach", "c").stdout.strip()
        podman("container", "cleanup", "c", check=False)
        return output

    assert [start(), start()] == ["x", "xx"]
    snapshot("save", podman.container_id("c"), "two")
    assert start() == "xxx"
    snapshot("rollback", podman.container_id("c"), "two")
    assert start() == "xxx"
    podman("rm", "c")
    snapshot("gc")
    assert json.loads(snapshot("inspect", "--format=json", "two").stdout)["containers"] == []
    result = podman.run(words("from=two ephemeral"), BUSYBOX, "cat", "/n")
    assert (result.stdout, result.stderr) == ("xx", "")


@pytest.mark.parametrize("flags", [[], [words("on")]], ids=["plain", "annotated"])
def test_a_running_container_is_saved_and_exported(any_podman: Podman, granted: None,
                                                   flags: list[str], tmp_path: Path,
                                                   busybox_layer: Path) -> None:
    podman = any_podman
    if podman.rootless and not flags:
        use_kernel_overlay(podman, tmp_path / "user-storage", busybox_layer)
    snapshot = snapshot_command(podman)
    podman("run", "--detach", "--name=c", *flags, BUSYBOX, "sleep", "3600")
    podman("exec", "c", "sh", "-c", "mkdir -m 700 /d; echo 1 > /d/f; chown -R 7:8 /d; rm /bin/vi")
    snapshot("save", podman.container_id("c"), "s")
    pipe = "$0 snapshot export s - | $0 snapshot import - t"
    Client(*snapshot.prefix[:-2])("sh", "-c", pipe, snapshot.prefix[-2])
    for name in "s", "t":
        look = "stat -c %u:%g /d/f; cat /d/f; test ! -e /bin/vi"
        result = podman.run(words(f"from={name} ephemeral"), BUSYBOX, "sh", "-c", look)
        assert result.stdout == "7:8\n1\n"


def test_five_forks_change_a_project_and_one_is_applied(any_podman: Podman, granted: None,
                                                        tmp_path: Path) -> None:
    podman, project = any_podman, tmp_path / "project"
    user = podman.runtime.prefix[:-1]
    project.mkdir()
    for name in "setup", "shared", *(f"file-{n}" for n in range(5)):
        (project / name).write_text("old\n")
    if podman.rootless:
        run("chown", "-R", f"{UID}:{UID}", project)
    git = Client(*user, "git", "-C", project, "-c", "user.name=a", "-c", "user.email=a@example.com")
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "first"]:
        git(*command)
    volume = f"--volume={project}:/work"
    podman.run(words("volume=/work save-on-exit=base ephemeral"), volume, BUSYBOX,
               "sh", "-c", "echo done > /work/setup")

    def fork(n: int) -> str:
        script = f"cd /work; cat setup; echo {n} >> shared; rm file-{n}; echo > new-{n}; cat shared"
        return podman.run(words(f"from=base save-on-exit=try-{n} ephemeral"), volume, BUSYBOX,
                          "sh", "-c", script).stdout

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(fork, range(5))) == [f"done\nold\n{n}\n" for n in range(5)]
    assert git("status", "--porcelain").stdout == ""
    podman.runtime("snapshot", "apply", "try-3", "/work", project)
    assert git("status", "--porcelain").stdout.splitlines() == [
        " D file-3", " M setup", " M shared", "?? new-3"]
    assert (project / "shared").read_text() == "old\n3\n"
    assert podman.runtime("snapshot", "apply", "try-4", "/work", project, check=False).stdout.count(
        "conflict") == 1


def test_engines_take_an_export_with_holes_and_a_volume(podman: Podman, ctr: Ctr, granted: None,
                                                        tmp_path: Path) -> None:
    (tmp_path / "project").mkdir()
    podman.run(words("volume=/work save-on-exit=s ephemeral"), f"--volume={tmp_path}/project:/work",
               BUSYBOX, "sh", "-c", "truncate -s 8M /holes; echo new > /work/f; cp /bin/busybox /")
    podman.runtime("snapshot", "export", "s", tmp_path / "s.tar")
    image = "localhost/exported:1"
    podman.load(tmp_path / "s.tar", image)
    podman("save", "--output", tmp_path / "image.tar", image)
    podman("push", "--quiet", image, f"dir:{tmp_path}/pushed")
    ctr("images", "import", tmp_path / "image.tar")
    look = "/busybox", "cat", "/work/f"
    assert podman.run(image, *look).stdout == ctr.run(image, "job", *look).stdout == "new\n"
    refusal = podman.runtime("snapshot", "import", tmp_path / "image.tar", "t", check=False)
    assert "whole image" in refusal.stderr

    result = podman.run(words("from=s ephemeral"), f"--volume={tmp_path}/project:/work", image,
                        *look)
    assert "snapshot 's' was made on another image" in result.stderr
    podman("rmi", image)


def test_podman_cp_reaches_only_a_running_container(podman: Podman, granted: None,
                                                    tmp_path: Path) -> None:
    podman("run", "--detach", "--name=c", words("on"), BUSYBOX, "sleep", "3600")
    for moment in "running", "stopped":
        (tmp_path / "f").write_text(moment)
        podman("cp", tmp_path / "f", "c:/f")
        podman("start", "c")
        assert podman("exec", "c", "cat", "/f").stdout == "running"
        podman("stop", "--time=0", "c")


def test_a_container_of_containerd_is_saved(ctr: Ctr, granted: None) -> None:
    ctr.run("--detach", BUSYBOX, "setup", "sleep", "3600")
    ctr("task", "exec", "--exec-id=e", "setup", "sh", "-c", "echo kept > /f")
    ctr.runtime("snapshot", "save", "setup", "s")
    assert ctr.run(words("from=s ephemeral"), BUSYBOX, "job", "cat", "/f").stdout == "kept\n"
