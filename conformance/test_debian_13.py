"""Debian 13's Docker 26, Podman 5.4 and Buildah, configured by the output of `stockade setup`."""

import contextlib
import json
import resource
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conformance.support.busybox import LOOP
from conformance.support.engines import BUSYBOX, MEMORY_LIMIT, SEARCH_PATH, Client
from conformance.support.shell import Terminal, daemon, run, wait_for

pytestmark = pytest.mark.long

# Prints the step's NoNewPrivs, in a form that the echo of the Containerfile does not contain.
PROBE = "echo confined=$(awk '/NoNewPrivs/ {print $2}' /proc/self/status)"
ENTER = """
    mount --make-rprivate /
    mount -t overlay overlay root -o lowerdir="$0",upperdir=upper,workdir=work
    for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
    mount -t tmpfs -o mode=755 tmpfs root/run
    mount --bind var-lib root/var/lib
    cd root; mkdir old; pivot_root . old; umount --lazy /old
    mount --make-rshared /
    exec sleep infinity"""
# What any runtime would need here. The engines' own rlimits take CAP_SYS_RESOURCE.
CONTAINERS_CONF = f"""
[containers]
default_ulimits = ["nofile=1024:{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class Root(Client):
    """Runs programs in the Debian 13 root, where runc and crun are `false`."""

    def __init__(self, pid: str) -> None:
        super().__init__("nsenter", f"--mount=/proc/{pid}/ns/mnt", "env", "-i", "HOME=/root",
                         f"PATH={SEARCH_PATH}", "PODMAN_IGNORE_CGROUPSV1_WARNING=1")
        self.path = Path(f"/proc/{pid}/root")

    def write(self, name: str, content: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(content)

    def program(self, *words: str) -> Client:
        return Client(*self.prefix, *words)

    def doctor(self, name: str) -> str:
        checks = json.loads(self("stockade", "doctor", "--format=json", check=False).stdout)
        return str(next(each["state"] for each in checks["checks"] if each["name"] == name))


@pytest.fixture(scope="module")
def root(trixie: Path, runtime: Path, scratch: Path, busybox_layer: Path) -> Iterator[Root]:
    folder = scratch / "debian-13"
    for name in "root", "upper", "work", "var-lib":
        (folder / name).mkdir(parents=True)

    def pid() -> str:
        return run("pgrep", "-xf", "sleep infinity", check=False).stdout.strip()

    with daemon(folder / "log", ["env", "-C", folder, "unshare", "--mount", "sh", "-ec", ENTER,
                                 trixie / "rootfs"], pid):
        made = Root(pid())
        shutil.copytree(runtime.parent, made.path / "usr/local/bin", symlinks=True,
                        dirs_exist_ok=True)
        shutil.copy(busybox_layer, made.path / "busybox.tar")
        made("sh", "-c", "for peer in $(command -v runc crun); do ln -sf /bin/false $peer; done")
        made.write("etc/hosts", "127.0.0.1 localhost\n")
        made.write("etc/resolv.conf", "nameserver 127.0.0.1\n")
        made.write("etc/stockade/strict.json", '{"floor": {"jail": "hardened", "egress": "none"}}')
        made.write("context/Dockerfile", f"FROM {BUSYBOX}\nRUN {PROBE} | tee /tmp/result\n")
        yield made


@pytest.fixture
def floor(root: Root) -> Iterator[Callable[[], None]]:
    """Calling it hardens every container until the test ends."""
    yield lambda: root.write("etc/stockade/config.json", '{"floor": {"jail": "hardened"}}')
    (root.path / "etc/stockade/config.json").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def podman_5(root: Root) -> Client:
    root.write("etc/containers/containers.conf", CONTAINERS_CONF)
    root.write("etc/containers/containers.conf.d/stockade.conf",
               root("stockade", "setup", "podman").stdout)
    assert root("podman", "--version").stdout.startswith("podman version 5.4")
    root("podman", "import", "-c", "ENV=PATH=/bin", "/busybox.tar", BUSYBOX)
    return root.program("podman")


@contextlib.contextmanager
def dockerd(root: Root, log: Path, *environment: str) -> Iterator[Client]:
    root.write("etc/docker/daemon.json", root("stockade", "setup", "docker").stdout)
    docker = root.program("docker")
    with daemon(log, [*root.prefix, *environment, "dockerd", "--iptables=false",
                      "--bip=172.30.0.1/24"],
                lambda: docker("version", check=False).returncode == 0):
        assert docker("version", "-f", "{{.Server.Version}}").stdout.startswith("26.")
        docker("import", "-c", "ENV PATH=/bin", "/busybox.tar", BUSYBOX)
        yield docker


def check_everyday_work(engine: Client) -> None:
    engine("run", "--detach", "--name=job", BUSYBOX, "sh", "-c", LOOP)
    wait_for("its first line", lambda: engine("logs", "job").stdout)
    assert "inet " in engine("exec", "job", "ip", "address", "show", "eth0").stdout
    engine("update", "--memory=64m", "--memory-swap=64m", "job")
    assert engine("exec", "job", "sh", "-c", MEMORY_LIMIT).stdout == f"{64 << 20}\n"
    engine("pause", "job")
    engine("unpause", "job")
    engine("stop", "job")
    assert engine("wait", "job").stdout == "42\n"
    engine("rm", "job")
    for program, status in ("missing", 127), ("/etc/passwd", 126), ("false", 1):
        assert engine("run", "--rm", BUSYBOX, program, check=False).returncode == status
    terminal = Terminal(*engine.prefix, "run", "--rm", "-it", BUSYBOX, "tty")
    terminal.expect("/dev/pts/0")
    assert terminal.finish() == 0


def check_every_annotation(root: Root, engine: Client) -> None:
    root.write("etc/stockade/config.json", '{"snapshots": {"enabled": true, "byName": true}}')
    annotations = {"jail": "hardened", "landlock": "rx:/bin ro:/etc ro:/proc rw:/tmp",
                   "egress": "allowed.test", "snapshot": "ephemeral"}
    said = engine(
        "run", "--rm", *(f"--annotation=io.stockade.{key}={value}"
                         for key, value in annotations.items()), BUSYBOX, "sh", "-c",
        f"{PROBE}; touch /tmp/new /root/new; "
        "for name in allowed other; do nslookup -type=a $name.test 127.0.0.1; done", check=False)
    assert said.stdout.startswith("confined=1\n") and "/root/new: Permission denied" in said.stderr
    assert said.stdout.count("198.18.") == 1 and "other.test: NXDOMAIN" in said.stdout
    assert list((root.path / "var/lib/stockade/snapshots/local/work").iterdir()) == []


def test_podman(root: Root, podman_5: Client, floor: None) -> None:
    check_everyday_work(podman_5)
    check_every_annotation(root, podman_5)


def test_docker(root: Root, floor: None, tmp_path: Path) -> None:
    with dockerd(root, tmp_path / "log") as docker:
        check_everyday_work(docker)
        check_every_annotation(root, docker)


@pytest.mark.parametrize("builder, strict", [
    ("podman", ["--runtime=stockade-strict", "build"]),
    ("buildah", ["build", "--runtime=/usr/local/bin/stockade.strict"])])
def test_only_a_floor_confines_a_build(root: Root, podman_5: Client, floor: Callable[[], None],
                                       builder: str, strict: list[str]) -> None:
    def build(*words: str) -> str:
        result = root(builder, *words, "--no-cache", "--network=private", "/context")
        assert "level=warning" not in result.stdout + result.stderr
        return result.stdout

    assert "confined=0" in build("build", "--annotation=io.stockade.jail=hardened")
    assert "confined=1" in build(*strict)
    floor()
    assert "confined=1" in build("build")


def test_buildah_run(root: Root, podman_5: Client) -> None:
    container = root("buildah", "from", BUSYBOX).stdout.strip()
    result = root("buildah", "run", "--volume=/context:/v:Z,ro", container, "sh", "-c",
                  "ls /v; exit 7", check=False)
    assert (result.returncode, result.stdout) == (7, "Dockerfile\n")


def test_buildkit_needs_its_own_setup(root: Root, floor: Callable[[], None],
                                      tmp_path: Path) -> None:
    build = ["buildx", "build", "--no-cache", "--progress=plain", "--tag=built", "/context"]
    with dockerd(root, tmp_path / "log") as docker:
        assert docker(*build, check=False).returncode != 0  # It ran runc, which is `false`.
        assert root.doctor("buildkit") == "missing"
    setting = root("stockade", "setup", "buildkit").stdout.split("Environment=")[1]
    with dockerd(root, tmp_path / "log", *shlex.split(setting)) as docker:
        assert "confined=0" in docker(*build).stderr
        root.write("etc/stockade/config.json",
                   (root.path / "etc/stockade/strict.json").read_text())
        assert "confined=1" in docker(*build).stderr
        assert docker("run", "--rm", "built", "cat", "/tmp/result").stdout == "confined=1\n"
        assert root.doctor("buildkit") == "ok"
