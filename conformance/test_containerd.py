"""Everyday work under containerd's own runc shim."""

import json
import os
import signal
from pathlib import Path

from conformance.support.engines import BUSYBOX, Ctr
from conformance.support.shell import Terminal, run, wait_for


def status(ctr: Ctr) -> str:
    """What containerd says of the only task."""
    return ctr("task", "ls").stdout.split()[-1]


def start(ctr: Ctr) -> int:
    """Leaves the container "c" running, and returns its PID as our runtime knows it."""
    ctr.run("--detach", BUSYBOX, "c")
    pid: int = json.loads(ctr.runtime("state", "c").stdout)["pid"]
    wait_for("its trap", lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text())
    return pid


def test_our_runtime_runs_the_container(ctr: Ctr) -> None:
    pid = start(ctr)
    assert ctr("task", "ls").stdout.split()[-3:] == ["c", str(pid), "RUNNING"]
    assert str(pid) in ctr("task", "ps", "c").stdout.split()
    ctr("task", "kill", "c")
    wait_for("its end", lambda: status(ctr) == "STOPPED")
    assert "already finished" in ctr("task", "kill", "c", check=False).stderr
    assert "exit code 42" in ctr("task", "rm", "c", check=False).stderr
    assert ctr.runtime("list", "--quiet").stdout == ""


def test_streams_and_status(ctr: Ctr) -> None:
    result = ctr.run("--seccomp", BUSYBOX, "a", "sh", "-c",
                     "grep Seccomp: /proc/self/status; echo err >&2; exit 7", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "Seccomp:\t2\n", "err\n")


def test_errors_reach_the_user(ctr: Ctr) -> None:
    assert "executable file not found" in ctr.run(BUSYBOX, "a", "missing", check=False).stderr
    assert "permission denied" in ctr.run(BUSYBOX, "b", "/etc/passwd", check=False).stderr


def test_user_namespace(ctr: Ctr) -> None:
    result = ctr.run("--uidmap=0:300000:65536", "--gidmap=0:300000:65536", BUSYBOX, "a", "cat",
                     "/proc/self/uid_map")
    assert result.stdout.split() == ["0", "300000", "65536"]


def test_exec(ctr: Ctr) -> None:
    start(ctr)
    assert ctr("task", "exec", "--exec-id=a", "--user=1000", "c", "id", "-u").stdout == "1000\n"
    terminal = Terminal(*ctr.prefix, "task", "exec", "--exec-id=b", "-t", "c", "sh", "-c",
                        "tty; read line; exit 5")
    terminal.expect("/dev/pts/")
    terminal.type("\n")
    assert terminal.finish() == 5


def test_pause_and_resume(ctr: Ctr) -> None:
    start(ctr)
    ctr("task", "pause", "c")
    assert status(ctr) == "PAUSED"
    ctr("task", "resume", "c")
    assert status(ctr) == "RUNNING"


def test_a_crashed_shim_leaves_nothing(ctr: Ctr) -> None:
    pid = start(ctr)
    os.kill(int(run("ps", "-o", "ppid=", "-p", pid).stdout), signal.SIGKILL)
    wait_for("the clean-up", lambda: ctr.runtime("list", "--quiet").stdout == "")
    wait_for("the process's end", lambda: not Path(f"/proc/{pid}").exists())
