"""The word `log`, and `stockade landlock log`. test_landlock_random.py checks it at large."""

import json
import os
import signal
import socket
import subprocess

import pytest

from harness import host
from harness.bundle import new_id
from harness.landlock import (BASE, KEY, assert_outcomes, give_to_owner, needs_abi, probing,
                              processes_named, put, watched)

pytestmark = needs_abi(2)

UNTIL_GO = "echo up; until [ -e /go ]; do sleep 0.05; done; "


@pytest.fixture(params=["bundle", "rootless_bundle"])
def box(request):
    with watched(request.getfixturevalue(request.param)) as bundle:
        bundle.annotations[KEY] = f"{BASE} log"
        yield bundle


@pytest.fixture
def root_box(bundle):
    with watched(bundle):
        bundle.annotations[KEY] = f"{BASE} log"
        yield bundle


def records(box, id):
    lines = box.runtime("landlock", "log", "--format", "json", id).stdout.splitlines()
    return [json.loads(line) for line in lines]


def denials(box, program):
    """The outcomes of a run, and the object, the rights and the word of each denial."""
    id = new_id()
    outcomes = box.run(program, id=id, check=False).stdout.split()
    return outcomes, [(each.get("path", each.get("port")), "+".join(each["rights"]),
                       each.get("word")) for each in records(box, id)]


def test_each_denial_names_a_word_that_allows_it(box):
    put(box, "/data/file", "/data/log", "/listed/", "/out/", "/old/file", "/work/")
    job = ["probe", "job", "read:/data/file", "read:/data/absent", "append:/data/log",
           "read:/listed", "mkdir:/out/new", "unlink:/old/file", "create:/work/tool",
           "execute:/work/tool", "read:/proc/self/status"]
    box.annotations[KEY] += " rw:/work"
    outcomes, logged = denials(box, job)
    assert outcomes == ["EACCES", "ENOENT", *["EACCES"] * 4, "ok", "EACCES", "EACCES"]
    assert logged == [
        ("/data/file", "read_file", "ro:/data/file"), ("/data/log", "write_file", "rw:/data/log"),
        ("/listed", "read_dir", "list:/listed"), ("/out/new", "make_dir", "rw:/out"),
        ("/old/file", "remove_file", "rw:/old"), ("/work/tool", "execute", "rwx:/work"),
        ("/proc/self/status", "read_file", "ro:/proc")]
    box.annotations[KEY] += "".join(f" {word}" for _, _, word in logged)
    assert denials(box, job) == (["ok", "ENOENT", *["ok"] * 7], [])


def test_a_move_that_would_gain_a_right_names_the_word_for_its_source(box):
    put(box, "/stage/file", "/out/")
    box.annotations[KEY] += " rw:/stage rwx:/out"
    assert denials(box, ["probe", "job", "rename:/stage/file:/out/file"]) == (
        ["EXDEV"], [("/stage/file", "refer+execute", "rwx:/stage")])


def test_an_interpreter_outside_the_policy_is_named(box):
    put(box, "/opt/", "/jobs/")
    os.link(box.rootfs / "bin/busybox", box.rootfs / "opt/true")
    (box.rootfs / "jobs/run").write_text("#! /opt/true -x\n")
    (box.rootfs / "jobs/run").chmod(0o755)
    give_to_owner(box)
    box.annotations[KEY] += " rx:/jobs"
    assert denials(box, ["probe", "job", "execute:/jobs/run"]) == (
        ["EACCES"], [("/opt/true", "execute+read_file", "rx:/opt/true")])


def test_a_rule_on_proc_self_covers_only_the_first_process(box):
    box.annotations[KEY] += " ro:/proc/self"
    assert denials(box, ["probe", "job", "read:/proc/self/status"]) == (["ok"], [])
    assert denials(box, "probe job read:/proc/self/status; true")[1] == [
        ("/proc/self/status", "read_file", "ro:/proc")]


@pytest.mark.parametrize("policy, actions, expected", [
    pytest.param("connect:5001 bind:none", ["connect:5001", "connect:5002", "bind:5003"],
                 [(5002, "connect_tcp", "connect:5002"), (5003, "bind_tcp", "bind:5003")],
                 marks=needs_abi(4)),
    pytest.param("udp:53", ["udp:53", "udp:54"], [(54, "connect_send_udp", "udp:54")],
                 marks=needs_abi(10)),
    pytest.param("udp-bind:68", ["udp-bind:68", "udp:53"], [(0, "bind_udp", "udp-bind:0")],
                 marks=needs_abi(10))])
def test_denied_ports_are_logged(box, policy, actions, expected):
    box.annotations[KEY] = f"{policy} log"
    box.grant("NET_BIND_SERVICE")
    outcomes, logged = denials(box, probing(actions))
    assert (outcomes.count("EACCES"), logged) == (len(expected), expected)


@needs_abi(9)
def test_a_denied_unix_socket_is_logged(root_box):
    root_box.annotations[KEY] = "unix:none log"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(root_box.rootfs / "socket"))
        server.listen()
        assert denials(root_box, probing(["resolve_unix:/socket"])) == (
            ["EACCES"], [("/socket", "resolve_unix", "unix:/socket")])


def test_the_table_follows_a_container_and_its_execs_until_it_is_deleted(box):
    container = box.start()
    with box.runtime.popen("landlock", "log", "--follow", container.id, stdout=subprocess.PIPE,
                           text=True) as follower:
        assert follower.stdout.readline().startswith("TIME")
        container.exec("cat /etc/group /etc/group", check=False)
        assert follower.stdout.readline().split()[1:] == [
            "cat", "read_file", "/etc/group", "ro:/etc/group"]
        container.delete()
        assert (follower.stdout.read(), follower.wait()) == ("", 0)


def test_a_name_cannot_forge_a_line_or_a_word(root_box):
    put(root_box, "/data/x\nrwx:\x1b[2J", "/data/a rwx:", "/data/" + os.fsdecode(b"\xff"))
    id = new_id()
    root_box.annotations[KEY] += " list:/data"
    root_box.run("cat /data/*", id=id, check=False)
    assert [each.get("word") for each in records(root_box, id)] == [None] * 3
    table = root_box.runtime("landlock", "log", id).stdout
    assert table.isascii() and "\x1b" not in table
    assert [row.endswith("(needs the JSON form)") for row in table.splitlines()[1:]] == [True] * 3


def test_a_denial_by_the_floor_says_so(root_box):
    logs = root_box.runtime.folder / "logs"
    for floor, annotation in (BASE, "log"), (f"{BASE} log", None), (f"{BASE} log", "mode=learn"):
        root_box.runtime.set_operator_config({"logDir": str(logs), "floor": {"landlock": floor}})
        root_box.config["annotations"] = {KEY: annotation} if annotation else {}
        id = new_id()
        assert root_box.output(probing(["read_file:/etc/group"]), id=id) == "EACCES"
        row = root_box.runtime("landlock", "log", id).stdout.splitlines()[1]
        assert "ro:/etc/group in " in row and row.endswith("floor.landlock")


def test_records_carry_the_engines_names(root_box):
    root_box.annotations.update({"io.kubernetes.cri.sandbox-name": "web-0",
                                 "io.kubernetes.cri.container-name": "app"})
    id = new_id()
    root_box.run(probing(["read_file:/etc/group"]), id=id)
    [record] = records(root_box, id)
    assert (record["container"], record["containerName"], record["pod"]) == (id, "app", "web-0")


def test_the_log_keeps_the_newest_denials_within_its_limit(root_box):
    logs = root_box.runtime.folder / "logs"
    root_box.runtime.set_operator_config({"logDir": str(logs), "logMaxBytes": 4000})
    _, logged = denials(root_box, ["probe", "job", *(f"mkdir:/tmp/{n}" for n in range(200))])
    assert [path for path, _, _ in logged] == [f"/tmp/{n}" for n in range(200 - len(logged), 200)]
    assert 2000 < sum(file.stat().st_size for file in logs.glob("*.landlock.*")) <= 4000


@pytest.mark.parametrize("name, number, gap", [
    ("stockade-log", signal.SIGKILL, "SIGKILL"), ("stockade-spare", signal.SIGKILL, None),
    pytest.param("stockade-log", signal.SIGSTOP, "stopped answering", marks=pytest.mark.long)])
def test_the_job_and_its_policy_outlive_the_watcher(box, name, number, gap):
    expected = {"read_file:/etc/group": "EACCES", "read_file:/bin/probe": "ok"}
    container = box.start(UNTIL_GO + " ".join(probing(expected)))
    container.await_output("up")
    os.kill(*processes_named(name), number)
    put(box, "/go")
    assert container.wait().split() == ["up", *expected.values()]
    [record] = records(box, container.id)
    assert gap in record["gap"] if gap else record["path"] == "/etc/group"


def test_with_both_helpers_killed_nothing_more_is_allowed(root_box):
    container = root_box.start("echo up; until [ -e /go ]; do :; done; true </etc/group")
    container.await_output("up")
    for name in "stockade-spare", "stockade-log":
        os.kill(*processes_named(name), signal.SIGKILL)
    host.eventually(lambda: not processes_named("stockade-log"), "the watcher to end")
    put(root_box, "/go")
    container.wait()
    assert "Function not implemented" in container.errors()


def test_beside_a_seccomp_agent_the_policy_is_enforced_without_a_log(root_box):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(root_box.path / "agent"))
        agent.listen()
        root_box.linux["seccomp"] = {
            "defaultAction": "SCMP_ACT_ALLOW", "listenerPath": str(root_box.path / "agent"),
            "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_NOTIFY"}]}
        id = new_id()
        result = root_box.run(probing(["read_file:/etc/group"]), id=id)
    assert result.stdout == "EACCES\n" and "enforced without a log" in result.stderr
    assert "listenerPath" in root_box.runtime("landlock", "log", id).stdout


def test_under_an_inherited_listener_the_policy_is_enforced_without_a_log(root_box):
    root_box.runtime.wrapper = [root_box.rootfs / "bin/probe", "with-listener"]
    result = root_box.run(probing(["read_file:/etc/group"]))
    assert result.stdout == "EACCES\n" and "that stockade itself runs in" in result.stderr
    root_box.annotations[KEY] = "mode=learn"
    root_box.refused("mode=learn", "that stockade itself runs in")


def test_a_watcher_that_may_not_read_the_program_says_so(root_box):
    root_box.runtime.wrapper = ["setpriv", "--bounding-set=-sys_ptrace"]
    root_box.process["user"] = {"uid": 1000, "gid": 1000}
    id = new_id()
    assert root_box.output(probing(["read_file:/etc/group"]), id=id) == "EACCES"
    assert "CAP_SYS_PTRACE" in records(root_box, id)[0]["gap"]


def test_a_log_that_cannot_be_written_leaves_the_policy_in_force(root_box):
    root_box.runtime.set_operator_config({"logDir": "/etc/passwd/logs"})
    expected = {"read_file:/etc/group": "EACCES", "read_file:/bin/probe": "ok"}
    result = root_box.run(probing(expected))
    assert_outcomes(result, expected)
    assert "enforced without a log" in result.stderr and "logDir" in result.stderr


def test_a_container_with_the_longest_id_has_a_log(root_box):
    id = new_id().ljust(255, "x")
    assert root_box.run(probing(["read_file:/etc/group"]), id=id).stderr == ""
    assert [each["path"] for each in records(root_box, id)] == ["/etc/group"]


def test_a_damaged_line_does_not_hide_the_others(root_box):
    id = new_id()
    root_box.run(probing(["read_file:/etc/group"]), id=id)
    path = root_box.runtime.folder / f"logs/{id}.landlock.jsonl"
    path.write_text("{\n" + path.read_text() + '{"version":1,')
    result = root_box.runtime("landlock", "log", id)
    assert "/etc/group" in result.stdout and "a line is left out" in result.stderr


def test_without_the_word_nothing_watches_and_the_command_says_what_to_add(root_box):
    root_box.annotations[KEY] = BASE
    container = root_box.start()
    assert host.process_status(container.pid)["Seccomp"] == "0"
    for id in container.id, "absent":
        root_box.runtime.refuses("landlock", "log", id, saying="add the word 'log'")
    root_box.annotations[KEY] = "log"
    root_box.refused("restricts nothing")
    for mistake in "lgo", "log=on", "mode=log":
        root_box.annotations[KEY] = f"{BASE} {mistake}"
        root_box.refused("did you mean 'log'?")
