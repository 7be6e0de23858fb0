"""How a process is confined, as the kernel shows it to the host."""

import os
from pathlib import Path

from . import host

STATUS = ["Uid", "Gid", "Groups", "Umask", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb",
          "NoNewPrivs", "Seccomp", "Seccomp_filters", "SigBlk", "SigIgn"]
FILES = ["limits", "oom_score_adj", "environ", "uid_map", "gid_map", "personality"]
NAMESPACES = ["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"]
DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]
LIMITS = {"memory": ["memory.max", "memory.limit_in_bytes"], "pids": ["pids.max"],
          "cpu": ["cpu.max", "cpu.cfs_quota_us"], "devices": ["devices.list"]}


def limits(pid):
    groups = host.cgroups_of(pid)
    files = ((groups.get(controller) or groups[""]) / name
             for controller, names in LIMITS.items() for name in names)
    return {file.name: file.read_text() for file in files if file.exists()}


def describe(pid, id):
    """Equal for any two containers of one config, whatever their ids."""
    proc = Path("/proc", str(pid))
    status = host.process_status(pid)
    return {
        **{key: status[key] for key in STATUS},
        **{name: (proc / name).read_text() for name in FILES},
        **limits(pid),
        "namespaces": [name for name in NAMESPACES if os.readlink(proc / "ns" / name)
                       != os.readlink(f"/proc/self/ns/{name}")],
        "cgroups": (proc / "cgroup").read_text().replace(id, "ID"),
        "mounts": [(each.target, "masked") if each.root == "/null"
                   else (each.target, each.type, each.options, len(each.propagation))
                   for each in host.mounts(pid)
                   # Where a device node may not be made, a read-only bind is as good.
                   if not (each.target in DEVICES and "ro" in each.options)],
        "descriptors": sorted(os.listdir(proc / "fd")),
        "cwd": os.readlink(proc / "cwd"),
        "leads a session": os.getsid(pid) == pid,
    }


def differences(found, expected):
    wrong = {key: found.get(key) for key in expected if found.get(key) != expected[key]}
    # A standard device that the parent cgroup refuses stays denied.
    if set(found.get("devices.list", "").split("\n")) <= set(
            expected.get("devices.list", "").split("\n")) and "devices.list" in found:
        wrong.pop("devices.list", None)
    return wrong
