"""Writes the fixtures of format 1, filled in from the kernel and never from what a build saved."""

import json
import os
from pathlib import Path
from string import Template

from . import host
from .runtime import FIXTURES

FORMAT_1 = FIXTURES / "format-1"


def filled(name, **facts):
    return Template((FORMAT_1 / name).read_text()).substitute(facts)


def identity(pid):
    start_time = host.read_process_file(pid, "stat").split(")")[-1].split()[19]
    return {"pid": pid, "startTime": int(start_time),
            "bootId": Path("/proc/sys/kernel/random/boot_id").read_text().strip()}


def adopt_cgroups(pid):
    """Gives the cgroups of a process the fixtures' mark, and returns their list."""
    groups = host.cgroups_of(pid)
    first = groups.get("freezer") or groups[""]
    os.setxattr(first, "trusted.stockade.container", b"8f081681569e0402")
    return json.dumps([{"hierarchy": "" if host.cgroup_mode() == "v2" else path.parts[4],
                        "path": str(path)}
                       for path in dict.fromkeys([first, *groups.values()]) if path.is_dir()])
