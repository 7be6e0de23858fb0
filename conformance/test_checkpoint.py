"""Saved memory through Podman. CRIU needs the kernels of the lane."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest

from conformance.support.engines import BUSYBOX, GATEWAY, Podman
from conformance.support.shell import daemon, run, wait_for

pytestmark = pytest.mark.lane

COUNTER = ("read token < /proc/sys/kernel/random/uuid; n=0; while :; do n=$((n + 1));"
           "echo $token $n > /count.new; mv /count.new /count; sleep 1; done")


def count(podman: Podman, name: str) -> tuple[str, int]:
    token, number = podman("exec", name, "sh", "-c",
                           "until cat /count; do sleep 1; done").stdout.split()
    return token, int(number)


def assert_goes_on(podman: Podman, name: str, before: tuple[str, int]) -> None:
    token, number = count(podman, name)
    assert token == before[0] and number >= before[1]
    wait_for("the next count", lambda: count(podman, name)[1] > number)


@pytest.fixture(autouse=True)
def granted(operator_config: Callable[..., Path], tmp_path: Path) -> None:
    operator_config({"snapshots": {"enabled": True, "byName": True,
                                   "store": str(tmp_path / "store")}})


def test_podman_checkpoints_and_restores_with_egress_in_force(podman: Podman,
                                                              tmp_path: Path) -> None:
    podman("run", "--detach", "--name=c", f"--annotation=io.stockade.egress={GATEWAY}/32:8081",
           "--annotation=io.stockade.snapshot=on", BUSYBOX, "sh", "-c", COUNTER)
    before = count(podman, "c")
    podman("container", "checkpoint", "c")
    assert podman("inspect", "-f", "{{.State.Status}}", "c").stdout == "exited\n"
    podman("container", "restore", "c")
    assert_goes_on(podman, "c", before)

    (tmp_path / "index.html").write_text("served\n")
    for port in 8081, 8082:
        fetch = ["busybox", "wget", "-qO-", f"http://{GATEWAY}:{port}/"]
        with daemon(tmp_path / "log", ["busybox", "httpd", "-f", "-p", str(port), "-h", tmp_path],
                    partial(succeeds, fetch)):
            reached = podman("exec", "c", *fetch[1:], check=False).stdout == "served\n"
            assert reached == (port == 8081)


def succeeds(command: list[str]) -> bool:
    return run(*command, check=False).returncode == 0


def test_podman_checkpoints_a_plain_container_and_resumes_others_from_it(podman: Podman) -> None:
    podman("run", "--detach", "--name=c", BUSYBOX, "sh", "-c", COUNTER)
    before = count(podman, "c")
    podman("container", "checkpoint", "c")
    podman("container", "restore", "c")
    assert_goes_on(podman, "c", before)
    podman.runtime("snapshot", "save", "--memory", podman.container_id("c"), "warm")
    podman("run", "--detach", "--name=copy", "--annotation=io.stockade.snapshot=from=warm",
           BUSYBOX, "false")
    assert_goes_on(podman, "copy", before)
