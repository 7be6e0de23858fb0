"""create, start, state, kill, delete, run and list."""

import json
import os
import signal
import subprocess

import pytest

from harness import eventually, host, is_alive
from harness.bundle import Container, new_id

TRAPS = "trap 'echo TERM' TERM; trap 'echo USR1' USR1; echo up; while :; do sleep 1 & wait; done"


def test_a_container_goes_from_created_to_running_to_stopped(bundle, runtime):
    bundle.annotations["org.example.key"] = "value"
    container = bundle.create("echo ran; exec sleep 3600")
    state = container.state()
    assert (state["id"], state["status"]) == (container.id, "created")
    assert (state["bundle"], state["rootfs"]) == (str(bundle.path), str(bundle.rootfs))
    assert state["annotations"] == {"org.example.key": "value"}
    assert state["ociVersion"].startswith("1.") and is_alive(state["pid"])
    assert container.output() == container.errors() == ""

    container.start()
    assert container.state() == {**state, "status": "running"}
    container.await_output("ran")
    container.kill()
    container.wait()
    assert container.state().get("pid", 0) == 0
    assert runtime("delete", container.id).stdout == ""
    runtime.refuses("state", container.id, saying="does not exist")


def test_the_bundle_defaults_to_the_working_directory(bundle, runtime):
    assert runtime("run", new_id(), cwd=bundle.write("echo here")).stdout == "here\n"


def test_a_relative_bundle_is_recorded_as_absolute(bundle, runtime):
    id = new_id()
    runtime("create", "-b", bundle.write().name, id)
    assert runtime("state", id).json()["bundle"] == str(bundle.path)


def test_the_config_may_have_another_name(bundle, runtime):
    (bundle.write("echo other") / "config.json").rename(bundle.path / "other.json")
    assert runtime("run", "--config", "other.json", new_id(), cwd=bundle.path).stdout == "other\n"


def test_changing_the_config_after_create_has_no_effect(bundle):
    bundle.process["env"].append("WHEN=before")
    container = bundle.create("echo $WHEN; exec sleep 3600")
    bundle.process["env"].append("WHEN=after")
    bundle.write("echo after")
    container.start()
    container.await_output("before")
    assert container.exec("echo $WHEN").stdout == "before\n"


def test_the_pid_file_has_digits_only(bundle, tmp_path):
    container = bundle.create(None, "--pid-file", tmp_path / "pid")
    assert (tmp_path / "pid").read_text() == str(container.pid)


def test_a_pid_file_that_cannot_be_written_fails_create(bundle, tmp_path):
    bundle.refused("missing", flags=["--pid-file", tmp_path / "missing/pid"])


def test_an_id_in_use_is_refused_and_its_owner_unharmed(bundle, runtime):
    container = bundle.start()
    runtime.refuses("create", "-b", bundle.path, container.id, saying="exists")
    assert container.status == "running"
    container.delete()
    assert bundle.output("echo reused", id=container.id) == "reused"


def test_only_a_created_container_starts(bundle, runtime):
    container = bundle.start("echo once; exec sleep 3600")
    runtime.refuses("start", container.id, saying="running")
    container.await_output("once")
    container.kill()
    assert container.wait() == "once"
    runtime.refuses("start", container.id, saying="stopped")


def test_a_config_without_a_process_can_be_created_but_not_started(bundle, runtime):
    del bundle.config["process"]
    container = bundle.create()
    assert container.status == "created"
    runtime.refuses("start", container.id, saying="process")


def test_start_fails_when_the_program_cannot_be_executed(bundle, runtime):
    container = bundle.create(["/bin/true"])
    (bundle.rootfs / "bin/true").unlink()
    runtime.refuses("start", container.id, saying="no such file or directory")
    container.wait()


def test_start_succeeds_for_a_program_that_ends_at_once(bundle):
    for _ in range(5):
        assert bundle.start(["echo", "done"]).wait() == "done"


@pytest.mark.parametrize("command", ["state", "start", "kill", "delete", "pause", "ps"])
def test_an_unknown_id_does_not_exist(runtime, command):
    runtime.refuses(command, "nobody", saying="does not exist")


def test_forced_delete_of_an_unknown_id_is_silent(runtime):
    result = runtime("delete", "--force", "nobody")
    assert result.stdout == result.stderr == ""


@pytest.mark.parametrize("command", ["create", "run", "state", "start", "kill", "delete", "exec"])
def test_the_id_is_required(runtime, command):
    runtime.refuses(command)


@pytest.mark.parametrize("words, heard", [([], "TERM"), (["USR1"], "USR1"), (["SIGUSR1"], "USR1"),
                                          (["usr1"], "USR1"), ([int(signal.SIGUSR1)], "USR1")])
def test_kill_takes_names_and_numbers(bundle, runtime, words, heard):
    container = bundle.start(TRAPS)
    container.await_output("up")
    runtime("kill", container.id, *words)
    container.await_output(heard)


@pytest.mark.parametrize("word", ["NOPE", "65", "9x", "4294967305"])
def test_kill_refuses_an_unknown_signal(bundle, runtime, word):
    container = bundle.start()
    runtime.refuses("kill", container.id, word, saying=word)
    assert container.status == "running"


def test_a_created_container_can_be_killed(bundle):
    container = bundle.create("echo ran")
    container.kill()
    assert container.wait() == ""


def test_kill_of_a_stopped_container_fails_unless_it_is_for_all(bundle, runtime):
    container = bundle.start(["true"])
    container.wait()
    runtime.refuses("kill", container.id, "KILL", saying="container not running")
    runtime("kill", "--all", container.id, "KILL")


@pytest.mark.parametrize("ending", [("kill", "--all", "{}", "KILL"), ("delete", "{}"),
                                    ("delete", "--force", "{}")], ids=" ".join)
def test_processes_that_outlive_init_are_ended(bundle, runtime, ending):
    bundle.drop_namespace("pid")
    container = bundle.start("sleep 3600 & echo $!")
    survivor = int(container.wait())
    assert is_alive(survivor)
    runtime(*(word.format(container.id) for word in ending))
    eventually(lambda: not is_alive(survivor))


def test_kill_of_a_stopped_container_fails_but_ends_its_survivors(bundle, runtime):
    bundle.drop_namespace("pid")
    container = bundle.start("sleep 3600 & echo $!")
    survivor = int(container.wait())
    runtime.refuses("kill", container.id, "KILL", saying="container not running")
    eventually(lambda: not is_alive(survivor))


def test_delete_needs_force_for_a_running_container(bundle, runtime):
    container = bundle.start()
    pid = container.pid
    runtime.refuses("delete", container.id, saying="running")
    assert container.status == "running"
    container.delete()
    assert not is_alive(pid)


def test_delete_removes_a_created_container(bundle, runtime):
    container = bundle.create()
    pid = container.pid
    runtime("delete", container.id)
    assert not is_alive(pid) and runtime.leftovers() == []


def test_delete_works_after_the_bundle_has_gone(bundle, runtime):
    container = bundle.start()
    bundle.path.rename(bundle.path.with_name("moved"))
    container.delete()
    assert runtime.leftovers() == []


def test_an_odd_process_name_does_not_confuse_the_status(bundle):
    container = bundle.start("printf 'a) Z 1 (b' >/proc/self/comm; echo up; sleep 3600; true")
    container.await_output("up")
    assert container.status == "running"


@pytest.mark.parametrize("code", [0, 1, 42, 255])
def test_run_returns_the_status_and_removes_the_container(bundle, runtime, code):
    result = bundle.run(f"cat; echo err >&2; exit {code}", input="in", check=False)
    assert (result.status, result.stdout, result.stderr) == (code, "in", "err\n")
    assert runtime.ids() == []


def foreground(bundle, background, program):
    container = Container(bundle, new_id())
    run = background(bundle.runtime.popen("run", "-b", bundle.write(program), container.id,
                                          stdout=subprocess.PIPE, text=True))
    assert run.stdout.readline() == "up\n"
    return container, run


def test_run_forwards_signals(bundle, background):
    container, run = foreground(bundle, background, TRAPS)
    for number, name in (signal.SIGUSR1, "USR1\n"), (signal.SIGTERM, "TERM\n"):
        run.send_signal(number)
        assert run.stdout.readline() == name
    container.kill()
    assert run.wait(host.PATIENCE) == 128 + signal.SIGKILL


def test_a_foreground_container_dies_with_the_runtime(bundle, background):
    container, run = foreground(bundle, background, "echo up; exec sleep 3600")
    run.kill()
    eventually(lambda: container.status == "stopped")


def test_run_keep_leaves_a_stopped_container(bundle, runtime):
    id = new_id()
    bundle.run(["true"], "--keep", id=id)
    assert runtime("state", id).json()["status"] == "stopped"


def test_run_detach_returns_while_it_runs(bundle, runtime):
    id = new_id()
    bundle.run(None, "--detach", id=id)
    assert runtime("state", id).json()["status"] == "running"


def test_a_subreaper_adopts_the_container_and_gets_its_status(bundle, runtime, tmp_path):
    set_child_subreaper = 36
    host.libc("prctl", set_child_subreaper, 1, 0, 0, 0)
    try:
        container = bundle.create("exit 23")
    finally:
        host.libc("prctl", set_child_subreaper, 0, 0, 0, 0)
    pid = container.pid
    container.start()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 23


def test_list_shows_every_container(bundle, runtime):
    assert runtime("list", "-q").stdout == ""
    created, running = bundle.create(), bundle.start()
    assert runtime("list", "--quiet").stdout.split() == [created.id, running.id]
    listed = runtime("list", "--format", "json").json()
    assert [(each["id"], each["pid"], each["status"]) for each in listed] == [
        (created.id, created.pid, "created"), (running.id, running.pid, "running")]
    header, first, _ = (line.split() for line in runtime("list").stdout.splitlines())
    assert header == ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"]
    assert first[:4] == [created.id, str(created.pid), "created", str(bundle.path)]
    runtime.refuses("list", "--format", "yaml", saying="format")


def test_a_failure_is_one_json_record_in_the_log_and_on_stderr(bundle, runtime, tmp_path):
    runtime.flags += ["--log", tmp_path / "log", "--log-format", "json"]
    bundle.grant("NOT_INVENTED")
    bundle.process["args"] = ["no-such-tool"]
    bundle.refused("no-such-tool")
    record = json.loads((tmp_path / "log").read_text())
    assert record["level"] == "error" and "no-such-tool" in record["msg"]
    assert isinstance(record["time"], str)


def test_warnings_go_to_the_log_and_not_to_the_container(bundle, runtime, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    runtime.flags += [f"--log={tmp_path}/log", "--log-format=json"]
    bundle.grant("NOT_INVENTED")
    assert bundle.run(["true"]).stderr == ""
    earlier, first, *_ = (tmp_path / "log").read_text().splitlines()
    assert earlier == "earlier" and json.loads(first)["level"] == "warning"


def test_version_has_the_lines_that_docker_reads(runtime):
    lines = runtime("--version").stdout.splitlines()
    assert [line for line in lines if "version" in line] == lines[:1]
    assert lines[1].startswith("commit: ") and lines[2] == "spec: 1.3.0"


@pytest.mark.parametrize("command", "create start state kill delete run exec list".split())
def test_each_command_has_help(runtime, command):
    assert command in runtime("--help").stdout
    assert f"stockade {command}" in runtime(command, "--help").stdout


def test_unknown_commands_and_flags_are_refused(runtime):
    runtime.refuses("crate", "--help", saying="create")
    runtime.refuses("delete", "--froce", "x", saying="force")


def test_rootless_takes_each_spelling_that_runc_does(runtime):
    for when in "", "Auto", "1", "TRUE", "f":
        runtime(f"--rootless={when}", "list")
    runtime.refuses("--rootless=yes", "list", saying="not one of auto, true, false")
