"""The six kinds of hook."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import termios

import pytest

from harness import bind, eventually, host
from harness.bundle import BUSYBOX, new_id

AT_CREATE = ["prestart", "createRuntime", "createContainer"]
STAGES = [*AT_CREATE, "startContainer", "poststart", "poststop"]


@pytest.fixture
def notes(bundle, tmp_path):
    """A folder at the same path on the host and in the container."""
    path = tmp_path / "notes"
    path.mkdir()
    (path / "order").touch()
    bundle.mounts.append(bind(path, path))
    return path


def trace(bundle, notes, failing=None):
    for stage in STAGES:
        bundle.add_hook(stage, f"cat >{notes}/{stage}; echo {stage} >>{notes}/order; "
                               f"readlink /proc/self/ns/net >{notes}/{stage}.ns; "
                               + ("echo it broke >&2; exit 3" if stage == failing else ""))
    return lambda: (notes / "order").read_text().split()


def test_each_hook_runs_at_its_point_with_the_state(bundle, notes):
    bundle.annotations["key"] = "value"
    order = trace(bundle, notes)
    container = bundle.create()
    pid, inside = container.pid, os.readlink(f"/proc/{container.pid}/ns/net")
    assert order() == AT_CREATE
    container.start()
    assert order() == STAGES[:-1]
    container.delete()
    assert order() == STAGES

    states = [json.loads((notes / stage).read_text()) for stage in STAGES]
    for state in states:
        assert (state["id"], state["bundle"]) == (container.id, str(bundle.path))
        assert state["annotations"] == {"key": "value"}
    assert [state["status"] for state in states] == [
        "created", "created", "created", "created", "running", "stopped"]
    assert [state.get("pid", 0) for state in states] == [pid, pid, 1, 1, pid, 0]
    assert [stage for stage in STAGES if (notes / f"{stage}.ns").read_text().strip() == inside] == [
        "createContainer", "startContainer"]


def test_hooks_of_one_kind_run_in_order(bundle, notes):
    for word in "abc":
        bundle.add_hook("createRuntime", f"echo {word} >>{notes}/order")
    assert bundle.output(f"cat {notes}/order").split() == list("abc")


def test_a_hook_gets_its_own_arguments_and_environment(bundle, notes):
    bundle.add_hook("prestart", ["sh", "-c", f"cat /proc/$$/environ >{notes}/env; echo $0 $1 "
                                 f">{notes}/args", "zero", "one"], env=["A=1", "B=two words"])
    bundle.run(["true"])
    assert (notes / "env").read_text() == "A=1\0B=two words\0"
    assert (notes / "args").read_text() == "zero one\n"


@pytest.mark.parametrize("stage", STAGES)
def test_a_hook_gets_no_descriptor_of_ours_and_its_output_is_kept_apart(bundle, notes, stage):
    probe = "probe" if stage == "startContainer" else bundle.rootfs / "bin/probe"
    bundle.add_hook(stage, f"echo noise; echo noise >&2; exec {probe} descriptors >{notes}/seen")
    result = bundle.run(["true"])
    assert result.stdout == result.stderr == ""
    assert (notes / "seen").read_text().split() == ["0", "1", "2"]


@pytest.mark.parametrize("stage", AT_CREATE)
def test_a_failing_hook_fails_create_and_poststop_runs(bundle, notes, stage):
    order = trace(bundle, notes, failing=stage)
    bundle.refused(stage, "it broke", "3")
    assert order() == [*STAGES[:STAGES.index(stage) + 1], "poststop"]


@pytest.mark.parametrize("stage", ["startContainer", "poststart"])
def test_a_failing_hook_fails_start_and_stops_the_container(bundle, runtime, notes, stage):
    order = trace(bundle, notes, failing=stage)
    container = bundle.create()
    pid = container.pid
    runtime.refuses("start", container.id, saying=[stage, "it broke"])
    eventually(lambda: not host.is_alive(pid))
    container.delete()
    assert order() == [*STAGES[:STAGES.index(stage) + 1], "poststop"]


def test_a_failing_poststop_is_a_warning(bundle, runtime, notes):
    order = trace(bundle, notes, failing="poststop")
    bundle.add_hook("poststop", f"echo later >>{notes}/order")
    assert "it broke" in bundle.run(["true"]).stderr
    assert order()[-2:] == ["poststop", "later"] and runtime.ids() == []


def test_a_missing_hook_is_named(bundle):
    bundle.config["hooks"] = {"createRuntime": [{"path": "/no/such/hook"}]}
    bundle.refused("/no/such/hook", "no such file or directory")


def test_a_hook_may_ignore_a_large_state(bundle):
    bundle.annotations["blob"] = "x" * 300_000
    for stage in STAGES:
        bundle.add_hook(stage, ["true"])
    assert bundle.output("echo ran") == "ran"


@pytest.mark.parametrize("script", ["trap '' TERM; sleep 3600 & wait", "exec yes >&2"],
                         ids=["sleeps", "floods"])
def test_a_hook_that_never_ends_is_killed_with_its_children(bundle, runtime, script):
    bundle.add_hook("createRuntime", script, timeout=1)
    assert len(bundle.refused("createRuntime", "time").stderr) < 10_000
    assert runtime.leftovers() == []


def test_a_flood_from_a_hook_does_not_block_it(bundle):
    bundle.add_hook("createRuntime", "head -c 50000000 /dev/zero >&2; head -c 999999 /dev/zero")
    assert bundle.output("echo ran") == "ran"


def test_hooks_keep_their_order_and_only_start_container_resolves_inside(bundle, tmp_path):
    log = tmp_path / "log"
    log.touch()
    bundle.mounts.append(bind(log, log))
    # Neither program is to be found on the other side.
    outside = shutil.copy(BUSYBOX, tmp_path / "outside")
    shutil.copy(BUSYBOX, bundle.rootfs / "inside")
    bundle.config["hooks"] = {
        stage: [{"path": "/inside" if stage == "startContainer" else str(outside),
                 "args": ["sh", "-c", f"echo {stage}{n} >>{log}"]} for n in "12"]
        for stage in STAGES}
    bundle.run(["true"])
    assert log.read_text().split() == [stage + n for stage in STAGES for n in "12"]


def test_a_daemon_that_a_hook_leaves_does_not_delay_create(bundle, notes):
    bundle.add_hook("createRuntime", f"sleep 3600 & echo $! >{notes}/pid")
    assert bundle.output("echo ran") == "ran"
    daemon = int((notes / "pid").read_text())
    assert host.is_alive(daemon)
    os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("stage", STAGES)
def test_a_hooks_child_can_print_after_the_hook_has_ended(bundle, notes, stage):
    bundle.add_hook(stage, f"(until [ -e {notes}/go ]; do sleep 0.05; done;"
                           f" seq 50000 && touch {notes}/printed) &")
    container = bundle.start()
    if stage == "poststop":
        container.delete()
    (notes / "go").touch()
    eventually((notes / "printed").exists)


def test_start_container_needs_no_recent_system_call(bundle):
    recent = ["pidfd_open", "pidfd_send_signal", "clone3", "close_range", "openat2", "signalfd4"]
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW",
                               "syscalls": [{"names": recent, "action": "SCMP_ACT_KILL_PROCESS"}]}
    bundle.add_hook("startContainer", "echo ran >/tmp/mark")
    assert bundle.output("cat /tmp/mark") == "ran"
    bundle.add_hook("startContainer", "exec sleep 3600", timeout=1)
    bundle.run(["true"], check=False).assert_refused("did not finish within 1 s")


@pytest.mark.parametrize("env, home", [([], "/home/user"), (["HOME=/set"], "/set")])
def test_start_container_gets_the_programs_home(bundle, env, home):
    bundle.process.update(user={"uid": 1000, "gid": 1000}, env=["PATH=/bin", *env])
    bundle.add_hook("startContainer", "echo $HOME >/tmp/home")
    assert bundle.output("cat /tmp/home") == home


def test_forced_delete_ends_a_create_that_hangs_in_a_hook(bundle, runtime, background, notes):
    bundle.add_hook("createRuntime", f"touch {notes}/up; exec sleep 3600")
    create = background(runtime.popen("create", "-b", bundle.write(), id := new_id()))
    eventually((notes / "up").exists)
    assert runtime("state", id).json()["status"] == "creating"
    create.kill()
    runtime("delete", "--force", id)
    assert runtime.leftovers() == []


def test_create_container_sees_the_mounts_before_the_root_is_read_only(bundle):
    bundle.config["root"]["readonly"] = True
    bundle.add_hook("createContainer", f"cd {bundle.rootfs}; echo a >etc/seed; echo b >dev/seed")
    assert bundle.output("cat /etc/seed /dev/seed").split() == ["a", "b"]


def test_start_container_is_confined_like_the_program(bundle, notes):
    bundle.process["user"] = {"uid": 1000, "gid": 1000}
    bundle.add_hook("startContainer", "cat /proc/self/status >/tmp/status")
    status = host.parse_status(bundle.output("cat /tmp/status"))
    assert (status["Uid"].split()[0], int(status["CapBnd"], 16), status["NoNewPrivs"]) == (
        "1000", 0, "1")


@pytest.mark.parametrize("stage, status", [("createRuntime", "creating"), ("poststart", "running")])
def test_a_hook_may_call_state(bundle, runtime, notes, stage, status):
    command = shlex.join(runtime.argv("state", id := new_id()))
    bundle.config["hooks"] = {stage: [{"path": BUSYBOX,
                                       "args": ["sh", "-c", f"{command} >{notes}/state"]}]}
    bundle.start(id=id)
    assert json.loads((notes / "state").read_text())["status"] == status


@pytest.fixture
def run_until_hook(bundle, runtime, background, notes):
    """Starts a foreground `run`, and returns it once a hook of that stage is running `script`."""
    def start(stage, program=None, script="sleep 3600 & wait", **options):
        bundle.add_hook(stage, f"trap '' INT TERM; touch {notes}/up; {script}")
        bundle.add_hook("poststop", f"touch {notes}/cleaned")
        run = background(runtime.popen("run", "-b", bundle.write(program), new_id(),
                                       stderr=subprocess.PIPE, text=True, **options))
        eventually((notes / "up").exists)
        return run

    return start


def assert_interrupted(run, runtime, notes, stage, name, status=1):
    [line] = run.communicate(timeout=host.PATIENCE)[1].splitlines()
    assert f"hooks.{stage}" in line and f"interrupted by {name}" in line
    assert run.returncode == status and (notes / "cleaned").exists()
    eventually(lambda: runtime.leftovers() == [])


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("stage", STAGES[:-1])
def test_a_signal_to_run_ends_a_stuck_hook(runtime, notes, run_until_hook, stage, name):
    run = run_until_hook(stage)
    run.send_signal(signal.Signals[name])
    assert_interrupted(run, runtime, notes, stage, name)


def test_an_interrupted_poststop_is_a_warning(runtime, notes, run_until_hook):
    run = run_until_hook("poststop", "exit 7")
    run.terminate()
    assert_interrupted(run, runtime, notes, "poststop", "SIGTERM", status=7)


@pytest.mark.parametrize("stage", STAGES[:-1])
def test_ctrl_c_ends_a_stuck_hook_of_a_container_with_a_terminal(bundle, runtime, notes,
                                                                 run_until_hook, stage):
    bundle.process["terminal"] = True
    keyboard, terminal = os.openpty()
    run = run_until_hook(stage, stdin=terminal, stdout=terminal, start_new_session=True,
                         preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.write(keyboard, b"\x03")
    assert_interrupted(run, runtime, notes, stage, "SIGINT")
    os.close(keyboard)
    os.close(terminal)


def test_another_signal_waits_for_the_program(bundle, notes, run_until_hook):
    bundle.drop_namespace("pid")
    os.mkfifo(notes / "go")
    run = run_until_hook("createRuntime", script=f"cat {notes}/go")
    run.send_signal(signal.SIGUSR1)
    (notes / "go").write_text("")
    assert run.communicate(timeout=host.PATIENCE)[1] == ""
    assert run.returncode == 128 + signal.SIGUSR1


def test_a_second_signal_does_not_cost_the_clean_up(notes, run_until_hook):
    run = run_until_hook("createRuntime")
    # Stopped, it finds both pending at once.
    run.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, run.pid, os.WSTOPPED)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGCONT:
        run.send_signal(number)
    assert len(run.communicate(timeout=host.PATIENCE)[1].splitlines()) == 1
    assert (notes / "cleaned").exists()
