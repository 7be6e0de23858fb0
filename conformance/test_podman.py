"""Everyday work under Podman, as root and as an ordinary user."""

import json
from pathlib import Path

import pytest

from conformance.support.busybox import LOOP
from conformance.support.engines import BUSYBOX, GATEWAY, MEMORY_LIMIT, UID, Podman
from conformance.support.shell import Terminal, run, wait_for


def start(podman: Podman, *flags: str) -> None:
    """Leaves the container "c" running."""
    podman("run", "--detach", "--name=c", *flags, BUSYBOX, "sh", "-c", LOOP)
    wait_for("its first line", lambda: "up" in podman("logs", "c").stdout)


def test_our_runtime_runs_the_container(any_podman: Podman) -> None:
    start(any_podman, "--annotation=org.example.key=value")
    state = json.loads(any_podman.runtime("state", any_podman.container_id("c")).stdout)
    assert state["status"] == "running"
    assert state["pid"] == int(any_podman("inspect", "-f", "{{.State.Pid}}", "c").stdout)
    assert state["annotations"]["org.example.key"] == "value"
    any_podman("rm", "--force", "--time=0", "c")
    assert any_podman.runtime("list", "--quiet").stdout == ""


def test_no_other_runtime_could_have_run_it(podman: Podman) -> None:
    assert podman("--runtime=crun", "run", "--rm", BUSYBOX, "true", check=False).returncode != 0


def test_streams_and_status(any_podman: Podman) -> None:
    result = any_podman.run("-i", "--user=app", BUSYBOX, "sh", "-c",
                            "cat >/dev/stdout; id -u >/dev/stderr; exit 7", input="in", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "1000\n")


def test_terminal(any_podman: Podman) -> None:
    terminal = Terminal(*any_podman.prefix, "run", "--rm", "-it", BUSYBOX, "sh", "-c",
                        'tty; until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; exit 3')
    terminal.expect("/dev/pts/0")
    assert terminal.finish() == 3


@pytest.mark.parametrize("program, status", [("missing", 127), ("/no/such", 127),
                                             ("/etc/passwd", 126)])
def test_bad_programs_get_the_shells_statuses(podman: Podman, program: str, status: int) -> None:
    start(podman, "--network=none")
    for result in podman.run(BUSYBOX, program, check=False), podman("exec", "c", program,
                                                                    check=False):
        assert result.returncode == status
        assert program in result.stderr


def test_read_only_root_with_tmpfs_and_volume(any_podman: Podman, tmp_path: Path) -> None:
    (tmp_path / "file").write_text("from the host\n")
    result = any_podman.run("--read-only", "--tmpfs=/etc", f"--volume={tmp_path}:/v:ro", BUSYBOX,
                            "sh", "-c", "touch /x /v/x /etc/x; cat /v/file /etc/group")
    assert result.stdout.startswith("from the host\nroot:x:0:")
    assert result.stderr.splitlines() == [f"touch: {path}: Read-only file system"
                                          for path in ("/x", "/v/x")]


def test_seccomp_is_on_unless_privileged(any_podman: Podman) -> None:
    probe = [BUSYBOX, "sh", "-c", "grep Seccomp: /proc/self/status; mount -t tmpfs t /tmp"]
    confined = any_podman.run(*probe, check=False)
    assert confined.stdout == "Seccomp:\t2\n" and confined.returncode != 0
    assert any_podman.run("--privileged", *probe).stdout == "Seccomp:\t0\n"


def test_user_namespaces(podman: Podman, rootless_podman: Podman) -> None:
    mapping = podman.run("--userns=auto", BUSYBOX, "cat", "/proc/self/uid_map").stdout
    assert mapping.split()[:2] == ["0", "300000"]
    assert rootless_podman.run("--userns=keep-id", BUSYBOX, "id", "-u").stdout == f"{UID}\n"


def test_exec_then_stop_then_restart(any_podman: Podman) -> None:
    start(any_podman)
    result = any_podman("exec", "-u", "app", "-w", "/tmp", "-e", "A=b", "c", "sh", "-c",
                        "echo $(id -u) $PWD $A; exit 5", check=False)
    assert (result.returncode, result.stdout) == (5, "1000 /tmp b\n")
    terminal = Terminal(*any_podman.prefix, "exec", "-it", "c", "tty")
    terminal.expect("/dev/pts/")
    assert terminal.finish() == 0
    any_podman("stop", "c")
    assert any_podman("wait", "c").stdout == "42\n"
    any_podman("start", "c")
    any_podman("kill", "c")
    assert any_podman("wait", "c").stdout == "137\n"


def test_update_pause_and_forced_removal(podman: Podman) -> None:
    start(podman)
    podman("update", "--memory=64m", "--cpus=0.5", "c")
    assert podman("exec", "c", "sh", "-c", MEMORY_LIMIT).stdout == f"{64 << 20}\n"
    podman("pause", "c")
    state = json.loads(podman.runtime("state", podman.container_id("c")).stdout)
    assert state["status"] == "paused"
    podman("rm", "--force", "--time=0", "c")
    assert podman.runtime("list", "--quiet").stdout == ""


def test_bridge_network(podman: Podman) -> None:
    podman("run", "--detach", "--name=c", BUSYBOX, "httpd", "-f", "-h", "/etc")
    address = podman("inspect", "-f", "{{.NetworkSettings.IPAddress}}", "c").stdout.strip()
    fetch = ["curl", "-s", "--noproxy", "*", f"http://{address}/group"]
    assert "app:" in wait_for("the page", lambda: run(*fetch, check=False).stdout)
    assert f"default via {GATEWAY}" in podman("exec", "c", "ip", "route").stdout


def test_members_of_a_pod_share_namespaces(any_podman: Podman) -> None:
    any_podman("pod", "create", "--name=p", "--network=none", f"--infra-image={BUSYBOX}",
               "--infra-command=/bin/sleep 999")
    probe = [BUSYBOX, "readlink", "/proc/self/ns/ipc"]
    first, second = (any_podman.run("--pod=p", *probe).stdout for _ in range(2))
    assert first == second != any_podman.run(*probe).stdout


@pytest.mark.lane
def test_systemd_scope_and_apparmor(podman: Podman) -> None:
    start(podman, "--memory=64m")
    scope = f"libpod-{podman.container_id('c')}.scope"
    assert run("systemctl", "show", "-P", "MemoryMax", scope).stdout == f"{64 << 20}\n"
    assert "(enforce)" in podman("exec", "c", "cat", "/proc/1/attr/current").stdout
