"""The machine as the tests see it: processes, cgroups and mounts."""

import errno
import os
import subprocess
import time
from pathlib import Path

from conformance.support.kernel import (  # noqa: F401 (tests reach these through this module)
    CGROUP_ROOT, MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REC, MS_REMOUNT,
    MS_SHARED, MS_SLAVE, cgroup_mode, cgroups_of, libc, mount, mounts, parse_mounts, unmount)

# Only a hang should ever reach it, also under software emulation.
PATIENCE = float(os.environ.get("STOCKADE_TEST_PATIENCE", 90))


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


def load_kvm():
    """Only for the lane. udev sets the device's mode, so we wait for it before setting ours."""
    subprocess.run(["modprobe", "kvm_amd"], check=True)
    subprocess.run(["udevadm", "settle"], check=True)
    os.chmod("/dev/kvm", 0o666)


def waits_for_lock(pid):
    lines = Path("/proc/locks").read_text().splitlines()
    return any({"->", str(pid)} <= set(line.split()) for line in lines)


def eventually(condition, what="the condition", patience=PATIENCE):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + patience
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
