"""The jail around real programs: Debian's QEMU, and containers of Podman."""

import json
import shutil
import subprocess
from pathlib import Path

from conformance.support import busybox
from conformance.support.engines import BUSYBOX, Podman
from conformance.support.shell import Terminal, run

QEMU = "qemu-system-x86_64"


def test_qemu_boots_linux_to_a_shell(runtime: Path, guest: Path, tmp_path: Path) -> None:
    root = busybox.make_rootfs(tmp_path / "root")
    boot = tmp_path / "boot"
    boot.mkdir()
    shutil.copy(guest / "vmlinuz-6.1", boot / "vmlinuz")
    subprocess.run("find . | /bin/busybox cpio -o -H newc >../boot/initrd", shell=True, check=True,
                   cwd=root)
    binds = [word for path in ("/usr", "/lib", "/lib64") for word in ("--ro-bind", path, path)]
    console = Terminal(
        "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups",
        runtime, "jail", "--strict", "--profile", "vmm", *binds, "--ro-bind", boot, "/guest", "--",
        QEMU, "-accel", "tcg", "-m", "256", "-nodefaults", "-display", "none", "-no-reboot",
        "-serial", "stdio", "-kernel", "/guest/vmlinuz", "-initrd", "/guest/initrd",
        "-append", "console=ttyS0 quiet panic=-1 cryptomgr.notests rdinit=/bin/sh")
    console.expect("# ")
    qemu = run("pgrep", "-P", console.process.pid, "qemu").stdout.strip()
    assert "Seccomp:\t2" in Path(f"/proc/{qemu}/status").read_text()
    console.type("echo $(uname -s)-$((6 * 7)); reboot -f\n")
    console.expect("Linux-42")
    assert console.finish() == 0


def test_the_annotation_hardens_an_unconfined_container(any_podman: Podman) -> None:
    podman = any_podman
    podman("run", "--detach", "--name", "hard", "--privileged", "--annotation",
           "io.stockade.jail=hardened", BUSYBOX, "sleep", "3600")
    status = podman("exec", "hard", "cat", "/proc/self/status").stdout
    assert all(row in status for row in (f"CapEff:\t{0:016}", "NoNewPrivs:\t1", "Seccomp:\t2"))
    shown = podman.runtime("inspect", "--format", "json", podman.container_id("hard")).stdout
    assert {"name": "jail", "inForce": True, "exceptions": [],
            "detail": "hardened, by io.stockade.jail"} in json.loads(shown)["layers"]
