"""A throw-away view of the machine in which engines and daemons can run as they like.

It has its own mount, network, PID, IPC, UTS and cgroup namespaces, an empty /run and /var/lib,
and an /etc whose changes vanish. Its cgroup tree is one new cgroup in each hierarchy.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from conformance.support.shell import run, wait_for

CGROUPS = Path("/sys/fs/cgroup")
HOSTNAME = "node"
CLONE_NEWNS, CLONE_NEWCGROUP, CLONE_NEWUTS = 0x20000, 0x2000000, 0x4000000
CLONE_NEWIPC, CLONE_NEWPID, CLONE_NEWNET = 0x8000000, 0x20000000, 0x40000000
PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None, use_errno=True)


@dataclass
class Hierarchy:
    mount_point: Path
    own: Path  # The sandbox's cgroup in it.


def enter(hybrid: bool = True) -> Path:
    """Forks, and returns a scratch folder in a child that is inside the sandbox.

    The caller's own process never returns: it cleans up and exits with that child's status.
    Without `hybrid`, a hybrid host looks like one with cgroup v1 alone, as crun demands.
    """
    scratch = make_scratch()
    hierarchies = _make_cgroups(scratch.name)
    sys.stdout.flush()
    sys.stderr.flush()
    own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
    _unshare(CLONE_NEWPID)
    if init := os.fork():
        libc.setns(own_pids, CLONE_NEWPID)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The child gets it too.
        signal.signal(signal.SIGTERM, lambda *_: os.kill(init, signal.SIGKILL))
        status = os.waitstatus_to_exitcode(os.waitpid(init, 0)[1])
        _remove(scratch, hierarchies)
        os._exit(status if status >= 0 else 1)
    os.close(own_pids)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    for hierarchy in hierarchies:
        (hierarchy.own / "cgroup.procs").write_text("0")
    _unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)
    run("mount", "--make-rprivate", "/")
    _mount_kernel_views(scratch, [each for each in hierarchies
                                  if hybrid or each.mount_point.name != "unified"])
    _mount_folders(scratch)
    run("mount", "--make-rshared", "/")
    run("ip", "link", "set", "lo", "up")
    socket.sethostname(HOSTNAME)
    if worker := os.fork():
        _reap_until(worker)
    return scratch


def make_scratch() -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="stockade-"))
    scratch.chmod(0o755)
    return scratch


def _unshare(flags: int) -> None:
    if libc.unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), "unshare")


def _make_cgroups(name: str) -> list[Hierarchy]:
    memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().split()]
    hierarchies = []
    mounts = run("findmnt", "-rn", "-t", "cgroup,cgroup2", "-o", "TARGET,FSTYPE,OPTIONS").stdout
    for target, kind, options in map(str.split, mounts.splitlines()):
        if not Path(target).is_relative_to(CGROUPS):
            continue
        current = next(path for _, controllers, path in memberships
                       if (controllers.split(",")[0] in options.split(",") if controllers
                           else kind == "cgroup2"))
        # On v2 a cgroup that holds processes, as ours does, cannot hand controllers down.
        parent = CGROUPS if Path(target) == CGROUPS else Path(target + current)
        (parent / name).mkdir()
        if "cpuset" in options.split(","):
            for file in "cpuset.cpus", "cpuset.mems":
                (parent / name / file).write_text((parent / file).read_text())
        hierarchies.append(Hierarchy(Path(target), parent / name))
    return hierarchies


def _mount_kernel_views(scratch: Path, hierarchies: list[Hierarchy]) -> None:
    run("mount", "-t", "proc", "proc", "/proc")
    staged = scratch / "cgroup"
    staged.mkdir()
    if hierarchies[0].mount_point == CGROUPS:
        run("mount", "--bind", hierarchies[0].own, staged)
        (staged / "init").mkdir()
        (staged / "init/cgroup.procs").write_text("0")
        for controller in (staged / "cgroup.controllers").read_text().split():
            (staged / "cgroup.subtree_control").write_text("+" + controller)
    else:
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", staged)
        for hierarchy in hierarchies:
            run("mount", "--mkdir", "--bind", hierarchy.own, staged / hierarchy.mount_point.name)
        for link in filter(Path.is_symlink, CGROUPS.iterdir()):
            (staged / link.name).symlink_to(link.readlink())
    run("umount", "--recursive", CGROUPS)
    run("mount", "--move", staged, CGROUPS)
    # Settings of the whole machine become read-only. A user namespace may mount a procfs only
    # while one is fully visible, hence the second.
    run("mount", "--mkdir", "-t", "proc", "proc", scratch / "proc")
    for folder in "kernel", "vm", "fs":
        run("mount", "--bind", "-o", "ro", f"/proc/sys/{folder}", f"/proc/sys/{folder}")


def _mount_folders(scratch: Path) -> None:
    for folder, mode in ("/run", 755), ("/var/log", 755), ("/var/cache", 755), ("/dev/shm", 1777):
        run("mount", "-t", "tmpfs", "-o", f"mode={mode}", "tmpfs", folder)
    for folder in "/run/lock", "/run/etc/upper", "/run/etc/work", str(scratch / "var-lib"):
        os.makedirs(folder)
    run("mount", "--bind", scratch / "var-lib", "/var/lib")
    run("mount", "-t", "overlay", "overlay", "/etc", "-o",
        "lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work")
    resolver = Path("/etc/resolv.conf")
    resolver.unlink(missing_ok=True)
    resolver.write_text("nameserver 127.0.0.1\n")
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {HOSTNAME}\n")


def _reap_until(worker: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != worker:
        pass
    # A process left frozen would keep the PID namespace from ever ending.
    for state in CGROUPS.glob("freezer/*/**/freezer.state"):
        with contextlib.suppress(OSError):
            state.write_text("THAWED")
    os._exit(os.waitstatus_to_exitcode(ended[1]) & 0xFF)


def _remove(scratch: Path, hierarchies: list[Hierarchy]) -> None:
    def removed(cgroup: Path) -> bool:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not cgroup.exists()

    for hierarchy in hierarchies:
        wait_for(f"{hierarchy.own} to empty", lambda: removed(hierarchy.own), 30)
    subprocess.run(["rm", "-rf", "--one-file-system", scratch])
