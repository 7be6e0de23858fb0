"""System calls that Python lacks, and what /proc says of mounts and cgroups."""

import ctypes
import os
import re
from pathlib import Path
from typing import NamedTuple

CGROUP_ROOT = Path("/sys/fs/cgroup")
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_BIND, MS_REC = 32, 1 << 12, 1 << 14
MS_PRIVATE, MS_SLAVE, MS_SHARED = 1 << 18, 1 << 19, 1 << 20
MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


class Mount(NamedTuple):
    root: str
    target: str
    options: list[str]
    propagation: list[str]
    type: str
    source: str
    data: list[str]


def libc(function: str, *args: object) -> int:
    """Calls the C library, and raises OSError for a negative result."""
    result: int = getattr(_libc, function)(
        *(os.fsencode(arg) if isinstance(arg, (str, Path)) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}{args}: {os.strerror(ctypes.get_errno())}")
    return result


def mount(source: str | Path, target: str | Path, kind: str | None = None, flags: int = 0,
          data: str | None = None) -> None:
    libc("mount", source, target, kind, ctypes.c_ulong(flags), data)


def unmount(target: str | Path) -> None:
    libc("umount2", target, MNT_DETACH)


def parse_mounts(mountinfo: str) -> list[Mount]:
    def unescape(text: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)

    found = []
    for line in mountinfo.splitlines():
        before, after = (part.split(" ") for part in line.split(" - ", 1))
        found.append(Mount(unescape(before[3]), unescape(before[4]), before[5].split(","),
                           before[6:], after[0], unescape(after[1]), after[2].split(",")))
    return found


def mounts(pid: int | str = "self") -> list[Mount]:
    return parse_mounts(Path(f"/proc/{pid}/mountinfo").read_text(errors="surrogateescape"))


def cgroup_mode() -> str:
    """"v1", "hybrid" or "v2"."""
    if (CGROUP_ROOT / "cgroup.controllers").exists():
        return "v2"
    return "hybrid" if (CGROUP_ROOT / "unified/cgroup.procs").exists() else "v1"


def cgroups_of(pid: int | str) -> dict[str, Path]:
    """Maps each controller of a process to its directory. The key for v2 is ""."""
    found = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = controllers.removeprefix("name=") or ("" if cgroup_mode() == "v2" else "unified")
        for controller in controllers.split(","):
            found[controller] = CGROUP_ROOT / folder / path.lstrip("/")
    return found
