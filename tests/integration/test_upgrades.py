"""A container that one build created is managed by the next.

The files of tests/fixtures/format-1 never change. A new format gets a folder beside them."""

import json
import os
import shutil

import pytest

from harness import RUNTIME, host
from harness.formats import FORMAT_1, adopt_cgroups, filled, identity
from harness.jail import Jail, need_landlock
from harness.snapshots import Snapshots


def manage(container, runtime):
    """Takes a created container through every later command."""
    assert runtime("list", "-q").stdout.split() == [container.id]
    assert container.status == "created"
    container.start()
    assert "no-new-privs" in runtime("inspect", container.id).stdout
    assert container.exec("echo in").stdout == "in\n"
    runtime("update", "--pids-limit", 44, container.id)
    assert (container.cgroup("pids") / "pids.max").read_text() == "44\n"
    runtime("pause", container.id)
    assert container.status == "paused"
    runtime("resume", container.id)
    assert runtime("ps", "--format", "json", container.id).json() == [container.pid]


def end(container, runtime):
    container.kill()
    container.wait()
    runtime("delete", container.id)
    assert runtime.leftovers() == []


def test_the_build_that_created_it_may_be_gone(bundle, runtime, tmp_path):
    """STOCKADE_PREVIOUS names an earlier release. Without it, this build stands in."""
    runtime.program = shutil.copy(os.environ.get("STOCKADE_PREVIOUS", RUNTIME), tmp_path)
    container = bundle.create()
    os.unlink(runtime.program)
    runtime.program = RUNTIME
    manage(container, runtime)
    end(container, runtime)


def rewrite_in_format_1(container):
    """Replaces what the build saved with the fixtures, filled in from the kernel alone."""
    programs = (container.bundle.rootfs / "bin").stat()
    init = identity(container.pid)
    facts = {"id": container.id, "bundle": container.bundle.path, "pid": container.pid,
             "start_time": init["startTime"], "boot_id": init["bootId"],
             "cgroups": adopt_cgroups(container.pid), "device": programs.st_dev,
             "inode": programs.st_ino}
    folder = container.runtime.root / container.id
    for path in folder.glob("*.json"):
        path.unlink()
    shutil.copy(container.bundle.path / "config.json", folder)
    for path in FORMAT_1.glob("*.json"):
        (folder / path.name).write_text(filled(path.name, **facts))


def test_a_state_folder_of_format_1(bundle, runtime, tmp_path):
    bundle.annotations["io.stockade.landlock"] = "abi=2 rx:/bin"
    bundle.add_hook("poststop", ["touch", tmp_path / "stopped"])
    runtime.set_operator_config((FORMAT_1 / "operator.json").read_text())
    container = bundle.create()
    runtime.flags = []
    rewrite_in_format_1(container)
    assert container.state()["created"] == "2026-01-02T03:04:05.000000006Z"
    manage(container, runtime)
    assert "Permission denied" in container.exec("cat /etc/passwd", check=False).stderr
    assert container.exec("unshare --user true", check=False).status != 0
    end(container, runtime)
    assert (tmp_path / "stopped").exists()


def test_an_operator_config_of_format_1(bundle, runtime):
    assert host.process_status(bundle.create().pid)["Seccomp"] == "0"
    runtime.set_operator_config((FORMAT_1 / "operator.json").read_text())
    assert host.process_status(bundle.create().pid)["Seccomp"] == "2"


def test_a_learning_container_of_format_1(bundle, runtime):
    need_landlock(2)
    runtime.set_operator_config({"logDir": str(runtime.folder / "logs")})
    bundle.annotations["io.stockade.landlock"] = "mode=learn"
    container = bundle.start()
    journal = runtime.folder / "logs/landlock/old"
    journal.write_text(filled("learning/journal.jsonl"))
    suggestion = runtime("landlock", "suggest", "old")
    assert "cut short" in suggestion.stderr
    assert suggestion.stdout == ("rx:/opt/job ro:/srv/input list:/home rw:/var/log/job rw:/work "
                                 "connect:443 bind:8080 udp:53 udp-bind:0 udp-bind:5353\n")
    (runtime.root / container.id / "learning.json").write_text(
        filled("learning/learning.json", journal=journal))
    container.exec("cat /etc/group")
    assert "ro:/etc" in runtime("landlock", "suggest", "old").stdout
    container.delete()
    host.eventually(lambda: runtime.leftovers() == [], "the watchers to end")


def test_a_container_with_a_snapshot_of_format_1(bundle, runtime):
    snapshots = Snapshots(bundle)
    container = snapshots.annotate("on").start("echo kept > /f")
    container.wait()
    [key] = snapshots.contents("work")
    # A save that was killed when it had taken the writes, but not yet its name.
    local, layer = snapshots.store / "local", "0" * 32
    (local / "layers" / layer).mkdir()
    (local / "work" / key / "upper").rename(local / "layers" / layer / "fs")
    (local / "intent.json").write_text(filled("snapshot/intent.json", layer=layer, key=key))
    (runtime.root / container.id / "snapshot.json").write_text(
        filled("snapshot/snapshot.json", store=snapshots.store, key=key))
    container.delete()
    assert (snapshots.names(), snapshots.contents("work")) == (["old"], [])
    assert snapshots.output("old", "cat /f") == "kept"


def test_an_export_of_format_1(bundle):
    snapshots = Snapshots(bundle)
    snapshots("import", FORMAT_1 / "snapshot/export.tar.gz", "old")
    look = "cat /data/file /data/link /data/old; ls /etc /root"
    assert snapshots.output("old", look) == "two\ntwo\none\n/etc:\npasswd\n\n/root:\nnew"


def test_a_checkpoints_record_of_format_1(bundle, runtime, tmp_path):
    images = shutil.copytree(FORMAT_1 / "checkpoint", tmp_path / "images")
    runtime.refuses("restore", "--detach", "--bundle", bundle.write(), "--image-path", images,
                    "old", saying="saved under an egress policy")


def test_a_jail_config_of_format_1(root, runtime):
    jail = Jail(runtime)
    config = filled("jail/config.json", secret=jail.secret(), shared=jail.shared)
    for words, expected in (["read", "/s"], "ok"), (["memory"], "ok"), (["fork"], "EPERM"):
        assert jail.attempt(*words, flags=["--config-fd", 0], input=config) == expected


@pytest.mark.parametrize("words", [["state"], ["exec"], ["delete", "--force"]], ids=" ".join)
def test_a_later_format_is_refused_and_left_alone(bundle, runtime, words):
    container = bundle.start()
    path = runtime.root / container.id / "state.json"
    saved = path.read_text()
    path.write_text(json.dumps({**json.loads(saved), "version": 99}))
    runtime.refuses(*words, container.id, *["true"] * (words == ["exec"]), saying="later release")
    path.write_text(saved)
    assert container.status == "running"
