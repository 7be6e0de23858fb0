"""Concurrent commands, many containers, and a state folder that is full or damaged."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually, host
from harness.bundle import Container, new_id


def in_parallel(function, items, workers=6):
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))


def test_of_simultaneous_commands_exactly_one_wins(bundle, runtime):
    bundle.write("echo ran; exec sleep 3600")
    for _ in range(4):
        container = Container(bundle, new_id())
        for words, status in (["create", "-b", bundle.path], "created"), (["start"], "running"):
            results = in_parallel(lambda _: runtime(*words, container.id, check=False), range(6))
            assert sorted(each.status for each in results) == [0, 1, 1, 1, 1, 1]
            assert container.status == status
        in_parallel(lambda _: container.delete(), range(6))
        assert runtime.leftovers() == []


@contextlib.contextmanager
def unable_to_end(container):
    """The first process of a PID namespace ends only when all the others have been reaped."""
    script = "import os, sys; os.fork() or os._exit(0); print(flush=True); input(); os.wait()"
    with subprocess.Popen(["nsenter", "--no-fork", f"--pid=/proc/{container.pid}/ns/pid",
                           sys.executable, "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        try:
            yield
        finally:
            parent.communicate(b"\n")


def test_a_container_that_dies_before_start_is_never_shown_running(bundle):
    container = bundle.create()
    pid = container.pid
    with unable_to_end(container):
        container.kill()
        assert eventually(lambda: {container.status} - {"created"}) == {"stopped"}
        assert host.is_alive(pid)


def test_pause_does_not_delay_a_kill_that_it_races(bundle, runtime):
    container = bundle.start()
    with unable_to_end(container):
        container.kill()
        runtime("pause", container.id)
        assert container.status == "running"
    container.wait()


def test_a_state_that_create_overtakes_is_not_stopped(bundle, runtime, background, tmp_path):
    def held(options, *words, **streams):
        """Stopped after its first such call. With -D the command is our child, not strace."""
        log = tmp_path / f"{words[0]}.calls"
        runtime.wrapper = ["strace", "-D", "-o", log, *options]
        process = background(runtime.popen(*words, **streams))
        runtime.wrapper = []
        eventually(lambda: log.exists() and "stopped by SIGSTOP" in log.read_text())
        return process

    id = new_id()
    create = held(["--inject=linkat:signal=STOP:when=1"], "create", "-b", bundle.write(), id,
                  stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    state = held(["-P", runtime.root / id / "state.json", "--inject=close:signal=STOP:when=1"],
                 "state", id, stdout=subprocess.PIPE)
    for process in create, state:
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
    assert json.load(state.stdout)["status"] == "creating"


# What each command does to a status when it succeeds. A failure changes nothing. A killed container
# is "dying", of which little can be said.
LIVE = ["created", "running", "paused", "paused early"]
TRANSITIONS = {
    "create": {"absent": "creating"},
    "start": {"created": "running"},
    "pause": {"running": "paused", "created": "paused early"},
    "resume": {"paused": "running", "paused early": "created"},
    "kill": {each: "dying" for each in [*LIVE, "dying", "creating"]},
    "delete": {"created": "absent", "dying": "absent"},
    "force": {each: "absent" for each in [*LIVE, "dying", "absent"]},
}
SHOWN_AS = {"paused early": ["paused"], "creating": ["absent", "creating"],
            "dying": ["absent", "creating", "stopped", *LIVE]}


def next_statuses(status, command, seen):
    """`seen` is what `state` reported, or whether another command succeeded."""
    if command == "state":
        return [status] if seen in SHOWN_AS.get(status, [status]) else []
    if not seen:
        unsure = status == "dying" or (status, command) == ("creating", "kill")
        return [status] if command != "force" and (
            unsure or status not in TRANSITIONS[command]) else []
    if status == "dying" and command in ("start", "pause", "resume"):
        return [status]
    return [TRANSITIONS[command][status]] if command != "create" and \
        status in TRANSITIONS[command] else []


def next_steps(status, creator, left):
    """A create takes two steps, between which it is the `creator`."""
    first_end = min(ended for _, ended, _, _ in left)
    for each in left:
        began, _, command, seen = each
        if began > first_end:
            continue
        if each is creator:
            ends = {("creating", True): "created", ("dying", True): "dying",
                    ("dying", False): "absent"}
            if (status, seen) in ends:
                yield ends[status, seen], None, left - {each}
            continue
        if command == "create" and status == "absent":
            yield "creating", each, left
        if seen and (command == "force" and status != "absent"
                     or (command, status) == ("delete", "created")):
            yield "dying", creator, left
        for after in next_statuses(status, command, seen):
            if not (creator and after == "absent"):
                yield after, creator, left - {each}


def has_an_order(history):
    """Whether the commands, each taking effect at some moment while it ran, fit the model."""
    stack, tried = [("absent", None, frozenset(history))], set()
    while stack and stack[-1][2]:
        steps = set(next_steps(*stack.pop())) - tried
        stack += steps
        tried |= steps
    return bool(stack)


def test_the_model_rejects_impossible_histories():
    def history(*steps):
        return [(2 * n, 2 * n + 1, *step) for n, step in enumerate(steps)]

    assert has_an_order(history(("create", True), ("start", True), ("state", "running")))
    assert not has_an_order(history(("create", True), ("start", True), ("start", True)))
    assert not has_an_order(history(("create", True), ("force", True), ("state", "created")))
    assert not has_an_order(history(("create", False)))


def test_random_concurrent_commands_follow_the_state_machine(request, bundle, runtime):
    rng = random.Random(request.config.option.seed)
    bundle.write()
    words = {"create": ["create", "-b", bundle.path], "force": ["delete", "--force"]}

    def attempt(job):
        id, command = job
        began = time.monotonic()
        result = runtime(*words.get(command, [command]), id, *["KILL"] * (command == "kill"),
                         check=False)
        if result.status != 0:
            result.assert_refused()
        seen = result.status == 0
        if command == "state":
            seen = result.json()["status"] if seen else "absent"
        return id, (began, time.monotonic(), command, seen)

    for _ in range(100 if request.config.option.full else 4):
        ids = [new_id(), new_id()]
        commands = [*TRANSITIONS, "create", "create", "start", "state", "state"]
        done = in_parallel(attempt, [(rng.choice(ids), rng.choice(commands)) for _ in range(100)])
        for id in ids:
            history = sorted(step for owner, step in done if owner == id)
            assert has_an_order(history), "\n".join(map(str, history))
            runtime("delete", "--force", id)
        assert runtime.leftovers() == []


def test_many_containers_alive_at_once(request, bundle, runtime):
    ids = [new_id() for _ in range(1000 if request.config.option.full else 30)]
    bundle.write()
    in_parallel(lambda id: runtime("run", "--detach", "-b", bundle.path, id), ids)
    listed = runtime("list", "--format", "json").json()
    assert [(each["id"], each["status"]) for each in listed] == [(id, "running") for id in ids]
    assert Container(bundle, ids[-1]).exec("echo in").stdout == "in\n"
    in_parallel(lambda id: runtime("delete", "--force", id), ids)
    assert runtime.leftovers() == []


def test_life_cycles_make_nothing_grow(request, bundle, runtime):
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW"}
    bundle.write(["true"])

    def cycles(count):
        script = 'for id in $(cat); do "$@" create $id && "$@" start $id && ' \
                 '"$@" delete --force $id || exit; done'
        subprocess.run(["sh", "-c", script, "-", *runtime.argv()], cwd=bundle.path, check=True,
                       input=" ".join(new_id() for _ in range(count)), text=True, env=runtime.env)
        assert runtime.leftovers() == []
        return {"files": sorted((path, path.is_file() and path.lstat().st_size)
                                for folder in (runtime.folder, Path("/run"))
                                for path in folder.rglob("*")
                                if not request.config.option.shared_host or folder != Path("/run")),
                "cgroups": len(host.cgroups_named("")), "mounts": len(host.mounts())}

    assert cycles(1) == cycles(20_000 if request.config.option.full else 50)


def test_a_state_folder_with_any_amount_of_room(bundle, runtime, mount):
    """One more page or inode each time, so that each write is the first to fail once."""
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW"}
    for option in "nr_blocks", "nr_inodes":
        for room in range(1, 100):
            mount(runtime.root, data=f"{option}={room}")
            result = bundle.run("echo ran", check=False)
            assert runtime.leftovers() == []
            host.unmount(runtime.root)
            if result.status == 0:
                break
            result.assert_refused("no space left")
        assert room > 1 and result.stdout == "ran\n"


def test_a_full_state_folder_does_not_stop_kill_and_delete(bundle, runtime, mount):
    mount(runtime.root, data="size=1m")
    container = bundle.start()
    with pytest.raises(OSError):
        (runtime.root / ".filler").write_bytes(bytes(2 << 20))
    container.kill()
    container.wait()
    runtime("delete", container.id)


def test_a_read_only_state_folder(bundle, runtime, mount):
    mount(runtime.root)
    container = bundle.start()
    remount = host.MS_REMOUNT | host.MS_BIND
    host.mount("none", runtime.root, flags=remount | host.MS_RDONLY)
    bundle.refused("read-only file system")
    assert runtime("list", "-q").stdout.split() == [container.id]
    container.kill()
    container.wait()
    runtime.refuses("delete", container.id, saying="read-only file system")
    host.mount("none", runtime.root, flags=remount)
    runtime("delete", container.id)


DAMAGE = {
    "empty": lambda path: path.write_text(""),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "noise": lambda path: path.write_bytes(random.Random(1).randbytes(999)),
    "wrong types": lambda path: path.write_text(json.dumps(
        {key: value if key == "version" else [] for key, value in
         json.loads(path.read_text()).items()})),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["state.json", "config.json"])
def test_list_and_forced_delete_survive_a_damaged_file(bundle, runtime, name, damage):
    bundle.linux["cgroupsPath"] = f"/{new_id()}"
    damaged = bundle.start()
    del bundle.linux["cgroupsPath"]
    pid, intact = damaged.pid, bundle.start()
    DAMAGE[damage](runtime.root / damaged.id / name)
    assert intact.id in runtime("list").stdout
    damaged.delete()
    eventually(lambda: not host.is_alive(pid))
    assert intact.status == "running"
    intact.delete()
    assert runtime.leftovers() == []
