"""The networks of Podman and Docker, with the container in an emulated micro-VM."""

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conformance.support import internet as net
from conformance.support.engines import BUSYBOX, USER, Client, Podman
from conformance.support.shell import run, wait_for

pytestmark = pytest.mark.long

IN_VM = "--annotation=io.stockade.vm=on memory=256m"
SERVE = [BUSYBOX, "sh", "-c", "uname -r > /tmp/kernel; exec httpd -f -p 8080 -h /tmp"]
PORTMAP = '{"type": "portmap", "capabilities": {"portMappings": true}}'


def published_page(port: int) -> str:
    fetch = ["curl", "-fs", "-m", "5", "--noproxy", "*", f"http://127.0.0.1:{port}/kernel"]
    return wait_for("the published port", lambda: run(*fetch, check=False).stdout)


@pytest.fixture
def grant(kernel: Path, tmp_path: Path) -> dict[str, object]:
    """The `vm` section of an operator config, with a kernel that every user can read."""
    (tmp_path / "kernel").mkdir()
    run("mount", "--bind", "-o", "ro", kernel, tmp_path / "kernel")
    return {"enabled": True, "accelerator": "tcg", "kernel": str(tmp_path / "kernel")}


@pytest.fixture
def open_tun(tmp_path: Path) -> Iterator[None]:
    """/dev/net/tun is open to every user, as distributions have it."""
    node = tmp_path / "tun"
    os.mknod(node, stat.S_IFCHR, os.makedev(10, 200))
    node.chmod(0o666)
    run("mount", "--bind", node, "/dev/net/tun")
    yield
    run("umount", "--lazy", "/dev/net/tun")


def test_podman_publishes_ports(podman: Podman, grant: dict[str, object],
                                operator_config: Callable[..., Path]) -> None:
    operator_config({"vm": grant})
    network = Path("/etc/cni/net.d/podman.conflist")
    network.write_text(network.read_text().removesuffix("]}") + f", {PORTMAP}]}}")
    podman("run", "--detach", IN_VM, "--publish=18080:8080", *SERVE)
    assert "cloud" in published_page(18080)
    podman("pod", "create", "--name=p", "--publish=18082:8080", f"--infra-image={BUSYBOX}",
           "--infra-command=/bin/sleep 999")
    podman("run", "--detach", IN_VM, "--pod=p", *SERVE)
    assert "cloud" in published_page(18082)


@pytest.mark.parametrize("forwarder, flag", [
    ("rootlesskit", "--annotation=io.stockade.egress=api.example.com"),
    ("slirp4netns", "--userns=keep-id")], ids=["egress", "keep-id"])
def test_rootless_podman_has_a_network(open_tun: None, rootless_podman: Podman, forwarder: str,
                                       flag: str, grant: dict[str, object], tmp_path: Path,
                                       operator_config: Callable[..., Path]) -> None:
    podman = rootless_podman
    operator_config({"vm": grant}, folder=Path("/var/lib") / USER / ".config/stockade")
    # The user's namespaces may date from before this test's mounts.
    podman("system", "migrate")
    with net.Internet(tmp_path / "internet"):
        podman("run", "--detach", "--name=c", IN_VM, "--publish=18080:8080", flag,
               f"--network=slirp4netns:port_handler={forwarder}", *SERVE)
        assert "cloud" in published_page(18080)
        fetched = podman("exec", "c", "wget", "-qO-", "http://api.example.com/peer")
        assert fetched.stdout == f"{net.MACHINE}\n"
        other = podman("exec", "c", "wget", "-qO-", f"http://{net.OTHER}", check=False)
        assert ("over HTTP" in other.stdout) == ("egress" not in flag)
        podman("rm", "--force", "--time=0", "c")
    assert podman.runtime("list", "--quiet").stdout == ""


def test_docker_publishes_a_port_and_resolves_names(dockerd: Client, grant: dict[str, object],
                                                    operator_config: Callable[..., Path]) -> None:
    operator_config({"vm": grant, "floor": {"vm": "on memory=256m"}}, "strict")
    dockerd("network", "create", "team")
    start = ["run", "--detach", "--network=team"]
    dockerd(*start, "--name=guest", "--runtime=stockade-strict", "--publish=18081:8080", *SERVE)
    dockerd(*start, "--name=plain", *SERVE)
    assert "cloud" in published_page(18081)
    assert "127.0.0.11" in dockerd("exec", "guest", "cat", "/etc/resolv.conf").stdout
    fetch = ["wget", "-qO-"]
    assert dockerd("exec", "guest", *fetch, "http://plain:8080/kernel").stdout.strip() == (
        os.uname().release)
    assert "cloud" in dockerd("exec", "plain", *fetch, "http://guest:8080/kernel").stdout
    dockerd("rm", "--force", "guest", "plain")
