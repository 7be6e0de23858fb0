"""mode=learn, and the policies that `landlock suggest` drafts from it."""

import json
import os
import platform
import signal

import pytest

from harness.bundle import bind, new_id
from harness.landlock import ABI, KEY, give_to_owner, needs_abi, processes_named, put, watched

pytestmark = needs_abi(2)


@pytest.fixture(params=["bundle", "rootless_bundle"])
def box(request):
    with watched(request.getfixturevalue(request.param)) as bundle:
        bundle.annotations[KEY] = "mode=learn"
        yield bundle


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
                                      "list:/data/listed", "rw:/log", "rwx:/old", "rwx:/out"}
    box.annotations[KEY] = suggestion.stdout
    again = box.run()
    assert (again.stdout.strip(), again.stderr) == (output, "")
    for unused in "/data/unused", "/data/listed/file", "/etc/passwd":
        assert "Permission denied" in box.run(["cat", unused], check=False).stderr


def replay(box, program):
    """Returns the suggestion, under which the job must do what it did while learning."""
    output, suggestion = learn(box, program)
    box.annotations[KEY] = suggestion.stdout
    assert box.output() == output
    return suggestion


def test_a_program_that_is_moved_gets_the_rights_of_its_destination(box):
    put(box, "/stage/", "/out/")
    job = "probe job create:/stage/p rename:/stage/p:/out/p execute:/out/p unlink:/out/p".split()
    assert {"rwx:/stage", "rwx:/out"} <= path_words(replay(box, job))
    assert box.output().split() == ["ok"] * 4


def test_a_job_that_reads_more_files_than_a_policy_can_name_still_replays(box):
    put(box, *(f"/app/{folder}/{name}" for folder in range(600) for name in "abc"), "/secret")
    suggestion = replay(box, "cat /app/*/[ab] | wc -l")
    assert path_words(suggestion) == {"rx:/bin/busybox", "ro:/app"}
    assert "'/app' stands for more paths" in suggestion.stderr


def test_a_job_that_makes_a_device_gets_the_json_form(bundle):
    with watched(bundle):
        bundle.grant("MKNOD")
        bundle.annotations[KEY] = "mode=learn"
        suggestion = replay(bundle, "mknod /tmp/null c 1 3 && rm /tmp/null && echo made")
        assert "make_char" in suggestion.stdout and bundle.output() == "made"


def test_links_are_followed_from_the_root_that_the_job_chose(box):
    put(box, "/inner/data/file", "/data/file")
    (box.rootfs / "inner/link").symlink_to("/../data/file")
    box.grant("SYS_CHROOT")
    suggestion = replay(box, ["probe", "job", "chroot:/inner", "read:/link"])
    assert path_words(suggestion) == {"rx:/bin/probe", "ro:/inner/data/file"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only on x86-64")
def test_a_32_bit_program_is_watched(box):
    put(box, "/data/file")
    assert "ro:/data/file" in path_words(replay(box, ["probe", "job", "read_32:/data/file"]))


@needs_abi(4)
def test_a_port_that_the_kernel_chose_is_not_written_down(box):
    suggestion = replay(box, ["probe", "access", "bind:0", "connect:40123"])
    assert suggestion.stdout == "rx:/bin/probe bind:0\n"
    assert "'connect:' is left unrestricted" in suggestion.stderr


def test_a_job_that_mounts_gets_a_warning(box):
    box.grant("SYS_ADMIN")
    assert "tried to mount" in learn(box, "mount -t tmpfs none /tmp")[1].stderr


def test_the_engines_init_is_left_out_of_the_draft(box):
    box.mounts.append(bind(box.rootfs / "bin/probe", "/run/podman-init"))
    put(box, "/data/file")
    suggestion = replay(box, ["/run/podman-init", "job", "read:/data/file"])
    assert path_words(suggestion) == {"ro:/data/file"}


def test_a_tree_that_the_job_unpacks_takes_little_room_in_the_journal(box):
    logs = box.runtime.folder / "logs"
    box.runtime.set_operator_config({"logDir": str(logs), "logMaxBytes": 2000})
    _, suggestion = learn(box, "mkdir /tmp/tree; for i in $(seq 200); do : >/tmp/tree/$i; done")
    assert suggestion.stderr == "" and "rw:/tmp" in path_words(suggestion)


def test_the_job_outlives_its_watcher_and_the_draft_says_so(box):
    container = box.start("echo up; until [ -e /go ]; do sleep 0.05; done; cat /go")
    container.await_output("up")
    os.kill(*processes_named("stockade-learn"), signal.SIGKILL)
    put(box, "/ready")
    (box.rootfs / "ready").rename(box.rootfs / "go")
    assert container.wait().split() == ["up", "content"]
    assert "the watcher failed" in box.runtime("landlock", "suggest", container.id).stderr


def test_a_create_that_fails_leaves_the_earlier_journal(box):
    id = new_id()
    box.run(["true"], id=id)
    assert box.run(["/absent"], id=id, check=False).status != 0
    assert "rx:/bin/busybox" in box.runtime("landlock", "suggest", id).stdout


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
