"""Podman and containerd, set up inside the sandbox to use the runtime under test."""

import contextlib
import json
import os
import resource
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from conformance.support import busybox
from conformance.support.shell import IN_LANE, Result, Word, daemon, run

BUSYBOX = "localhost/busybox:1"
DEBIAN = "localhost/debian:1"
USER, UID = "conformance", 4242
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
DEBIAN_PROGRAMS = Path("/usr/bin")
CONTAINERD_SOCKET = Path("/run/containerd/containerd.sock")
# The host's address as containers on Podman's default network see it.
GATEWAY = "10.88.0.1"
# Prints a container's own limit, on either version of cgroups.
MEMORY_LIMIT = "cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes"


class Client:
    """A command-line client: `podman("run", ...)` returns its Result, and raises if it fails."""

    def __init__(self, *prefix: Word) -> None:
        self.prefix = list(prefix)

    def __call__(self, *words: Word, **options: Any) -> Result:
        return run(*self.prefix, *words, **options)


def add_user() -> list[Word]:
    """Makes an ordinary user with subordinate ids; returns the words that run a command as it."""
    home, runtime_dir = Path("/var/lib") / USER, Path(f"/run/user/{UID}")
    if not home.exists():
        for file, line in (("passwd", f"{USER}:x:{UID}:{UID}::{home}:/bin/sh"),
                           ("group", f"{USER}:x:{UID}:"),
                           ("subuid", f"{USER}:200000:65536"), ("subgid", f"{USER}:200000:65536")):
            with open(f"/etc/{file}", "a") as database:
                print(line, file=database)
        for folder in home, runtime_dir:
            folder.mkdir(mode=0o700, parents=True)
            os.chown(folder, UID, UID)
    return ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "env", "-i", "-C", "/",
            f"PATH={SEARCH_PATH}", f"HOME={home}", f"USER={USER}", f"XDG_RUNTIME_DIR={runtime_dir}"]


class Podman(Client):
    """Podman with the runtime as its default. `programs` contains podman and conmon.

    Root's containers are on a bridge. A user's have no network, except in the lane: elsewhere
    /dev/net/tun may be closed to users.
    """

    def __init__(self, runtime: Path, rootless: bool = False,
                 programs: Path = DEBIAN_PROGRAMS) -> None:
        self.rootless = rootless
        become = add_user() if rootless else ["env", f"PATH={SEARCH_PATH}"]
        super().__init__(*become, "PODMAN_IGNORE_CGROUPSV1_WARNING=1", programs / "podman")
        self.runtime = Client(*become, runtime)
        self._describe_host(programs)
        self.select(runtime)
        if rootless:
            folder = Path("/var/lib") / USER / ".config"
            (folder / "containers").mkdir(parents=True, exist_ok=True)
            (folder / "containers/containers.conf").write_text(
                '[engine]\ncgroup_manager = "cgroupfs"\n'
                + ("" if IN_LANE else '[containers]\nnetns = "none"\n'))
            run("chown", "-R", f"{UID}:{UID}", folder)

    def run(self, *words: Word, **options: Any) -> Result:
        return self("run", "--rm", "--pull=never", *words, **options)

    def load(self, layer: Path, image: str) -> None:
        if self("image", "exists", image, check=False).returncode != 0:
            with open(layer, "rb") as stream:
                self("import", "-q", "-c", f"ENV=PATH={SEARCH_PATH}", "-", image, input=None,
                     stdin=stream)

    def container_id(self, name: str) -> str:
        return self("inspect", "-f", "{{.Id}}", name).stdout.strip()

    def remove_all(self) -> None:
        self("rm", "--all", "--force", "--time=0", check=False)
        self("pod", "rm", "--all", "--force", "--time=0")

    @staticmethod
    def select(runtime: Path) -> None:
        Path("/etc/containers/containers.conf.d/stockade.conf").write_text(
            f'[engine]\nruntime = "{runtime.name}"\nruntime_supports_json = ["{runtime.name}"]\n'
            f'[engine.runtimes]\n"{runtime.name}" = ["{runtime}"]\n')

    @staticmethod
    def _describe_host(programs: Path) -> None:
        """What any runtime would need here. Podman's own rlimits take CAP_SYS_RESOURCE."""
        shutil.rmtree("/etc/containers/containers.conf.d", ignore_errors=True)
        os.makedirs("/etc/containers/containers.conf.d")
        Path("/etc/containers/containers.conf").write_text(f"""
[containers]
default_ulimits = ["nofile=1024:{resource.getrlimit(resource.RLIMIT_NOFILE)[1]}", "nproc=4096:4096"]
init_path = "{shutil.which("catatonit")}"
log_driver = "k8s-file"
[network]
network_backend = "{"cni" if programs == DEBIAN_PROGRAMS else "netavark"}"
[engine]
cgroup_manager = "{"systemd" if IN_LANE else "cgroupfs"}"
events_logger = "file"
conmon_path = ["{programs}/conmon"]
""")
        write_bridge_network(Path("/etc/cni/net.d"), "podman", "10.88.0.0/16")
        for file in "subuid", "subgid":  # For --userns=auto.
            with open(f"/etc/{file}", "a+") as ranges:
                ranges.seek(0)
                if "containers:" not in ranges.read():
                    print("containers:300000:200000", file=ranges)


def write_bridge_network(folder: Path, name: str, subnet: str) -> None:
    """A CNI network whose gateway, the subnet's first address, is this machine."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    bridge = {"type": "bridge", "bridge": f"{name}0", "isGateway": True,
              "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}],
                       "ranges": [[{"subnet": subnet}]]}}
    (folder / f"{name}.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": name, "plugins": [bridge]}))


class Ctr(Client):
    """containerd's own client, in one containerd namespace."""

    def __init__(self, runtime: Path, namespace: str = "default") -> None:
        super().__init__("ctr", "--namespace", namespace)
        self.select = ["--runc-binary", str(runtime)]
        self.runtime = Client(runtime, "--root", f"/run/containerd/runc/{namespace}")

    def run(self, *words: Word, **options: Any) -> Result:
        """`ctr run --rm`; with "--detach" the container stays."""
        remove = [] if "--detach" in words else ["--rm"]
        return self("run", *self.select, *remove, *words, **options)

    def load(self, layer: Path, image: str, scratch: Path) -> None:
        if image not in self("images", "ls", "-q").stdout.split():
            name = image.removesuffix(":1")
            archive = busybox.make_oci_archive(layer, scratch / Path(name).name)
            self("images", "import", "--base-name", name, archive)

    def remove_all(self) -> None:
        for task in self("task", "ls", "-q").stdout.split():
            self("task", "rm", "--force", task)
        for container in self("container", "ls", "-q").stdout.split():
            self("container", "rm", container)


@contextlib.contextmanager
def containerd(folder: Path, config: str = "", disabled: Sequence[str] = ("grpc.v1.cri",),
               path: str = SEARCH_PATH) -> Iterator[None]:
    """Runs the daemon at its usual socket, with `config` after the lines that every run needs."""
    plugins = [f"io.containerd.{name}" for name in ("internal.v1.opt", *disabled)]
    file = folder / "containerd.toml"
    file.write_text(f"version = 2\ndisabled_plugins = {json.dumps(plugins)}\n{config}")
    with containerd_with(file, folder, path):
        yield


@contextlib.contextmanager
def dockerd(docker: Path, runtime: Path, folder: Path, layer: Path) -> Iterator[Client]:
    """Runs the Docker that is unpacked in `docker`, as `setup` configures it, with one image."""
    (folder / "daemon.json").write_text(run(runtime, "setup", "docker").stdout)
    client = Client("env", "-i", docker / "usr/bin/docker")
    server: list[Word] = [docker / "usr/sbin/dockerd", "--config-file", folder / "daemon.json",
                          "--containerd", CONTAINERD_SOCKET, "--iptables=false",
                          "--oom-score-adjust=0"]
    with containerd(folder), daemon(
            folder / "dockerd.log", server, lambda: client("version", check=False).returncode == 0,
            {"PATH": f"{docker}/usr/bin:{docker}/usr/sbin:{SEARCH_PATH}"}):
        client("import", "-c", "ENV PATH=/bin", layer, BUSYBOX)
        yield client


def containerd_with(config: Path, folder: Path,
                    path: str) -> contextlib.AbstractContextManager[None]:
    """The first containerd in `path`, with that file as all of its configuration."""
    return daemon(folder / "containerd.log", ["containerd", "--config", config],
                  lambda: CONTAINERD_SOCKET.exists()
                  and run("ctr", "version", check=False).returncode == 0, {"PATH": path})
