"""mode=learn, and the policies that `landlock suggest` drafts from it."""

import json
import os

import pytest

from harness import host
from harness.bundle import new_id
from harness.landlock import ABI, KEY, give_to_owner, needs_abi, put

pytestmark = needs_abi(2)


def watchers():
    return [pid for pid in host.live_processes()
            if host.read_process_file(pid, "comm") == "stockade-learn\n"]


@pytest.fixture(params=["bundle", "rootless_bundle"])
def box(request):
    bundle = request.getfixturevalue(request.param)
    bundle.runtime.set_operator_config({"logDir": str(bundle.runtime.folder / "logs")})
    bundle.annotations[KEY] = "mode=learn"
    yield bundle
    for id in bundle.runtime.ids():
        bundle.runtime("delete", "--force", id)
    host.eventually(lambda: not watchers(), "the watchers to end")


def learn(box, program):
    """Returns the job's output, and the suggestion for a container that is gone."""
    id = new_id()
    output = box.output(program, id=id)
    return output, box.runtime("landlock", "suggest", id)


def path_words(suggestion):
    return {word for word in suggestion.stdout.split() if ":/" in word}


def test_a_learned_policy_replays_the_job_and_allows_no_more(box):
    put(box, "/data/used", "/data/unused", "/data/listed/file", "/log", "/out/", "/old/file")
    (box.rootfs / "link").symlink_to("data/used")
    script = box.rootfs / "job"
    script.write_text("#!/bin/sh -e\ncd /data; cat ../link; ls listed; echo >>/log; cat /absent "
                      "2>/dev/null || mkdir -p /out/a/b; cp /bin/busybox /out/a/b/true\n"
                      "/out/a/b/true; mv /old/file /out/a; head -c4 /proc/self/status\n"
                      "mv /out/a/file /old; rm -r /out/a\n")
    script.chmod(0o755)
    give_to_owner(box)
    output, suggestion = learn(box, ["/job"])
    assert path_words(suggestion) == {"rx:/job", "rx:/bin/busybox", "ro:/data/used", "ro:/proc",
                                      "list:/data/listed", "rw:/log", "rw:/old", "rwx:/out"}
    box.annotations[KEY] = suggestion.stdout
    replay = box.run()
    assert (replay.stdout.strip(), replay.stderr) == (output, "")
    for unused in "/data/unused", "/data/listed/file", "/etc/passwd":
        assert "Permission denied" in box.run(["cat", unused], check=False).stderr


def test_an_exec_is_watched_too(box):
    put(box, "/data/file")
    container = box.start()
    container.exec(["probe", "access", "read_file:/data/file"])
    suggestion = box.runtime("landlock", "suggest", container.id[:-1])
    assert {"ro:/data/file", "rx:/bin/probe"} <= path_words(suggestion)


@needs_abi(4)
def test_ports_are_learned(box):
    program = ["probe", "access", "connect:5001", "bind:5002", "udp:5003", "udp-bind:5004"]
    output, suggestion = learn(box, program)
    udp = " udp:5003 udp-bind:0 udp-bind:5004" if ABI >= 10 else ""
    assert suggestion.stdout == f"rx:/bin/probe connect:5001 bind:5002{udp}\n"
    box.annotations[KEY] = suggestion.stdout
    assert box.output() == output
    assert box.output(["probe", "access", "connect:5002"]) == "EACCES"


def test_a_path_with_a_space_gives_the_json_form(box):
    put(box, "/my files/a,b", "/my files/other")
    _, suggestion = learn(box, ["cat", "/my files/a,b"])
    assert "/my files/a,b" in json.dumps(suggestion.json())
    box.annotations[KEY] = suggestion.stdout
    assert box.output() == "content"
    assert box.run(["cat", "/my files/other"], check=False).status != 0


def test_a_name_cannot_forge_a_rule_or_reach_the_terminal(box):
    put(box, "/data/x\nrwx:\x1b[2J", "/other/" + os.fsdecode(b"\xff"))
    _, suggestion = learn(box, "cat /data/* /other/*")
    assert path_words(suggestion) == {"rx:/bin/busybox", "ro:/data", "ro:/other"}
    assert "cannot be printed" in suggestion.stderr


def test_the_journal_keeps_to_its_limit(box):
    logs = box.runtime.folder / "logs"
    box.runtime.set_operator_config({"logDir": str(logs), "logMaxBytes": 2000})
    output, suggestion = learn(box, "for i in $(seq 200); do : >/tmp/$i; done; echo done")
    assert output == "done"
    assert "cut short" in suggestion.stderr
    assert [file.stat().st_size <= 2000 for file in (logs / "landlock").iterdir()] == [True]


def test_the_floor_holds_while_learning(box):
    box.runtime.set_operator_config({"logDir": str(box.runtime.folder / "logs"),
                                     "floor": {"jail": "hardened", "landlock": "rx:/bin abi=2"}})
    assert learn(box, "probe access read_file:/etc/passwd")[0] == "EACCES"


def test_learning_is_refused_beside_a_seccomp_listener(bundle):
    bundle.annotations[KEY] = "mode=learn"
    bundle.linux["seccomp"] = {"defaultAction": "SCMP_ACT_ALLOW", "listenerPath": "/run/agent",
                               "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_NOTIFY"}]}
    bundle.refused("mode=learn", "listenerPath")


def test_a_log_folder_that_cannot_be_made_fails_create(bundle):
    bundle.runtime.set_operator_config({"logDir": "/etc/passwd/logs"})
    bundle.annotations[KEY] = "mode=learn"
    bundle.refused("logDir", "/etc/passwd")


@pytest.mark.parametrize("id", ["absent", "../../../etc/passwd"])
def test_suggest_says_how_to_learn(runtime, tmp_path, id):
    runtime.set_operator_config({"logDir": str(tmp_path)})
    runtime.refuses("landlock", "suggest", id, saying=["nothing was learned", "mode=learn"])
