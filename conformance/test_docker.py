"""Everyday work under Docker, configured by the output of `stockade setup docker` alone."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest

from conformance.support import engines
from conformance.support.busybox import LOOP
from conformance.support.engines import BUSYBOX, Client
from conformance.support.shell import Terminal, wait_for


def test_a_container_from_run_to_removal(dockerd: Client, runtime: Path) -> None:
    container = dockerd("run", "--detach", "--init", BUSYBOX, "sh", "-c", LOOP).stdout.strip()
    wait_for("its first line", lambda: dockerd("logs", container).stdout)
    ours = Client(runtime, "--root", next(Path("/run/docker").glob(f"runtime-*/moby/{container}"))
                  .parent)
    assert json.loads(ours("state", container).stdout)["status"] == "running"
    # Docker makes the network in a prestart hook.
    assert "inet 172." in dockerd("exec", container, "ip", "address", "show", "eth0").stdout
    assert "sleep 1" in dockerd("top", container).stdout
    dockerd("update", "--memory=64m", "--memory-swap=64m", container)
    dockerd("update", "--pids-limit=50", container)
    assert dockerd("exec", container, "sh", "-c", engines.MEMORY_LIMIT).stdout == f"{64 << 20}\n"
    dockerd("pause", container)
    dockerd("unpause", container)
    dockerd("stop", container)
    assert dockerd("wait", container).stdout == "42\n"
    dockerd("rm", container)
    assert ours("list", "--quiet").stdout == ""


@pytest.mark.parametrize("program, status", [("missing", 127), ("/etc/passwd", 126), ("false", 1)])
def test_exit_statuses(dockerd: Client, program: str, status: int) -> None:
    assert dockerd("run", "--rm", BUSYBOX, program, check=False).returncode == status


def test_terminal(dockerd: Client) -> None:
    terminal = Terminal(*dockerd.prefix, "run", "--rm", "-it", BUSYBOX, "tty")
    terminal.expect("/dev/pts/0")
    assert terminal.finish() == 0


def test_the_strict_runtime_reads_its_own_floor(dockerd: Client,
                                                operator_config: Callable[..., Path]) -> None:
    probe = [BUSYBOX, "grep", "NoNewPrivs", "/proc/self/status"]
    strict = ["run", "--rm", "--runtime=stockade-strict", *probe]
    assert "strict.json" in dockerd(*strict, check=False).stderr
    operator_config({"floor": {"jail": "hardened"}}, "strict")
    assert dockerd(*strict).stdout == "NoNewPrivs:\t1\n"
    assert dockerd("run", "--rm", *probe).stdout == "NoNewPrivs:\t0\n"
