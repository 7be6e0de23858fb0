"""The engine below the kubelet, configured by its own defaults and the output of `stockade setup`.

It is the machine's containerd, unless one of these names a folder of programs:

    STOCKADE_CONTAINERD   containerd and containerd-shim-runc-v2
    STOCKADE_CRIO         crio and pinns
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from conformance.support import busybox, engines, kernel
from conformance.support.engines import BUSYBOX, SEARCH_PATH, Ctr
from conformance.support.shell import daemon, run

CRI_O = os.environ.get("STOCKADE_CRIO")
ENGINE = "cri-o" if CRI_O else "containerd"
SOCKET = Path("/run/crio/crio.sock") if CRI_O else engines.CONTAINERD_SOCKET
STATE_FOLDER = "/run/stockade" if CRI_O else "/run/containerd/stockade/k8s.io"


@contextlib.contextmanager
def start(runtime: Path, folder: Path, layer: Path) -> Iterator[None]:
    """Runs the engine, with the busybox image, for the length of the block."""
    engines.write_bridge_network(folder / "cni", "cluster", "10.98.0.0/24")
    with (_cri_o if CRI_O else _containerd)(runtime, folder, layer):
        yield


@contextlib.contextmanager
def _containerd(runtime: Path, folder: Path, layer: Path) -> Iterator[None]:
    path = ":".join(filter(None, [os.environ.get("STOCKADE_CONTAINERD"), SEARCH_PATH]))
    config = run("containerd", "config", "default", env={"PATH": path}).stdout
    # What any runtime would need here. Lowering an OOM score takes CAP_SYS_RESOURCE.
    for default, ours in (("restrict_oom_score_adj = false", "restrict_oom_score_adj = true"),
                          (r"[a-z0-9.]+/pause:[0-9.]+", BUSYBOX),
                          ("/opt/cni/bin", "/usr/lib/cni"), ("/etc/cni/net.d", f"{folder}/cni"),
                          ("/opt/containerd", f"{folder}/opt")):
        config = re.sub(default, ours, config)
    file = Path("/etc/containerd/config.toml")
    file.parent.mkdir(exist_ok=True)
    file.write_text(config)
    file.write_text(config + run(runtime, "setup", "containerd").stdout)
    with engines.containerd_with(file, folder, path):
        Ctr(runtime, "k8s.io").load(layer, BUSYBOX, folder)
        yield


@contextlib.contextmanager
def _cri_o(runtime: Path, folder: Path, layer: Path) -> Iterator[None]:
    storage = [f"--root={folder}/storage", "--runroot=/run/crio-storage",
               "--storage-driver=overlay"]
    podman = engines.Podman(runtime)
    archive = busybox.make_oci_archive(layer, folder / "image")
    image = podman(*storage, "--tmpdir=/run/crio-podman", "pull", "--quiet",
                   f"oci-archive:{archive}").stdout.strip()
    podman(*storage, "--tmpdir=/run/crio-podman", "tag", image, BUSYBOX)

    # CRI-O asks for hugetlb limits if the kernel lists that controller, even where cgroup v1 has
    # not mounted it and so no runtime could apply them.
    if kernel.cgroup_mode() != "v2" and not (kernel.CGROUP_ROOT / "hugetlb").exists():
        listed = Path("/proc/cgroups").read_text()
        (folder / "cgroups").write_text(re.sub("hugetlb.*\n", "", listed))
        run("mount", "--bind", folder / "cgroups", "/proc/cgroups")

    # As in the official packages, conmon is not on PATH, and only the first handler names it.
    conmon = shutil.copy("/usr/bin/conmon", folder)
    (folder / "tools").mkdir()
    (folder / "tools/nsenter").symlink_to("/usr/bin/nsenter")
    drop_ins = Path("/etc/crio/crio.conf.d")
    drop_ins.mkdir(parents=True, exist_ok=True)
    (drop_ins / "10-crio.conf").write_text(f"""
[crio.image]
pause_image = "{BUSYBOX}"
pause_command = ""
[crio.network]
network_dir = "{folder}/cni"
plugin_dirs = ["/usr/lib/cni"]
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "crun"
[crio.runtime.runtimes.crun]
runtime_path = "/bin/false"
monitor_path = "{conmon}"
""")
    (drop_ins / "90-stockade.conf").write_text(run(runtime, "setup", "cri-o").stdout)
    with daemon(folder / "crio.log", ["crio", *storage], SOCKET.exists,
                {"PATH": f"{CRI_O}:{folder}/tools:/usr/sbin:/sbin"}):
        yield
