"""What the tests of cgroups share."""

from pathlib import Path

import pytest

from . import host

MIB = 1 << 20
# Asks for more memory than any limit in these tests.
MEMORY_HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1"
# Set aside for experiments, so no driver answers to it.
UNUSED_MAJOR = 60


def is_v2():
    return host.cgroup_mode() == "v2"


def pick(v1, v2):
    return v2 if is_v2() else v1


def require(*controllers):
    """Skips the test on a v2 host whose root does not pass them all on."""
    if is_v2():
        available = (host.CGROUP_ROOT / "cgroup.controllers").read_text().split()
        if missing := set(controllers) - set(available):
            pytest.skip(f"needs the cgroup controllers {sorted(missing)}")


def value(container, file):
    """The content of one of its control files."""
    return (container.cgroup(file.split(".")[0]) / file).read_text().strip()


def values(container, files):
    return {file: value(container, file) for file in files}


def memory_limit(container):
    return value(container, pick("memory.limit_in_bytes", "memory.max"))


def cpu_limit(container):
    """Its quota and period, as v2 writes them."""
    if is_v2():
        return value(container, "cpu.max")
    quota = value(container, "cpu.cfs_quota_us").replace("-1", "max")
    return f"{quota} {value(container, 'cpu.cfs_period_us')}"


def members(directory):
    return sorted(int(pid) for pid in (directory / "cgroup.procs").read_text().split())


def mount_cgroups(bundle, *options):
    bundle.mounts.append({"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup",
                          "options": list(options)})


def any_disk():
    """The major and minor number of a disk, which a limit can name."""
    for file in sorted(Path("/sys/block").glob("*/dev")):
        return tuple(int(part) for part in file.read_text().split(":"))
    pytest.skip("needs a block device")


def add_test_devices(bundle):
    """Gives it the nodes c1, c2 and b1. Returns a script that prints how each may be opened."""
    bundle.linux["devices"] = [
        {"path": f"/dev/{kind}{minor}", "type": kind, "major": UNUSED_MAJOR, "minor": minor,
         "fileMode": 0o666} for kind, minor in (("c", 1), ("c", 2), ("b", 1))]
    return """
        try() { (eval "true $3 /dev/$1") 2>&1 | grep -q 'not permitted' || echo -n "$1:$2 "; }
        for node in c1 c2 b1; do try $node r '<'; try $node w '>'; try $node rw '<>'; done
        true < /dev/zero > /dev/null && echo -n standard"""
