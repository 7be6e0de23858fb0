"""Moves a test session into namespaces and cgroups of its own, so that it leaves the machine alone.

The integration tests, the conformance runs and the benchmark all use it. Inside, /run is empty,
changes to /etc are private, and each cgroup hierarchy is rooted at one new cgroup.

    caller          makes the cgroups and the scratch folder, and removes them afterwards
      child         joins the cgroups and unshares the namespaces
        PID 1       mounts, then reaps orphans; when it exits, the kernel kills what is left
          session
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from conformance.support import kernel
from conformance.support.kernel import CGROUP_ROOT, mount, unmount
from conformance.support.shell import IN_LANE, run, wait_for

HOSTNAME = "node"
NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 1 << 17, 1 << 25, 1 << 26, 1 << 27
NEW_PID, NEW_NET = 1 << 29, 1 << 30
PR_SET_PDEATHSIG = 1


def enter(shared_host: bool = False, hide_unified: bool = False) -> Path:
    """Forks, and returns a scratch folder in the process that is to run the session.

    The caller's own process never returns: it cleans up and exits with the session's status.
    With `shared_host` only mounts are private, as tests of the host's systemd need. With
    `hide_unified` a hybrid host looks like one with cgroup v1 alone, as crun needs. Without root
    there is only the scratch folder.
    """
    scratch = make_scratch()
    privileged = os.geteuid() == 0
    groups = _make_cgroups(scratch.name) if privileged and not shared_host else []

    def clean_up() -> None:
        for group in groups:
            remove_cgroup(group)
        subprocess.run(["rm", "-rf", "--one-file-system", scratch])

    _continue_in_child(clean_up)
    if not privileged:
        return scratch
    for group in groups:
        (group / "cgroup.procs").write_text("0")
    others = 0 if shared_host else NEW_CGROUP | NEW_UTS | NEW_IPC | NEW_PID | NEW_NET
    kernel.libc("unshare", NEW_MOUNT | others)
    # systemd mounts a user's runtime folder when it starts that user's manager.
    mount("none", "/",
          flags=kernel.MS_REC | (kernel.MS_SLAVE if shared_host else kernel.MS_PRIVATE))
    if not shared_host:
        if kernel.cgroup_mode() == "v2":
            _move_to_leaf(groups[0])
        _continue_in_child()
        mount("proc", "/proc", "proc")
        mount("tmpfs", "/run", "tmpfs", data="mode=755")
        _replace_sys(scratch / "sys", hide_unified)
        run(shutil.which("ip") or "/sbin/ip", "link", "set", "lo", "up")
        _continue_in_child(_thaw_all)
    _make_etc_private(scratch / "etc")
    if not IN_LANE and os.path.exists("/dev/kvm"):  # Tests use KVM only inside the lane's guest.
        mount("/dev/null", "/dev/kvm", flags=kernel.MS_BIND)
    return scratch


def enter_for_engines(hide_unified: bool = False) -> Path:
    """Like `enter`, but also hides the machine's engines and keeps daemons off its settings.

    In the lane the guest is disposable, and engines need its systemd, so nothing is hidden.
    """
    if IN_LANE:
        return make_scratch()
    scratch = enter(hide_unified=hide_unified)
    # A user namespace may mount a procfs only while one is fully visible, hence the second.
    (scratch / "proc").mkdir()
    mount("proc", scratch / "proc", "proc")
    for name in "kernel", "vm", "fs":
        run("mount", "--bind", "-o", "ro", f"/proc/sys/{name}", f"/proc/sys/{name}")
    for folder, mode in ("/var/log", 755), ("/var/cache", 755), ("/dev/shm", 1777):
        mount("tmpfs", folder, "tmpfs", data=f"mode={mode}")
    os.mkdir("/run/lock")
    (scratch / "var-lib").mkdir()
    mount(scratch / "var-lib", "/var/lib", flags=kernel.MS_BIND)
    mount("none", "/", flags=kernel.MS_REC | kernel.MS_SHARED)

    resolver = Path("/etc/resolv.conf")
    resolver.unlink(missing_ok=True)
    resolver.write_text("nameserver 127.0.0.1\n")
    Path("/etc/hosts").write_text(f"127.0.0.1 localhost {HOSTNAME}\n")
    socket.sethostname(HOSTNAME)
    return scratch


def make_scratch() -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="stockade-tests-")).resolve()
    scratch.chmod(0o755)
    return scratch


def remove_cgroup(group: Path) -> None:
    """With those below it, as soon as their processes have exited."""
    def removed() -> bool:
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        return not group.exists()

    wait_for(f"{group} to empty", removed)


def _continue_in_child(afterwards: Callable[[], None] = lambda: None) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    child = os.fork()
    if child == 0:
        kernel.libc("prctl", PR_SET_PDEATHSIG, int(signal.SIGKILL))
        return
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the session too.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: os.kill(child, signal.SIGKILL))
    while (ended := os.wait())[0] != child:
        pass
    afterwards()
    os._exit(os.waitstatus_to_exitcode(ended[1]) & 0xff)


def _make_cgroups(name: str) -> list[Path]:
    # On v2 a cgroup that contains processes, as ours does, can pass no controller down.
    unified = kernel.cgroup_mode() == "v2"
    parents = {CGROUP_ROOT} if unified else set(kernel.cgroups_of("self").values())
    groups = [parent / name for parent in parents if parent.is_dir()]
    for group in groups:
        group.mkdir()
        for setting in "cpuset.cpus", "cpuset.mems":
            if not unified and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
    return groups


def _move_to_leaf(group: Path) -> None:
    (group / "pytest").mkdir()
    (group / "pytest/cgroup.procs").write_text("0")
    for controller in (group / "cgroup.controllers").read_text().split():
        (group / "cgroup.subtree_control").write_text(f"+{controller}")


def _replace_sys(stash: Path, hide_unified: bool) -> None:
    """Mounts a sysfs of our network namespace, with cgroup mounts rooted at our own cgroups."""
    layout = [each for each in kernel.mounts() if each.type in ("cgroup", "cgroup2")
              and Path(each.target).is_relative_to(CGROUP_ROOT)]
    links = {path: os.readlink(path) for path in CGROUP_ROOT.iterdir() if path.is_symlink()}
    unified = kernel.cgroup_mode() == "v2"
    stash.mkdir()
    mount("/sys", stash, flags=kernel.MS_BIND | kernel.MS_REC)
    unmount("/sys")
    mount("sysfs", "/sys", "sysfs")
    for name in "kernel/security", "fs/selinux":
        if os.path.ismount(stash / name):
            mount(stash / name, f"/sys/{name}", flags=kernel.MS_BIND)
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


def _thaw_all() -> None:
    # A process that is frozen on v1 cannot be killed, so the PID namespace would never end.
    for state in CGROUP_ROOT.glob("freezer/*/**/freezer.state"):
        with contextlib.suppress(OSError):
            state.write_text("THAWED")


def _make_etc_private(folder: Path) -> None:
    folder.mkdir()
    mount("tmpfs", folder, "tmpfs")
    for name in "upper", "work":
        (folder / name).mkdir()
    mount("overlay", "/etc", "overlay",
          data=f"lowerdir=/etc,upperdir={folder}/upper,workdir={folder}/work")
    shutil.rmtree("/etc/stockade", ignore_errors=True)
