"""Podman options that rely on what runc or crun does beyond the spec."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from conformance.support.engines import BUSYBOX, Podman
from conformance.support.shell import run, wait_for

UNIFIED = Path("/sys/fs/cgroup/unified")


@pytest.mark.parametrize("option", ["z", "Z", "U", "ro,Z"])
def test_a_build_step_takes_volume_options_and_prints_only_its_own_output(
        podman: Podman, tmp_path: Path, option: str) -> None:
    (tmp_path / "file").write_text("from the host\n")
    (tmp_path / "Containerfile").write_text(f"FROM {BUSYBOX}\nRUN cat /v/file\n")
    result = podman("build", "--no-cache", "--network=none", f"--volume={tmp_path}:/v:{option}",
                    tmp_path)
    assert ("from the host\n" in result.stdout, result.stderr) == (True, "")


def test_keep_groups_gives_access_to_a_groups_file(any_podman: Podman, tmp_path: Path) -> None:
    (tmp_path / "file").write_text("for the group")
    os.chown(tmp_path / "file", 0, 71)
    (tmp_path / "file").chmod(0o640)
    podman = ["--keep-groups" if word == "--clear-groups" else word for word in any_podman.prefix]

    def read(*flags: str) -> str:
        return run("setpriv", "--groups=71", *podman, "run", "--rm", "--network=none", "--user=app",
                   f"--volume={tmp_path}:/v", *flags, BUSYBOX, "cat", "/v/file", check=False).stdout

    assert (read(), read("--group-add=keep-groups")) == ("", "for the group")


@pytest.fixture(params=["as it is", "v1 alone"])
def host_cgroups(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[None]:
    """Runs the test a second time on a hybrid host, with the unified hierarchy unmounted."""
    if request.param == "as it is":
        yield
        return
    if not UNIFIED.is_mount():
        pytest.skip("needs cgroup hybrid")
    run("mount", "--bind", "--make-private", UNIFIED, tmp_path)
    run("umount", UNIFIED)
    yield
    run("mount", "--bind", tmp_path, UNIFIED)
    run("umount", tmp_path)


def boot_systemd(podman: Podman, image: Path) -> None:
    podman("run", "-dt", "--name=c", "--network=none", "--rootfs", f"{image}/rootfs:O",
           "/sbin/init")
    wait_for("systemd to boot", lambda: podman("exec", "c", "systemctl", "is-active",
                                               "multi-user.target", check=False).returncode == 0)
    service = podman("exec", "c", "sh", "-c",
                     "systemd-run -q --unit=job sleep 600 && systemctl status job").stdout
    assert "system.slice/job.service" in service
    podman("stop", "--time=300", "c")
    assert podman("inspect", "-f", "{{.State.ExitCode}}", "c").stdout.strip() in ("0", "130")
    podman("rm", "c")


def test_systemd_boots_runs_a_service_and_shuts_down(host_cgroups: None, podman: Podman,
                                                     systemd: Path) -> None:
    boot_systemd(podman, systemd)


@pytest.mark.lane
def test_systemd_boots_in_the_guest(podman: Podman, systemd: Path) -> None:
    boot_systemd(podman, systemd)
