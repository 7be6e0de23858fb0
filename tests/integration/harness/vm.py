"""Fixtures of the micro-VM tests. Guests are emulated, and each boot costs seconds of CPU."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest

from . import host
from .runtime import PROJECT, RUNTIME, SANITIZED

sys.path.append(str(PROJECT))

from conformance.support import images  # noqa: E402
from conformance.support.shell import IN_LANE  # noqa: E402

KEY = "io.stockade.vm"
SMALL = "on memory=256m"
ALL_CAPABILITIES = """CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP
    LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE
    SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME
    SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
    WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE""".split()
CGROUP = {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]}


@pytest.fixture
def debian_13(runtime):
    """The runtime sees the /usr of a Debian 13 that has QEMU and virtiofsd. Returns that folder."""
    if not images.is_built("trixie_qemu"):
        pytest.skip("needs the image trixie_qemu: see tests/integration/README.md")
    usr = images.location("trixie_qemu") / "usr"
    script = f'mount --bind /dev/null /etc/ld.so.cache; mount --bind {usr} /usr; exec "$@"'
    runtime.wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    return usr


@pytest.fixture
def guest_kernel(request):
    """The kernel folder, in a place that every user can read. A parameter names another image."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    if platform.machine() != "x86_64":
        pytest.skip("a VM runs only on x86-64")
    if SANITIZED:
        pytest.skip("a sanitized build cannot be a guest's init")
    if b"/ld-linux" in RUNTIME.read_bytes()[:4096]:
        pytest.skip("needs a static build, which is the guest's init")
    if "debian_13" not in request.fixturenames and not shutil.which("qemu-system-x86_64"):
        pytest.skip("the lane has no QEMU" if IN_LANE else "needs qemu-system-x86_64")
    image = getattr(request, "param", "kernel")
    chosen = image == "kernel" and os.environ.get("STOCKADE_VM_KERNEL")
    if not chosen and not images.is_built(image):
        pytest.skip("needs what a guest boots: see tests/integration/README.md")
    place = Path("/run/guest-kernel")
    place.mkdir(exist_ok=True)
    host.mount(chosen or images.location(image), place, None, host.MS_BIND)
    yield place
    host.unmount(place)


def grant(runtime, kernel, settings=None, **changes):
    """Writes an operator config that grants emulated VMs. `settings` are its other keys."""
    vm = {"enabled": True, "accelerator": "tcg", "kernel": str(kernel),
          "cache": str(runtime.folder / "images"), **changes}
    runtime.set_operator_config({"logDir": str(runtime.folder / "logs"), "vm": vm,
                                 **(settings or {})})


@pytest.fixture
def vm(bundle, guest_kernel):
    """A bundle that asks for a small VM, and may have it."""
    grant(bundle.runtime, guest_kernel)
    bundle.annotations[KEY] = SMALL
    return bundle


def layers(container):
    found = container.runtime("inspect", "--format", "json", container.id).json()["layers"]
    return {layer["name"]: layer for layer in found}


def helpers(container):
    """The PIDs of QEMU and virtiofsd."""
    found = layers(container)
    return found["vmm"]["pid"], found["file-server"]["pid"]
