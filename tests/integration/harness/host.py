"""The machine as the tests see it: processes, cgroups and mounts."""

import ctypes
import errno
import os
import re
import time
from collections import namedtuple
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
# Only a hang should ever reach it, also under software emulation.
PATIENCE = float(os.environ.get("STOCKADE_TEST_PATIENCE", 90))

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 1 << 12, 1 << 14
MS_PRIVATE, MS_SLAVE, MS_SHARED = 1 << 18, 1 << 19, 1 << 20
MNT_DETACH = 2

Mount = namedtuple("Mount", "root target options propagation type source data")

_libc = ctypes.CDLL(None, use_errno=True)


def libc(function, *args):
    """Calls the C library, and raises OSError for a negative result."""
    result = getattr(_libc, function)(
        *(os.fsencode(arg) if isinstance(arg, (str, Path)) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}{args}: {os.strerror(ctypes.get_errno())}")
    return result


def mount(source, target, kind=None, flags=0, data=None):
    libc("mount", source, target, kind, ctypes.c_ulong(flags), data)


def unmount(target):
    libc("umount2", target, MNT_DETACH)


def parse_mounts(mountinfo):
    def unescape(text):
        return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)

    found = []
    for line in mountinfo.splitlines():
        before, after = (part.split(" ") for part in line.split(" - ", 1))
        found.append(Mount(unescape(before[3]), unescape(before[4]), before[5].split(","),
                           before[6:], after[0], unescape(after[1]), after[2].split(",")))
    return found


def mounts(pid="self"):
    return parse_mounts(Path(f"/proc/{pid}/mountinfo").read_text(errors="surrogateescape"))


def cgroup_mode():
    """"v1", "hybrid" or "v2"."""
    if (CGROUP_ROOT / "cgroup.controllers").exists():
        return "v2"
    return "hybrid" if (CGROUP_ROOT / "unified/cgroup.procs").exists() else "v1"


def cgroups_named(word, parent=CGROUP_ROOT):
    """The cgroup directories with `word` in their name."""
    try:
        if os.stat(parent).st_nlink == 2:  # A leaf, whose many files need no listing.
            return []
        children = [each for each in os.scandir(parent) if each.is_dir(follow_symlinks=False)]
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):
            raise
        return []
    return [*(Path(each) for each in children if word in each.name),
            *(found for each in children for found in cgroups_named(word, each))]


def cgroups_of(pid):
    """Maps each controller of a process to its directory. The key for v2 is ""."""
    found = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        folder = controllers.removeprefix("name=") or ("" if cgroup_mode() == "v2" else "unified")
        for controller in controllers.split(","):
            found[controller] = CGROUP_ROOT / folder / path.lstrip("/")
    return found


def parse_status(text):
    pairs = (line.partition(":") for line in text.splitlines())
    return {key: " ".join(value.split()) for key, _, value in pairs}


def process_status(pid):
    """/proc/PID/status as a dict, with single spaces in the values."""
    return parse_status(Path(f"/proc/{pid}/status").read_text(errors="replace"))


def is_alive(pid):
    try:
        return process_status(pid)["State"][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def processes():
    """Zombies too."""
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def live_processes():
    return set(filter(is_alive, processes()))


def read_process_file(pid, name):
    """Empty once the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace").replace("\0", " ")
    except OSError:
        return ""


def eventually(condition, what="the condition", patience=PATIENCE):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + patience
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
