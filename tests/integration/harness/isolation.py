"""Moves the test session into namespaces and cgroups of its own.

    caller          makes the cgroups and the work folder, and removes them afterwards
      entrant       joins the cgroups and unshares
        PID 1       mounts, then reaps orphans; its end kills whatever is left
          pytest
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import host
from .host import CGROUP_ROOT, mount, unmount
from .runtime import RUNTIME, SUBORDINATE_IDS, UNPRIVILEGED

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 1 << 17, 1 << 25, 1 << 26, 1 << 27
NEW_PID, NEW_NET = 1 << 29, 1 << 30
PR_SET_PDEATHSIG = 1


def enter(shared_host, hide_unified):
    """Returns the work folder, in the process that is to run the tests. The others exit."""
    work = Path(tempfile.mkdtemp(prefix="stockade-tests-")).resolve()
    work.chmod(0o755)
    privileged = os.geteuid() == 0
    groups = _make_cgroups(work.name) if privileged and not shared_host else []

    def clean_up():
        for group in groups:
            remove_cgroup(group)
        subprocess.run(["rm", "-rf", "--one-file-system", work])

    _continue_in_child(clean_up)
    if not privileged:
        return work
    for group in groups:
        (group / "cgroup.procs").write_text("0")
    others = 0 if shared_host else NEW_CGROUP | NEW_UTS | NEW_IPC | NEW_PID | NEW_NET
    host.libc("unshare", NEW_MOUNT | others)
    # systemd mounts a user's runtime folder when it starts that user's manager.
    mount("none", "/", flags=host.MS_REC | (host.MS_SLAVE if shared_host else host.MS_PRIVATE))
    if not shared_host:
        if host.cgroup_mode() == "v2":
            _move_to_leaf(groups[0])
        _continue_in_child()
        mount("proc", "/proc", "proc")
        mount("tmpfs", "/run", "tmpfs", data="mode=755")
        _replace_sys(work / "sys", hide_unified)
        subprocess.run([shutil.which("ip") or "/sbin/ip", "link", "set", "lo", "up"], check=True)
        _continue_in_child(_thaw_all)
    _make_etc_private(work / "etc")
    # The build may lie in a home folder that the unprivileged user cannot enter.
    (work / "bin").mkdir()
    mount(RUNTIME.parent, work / "bin", flags=host.MS_BIND)
    return work


def remove_cgroup(group):
    def removed():
        try:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        except OSError:
            return False
        return True

    host.eventually(removed, f"{group} to empty")


def _continue_in_child(afterwards=lambda: None):
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        host.libc("prctl", PR_SET_PDEATHSIG, int(signal.SIGKILL))
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: os.kill(child, signal.SIGKILL))
    while (ended := os.wait())[0] != child:
        pass
    afterwards()
    os._exit(os.waitstatus_to_exitcode(ended[1]) & 0xff)


def _make_cgroups(name):
    # On v2 a cgroup that holds processes, as ours does, can pass no controller down.
    parents = [CGROUP_ROOT] if host.cgroup_mode() == "v2" else host.cgroups_of("self").values()
    groups = [parent / name for parent in set(parents) if parent.is_dir()]
    for group in groups:
        group.mkdir()
        for setting in "cpuset.cpus", "cpuset.mems":
            if host.cgroup_mode() != "v2" and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
    return groups


def _replace_sys(stash, hide_unified):
    """A sysfs of our network namespace, with cgroup mounts rooted at our own cgroups."""
    layout = [each for each in host.mounts() if each.type in ("cgroup", "cgroup2")
              and Path(each.target).is_relative_to(CGROUP_ROOT)]
    links = {path: os.readlink(path) for path in CGROUP_ROOT.iterdir() if path.is_symlink()}
    unified = host.cgroup_mode() == "v2"
    stash.mkdir()
    mount("/sys", stash, flags=host.MS_BIND | host.MS_REC)
    unmount("/sys")
    mount("sysfs", "/sys", "sysfs")
    for name in "kernel/security", "fs/selinux":
        if os.path.ismount(stash / name):
            mount(stash / name, f"/sys/{name}", flags=host.MS_BIND)
    unmount(stash)
    if unified:
        mount("cgroup2", CGROUP_ROOT, "cgroup2")
        return
    mount("tmpfs", CGROUP_ROOT, "tmpfs", data="mode=755")
    for each in layout:
        if each.type == "cgroup" or not hide_unified:
            os.mkdir(each.target)
            options = [word for word in each.data if not word.startswith("release_agent=")]
            mount(each.type, each.target, each.type, data=",".join(options))
    for path, target in links.items():
        path.symlink_to(target)


def _move_to_leaf(group):
    (group / "pytest").mkdir()
    (group / "pytest/cgroup.procs").write_text("0")
    for controller in (group / "cgroup.controllers").read_text().split():
        (group / "cgroup.subtree_control").write_text(f"+{controller}")


def _thaw_all():
    # A process frozen on v1 would keep the PID namespace from ending.
    for state in CGROUP_ROOT.glob("freezer/*/**/freezer.state"):
        state.write_text("THAWED")


def _make_etc_private(layers):
    layers.mkdir()
    mount("tmpfs", layers, "tmpfs")
    for name in "upper", "work":
        (layers / name).mkdir()
    mount("overlay", "/etc", "overlay",
          data=f"lowerdir=/etc,upperdir={layers}/upper,workdir={layers}/work")
    shutil.rmtree("/etc/stockade", ignore_errors=True)
    for name in "subuid", "subgid":
        Path("/etc", name).write_text(f"{UNPRIVILEGED}:{SUBORDINATE_IDS}:65536\n")
