"""A kill or a full disk at any point leaves the old state or the new one."""

import collections
import os
import random
import re
import signal

import pytest
from harness import SANITIZED, eventually, host
from harness.bundle import new_id
from harness.snapshots import Snapshots, archive, entry

# Between two calls of any other kind, a kill leaves the same files.
CHANGES = ("openat,mkdirat,mknodat,symlinkat,linkat,unlinkat,renameat,renameat2,write,sendfile,"
           "setxattr,fchownat,fsync,syncfs,flock")
FILL = "mkdir -p /d; head -c 70000 /dev/zero > /d/big; ln -f /d/big /d/link; rm -f /bin/vi;"
LOOK = "cat /f; cat /d/link | wc -c; test ! -e /bin/vi"


class Scene:
    """A store with two snapshots that must last, a running container and a stopped one."""

    def __init__(self, snapshots):
        self.snapshots = snapshots
        snapshots.make("base", FILL + "echo base > /f")
        snapshots.make("kept", "echo kept > /f", "base")
        snapshots("rm", "base")
        self.running = snapshots.annotate("from=kept").start(["sleep", "3600"])
        self.running.exec(FILL + "echo running > /f")
        self.stopped = new_id()
        self.archive = snapshots.runtime.folder / "layer.tar"
        self.archive.write_bytes(archive(entry("f", b"imported\n"), entry("d/link", bytes(70000)),
                                         entry("bin/.wh.vi")))
        self.commands = {"copy": ["save", self.running.id, "new"],
                         "rename": ["save", self.stopped, "new"],
                         "import": ["import", self.archive, "new"],
                         "rollback": ["rollback", self.stopped, "kept"], "gc": ["gc"]}

    def restart(self, program):
        return self.snapshots.annotate("from=kept").output(program, id=self.stopped)

    def prepare(self, command):
        if command in ("rename", "rollback"):
            self.restart("echo stopped > /f")
        if command == "gc":
            self.snapshots("import", self.archive, "junk")
            self.snapshots("rm", "junk")

    def verify(self, command, succeeded):
        snapshots = self.snapshots
        names = snapshots.names()
        saves = command in ("copy", "rename", "import")
        assert names == ["kept", "new"] or (names == ["kept"] and not (saves and succeeded))
        snapshots("gc")
        assert snapshots.contents("tmp") == []
        assert snapshots.output("kept", LOOK) == "kept\n70000"
        if "new" in names:
            content = {"copy": "running", "rename": "stopped", "import": "imported"}[command]
            assert snapshots.output("new", LOOK) == f"{content}\n70000"
            snapshots("rm", "new")
        if command == "copy":
            assert self.running.exec("cat /f").stdout == "running\n"
        if command == "rename":
            assert self.restart(LOOK) == "stopped\n70000"
            snapshots("rollback", self.stopped, "kept")
        if command == "rollback":
            assert self.restart(LOOK) in ["kept\n70000"] + ([] if succeeded else ["stopped\n70000"])

    def traced(self, command, *options):
        runtime = self.snapshots.runtime
        runtime.wrapper = ["strace", "-o", runtime.folder / "trace", f"--trace={CHANGES}", *options]
        result = self.snapshots(*self.commands[command], check=False)
        runtime.wrapper = []
        return result

    def points(self, command):
        """Each call of the command that may change the store, as its name and ordinal."""
        self.prepare(command)
        self.traced(command).assert_ok()
        self.verify(command, True)
        seen, found = collections.Counter(), []
        for line in (self.snapshots.runtime.folder / "trace").read_text().splitlines():
            if call := re.match(r"(\w+)\(", line):
                seen[call[1]] += 1
                if call[1] != "openat" or "O_CREAT" in line:
                    found.append((call[1], seen[call[1]]))
        return found


@pytest.mark.parametrize("command", ["copy", "rename", "import", "rollback", "gc"])
def test_a_kill_loses_nothing(bundle, pytestconfig, command):
    scene = Scene(Snapshots(bundle))
    points = scene.points(command)
    random.Random(pytestconfig.option.seed).shuffle(points)
    kills = 0
    for call, ordinal in (points * 100)[:max(100, len(points)) if pytestconfig.option.full else 8]:
        scene.prepare(command)
        result = scene.traced(command, f"--inject={call}:signal=KILL:when={ordinal}")
        kills += result.status == -signal.SIGKILL
        scene.verify(command, result.status == 0)
    print(f"{kills} kills at {len(points)} points")
    assert kills > 0


@pytest.mark.parametrize("command", ["copy", "rename", "import", "rollback", "gc"])
def test_no_space_at_any_call_loses_nothing(bundle, pytestconfig, command):
    scene = Scene(Snapshots(bundle))
    spared = ["flock", "unlinkat"] + ["write"] * SANITIZED  # UBSan probes memory with write.
    points = [each for each in scene.points(command) if each[0] not in spared]
    random.Random(pytestconfig.option.seed).shuffle(points)
    for call, ordinal in points if pytestconfig.option.full else points[:4]:
        scene.prepare(command)
        result = scene.traced(command, f"--inject={call}:error=ENOSPC:when={ordinal}")
        assert result.status in (0, 1), result
        scene.verify(command, result.status == 0)


def test_a_full_disk_loses_nothing_and_can_be_freed(bundle, mount, tmp_path):
    disk = mount(tmp_path / "disk", data="size=2m")
    try:
        os.setxattr(disk, "user.test", b"")
    except OSError:
        pytest.skip("tmpfs has no user xattrs before Linux 6.6")
    scene = Scene(Snapshots(bundle, disk / "store"))
    for command in scene.commands:
        for spare in 0, 8192:
            scene.prepare(command)
            room = os.statvfs(disk)
            (disk / "filler").write_bytes(bytes(room.f_bavail * room.f_frsize - spare))
            result = scene.snapshots(*scene.commands[command], check=False)
            if command == "gc":
                result.assert_ok()
            elif spare == 0 or result.status != 0:
                result.assert_refused("no space left on device")
            assert "kept" in scene.snapshots.names()
            (disk / "filler").unlink()
            scene.verify(command, result.status == 0)
    scene.running.delete()


@pytest.mark.parametrize("next_command", [None, "state", "exec", "snapshot"])
def test_a_killed_save_leaves_no_container_frozen(bundle, background, next_command):
    snapshots, runtime = Snapshots(bundle), bundle.runtime
    container = snapshots.annotate("on").start()
    container.exec("echo data > /f")
    v2 = host.cgroup_mode() == "v2"
    freezer = container.cgroup("freezer") / ("cgroup.freeze" if v2 else "freezer.state")

    def frozen():
        return freezer.read_text().strip() in ("1", "FROZEN")

    def children(pid):
        return [int(each) for each in host.read_process_file(pid, f"task/{pid}/children").split()]

    runtime.wrapper = ["strace", "-o", "/dev/null", "--inject=sendfile:signal=STOP"]
    tracer = background(runtime.popen("snapshot", "save", container.id, "s"))
    runtime.wrapper = []
    eventually(frozen, "the freeze")
    [save] = children(tracer.pid)
    assert container.status == "paused" and frozen()
    if next_command:
        [watcher] = children(save)
        os.kill(watcher, signal.SIGKILL)
        eventually(lambda: not host.is_alive(watcher))
    os.kill(save, signal.SIGKILL)
    tracer.wait()
    if next_command:
        assert frozen()
        runtime(next_command, *{"state": [container.id], "exec": [container.id, "true"],
                                "snapshot": ["list"]}[next_command])
        assert not frozen()
    eventually(lambda: not frozen(), "the thaw")
    assert container.status == "running"


def test_a_job_whose_start_was_killed_is_still_saved(bundle, runtime):
    snapshots = Snapshots(bundle)
    container = snapshots.annotate("save-on-exit=job").create("echo done > /f")
    runtime.wrapper = ["strace", "-o", "/dev/null", "--inject=unlinkat:signal=KILL"]
    assert runtime("start", container.id, check=False).status == -signal.SIGKILL
    runtime.wrapper = []
    container.wait()
    container.delete()
    assert snapshots.output("job", "cat /f") == "done"
