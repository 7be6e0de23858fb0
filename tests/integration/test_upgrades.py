"""A container that one build created is managed by the next.

The files of tests/fixtures/format-1 never change. A new format gets a folder beside them."""

import json
import os
import shutil
from pathlib import Path
from string import Template

import pytest

from harness import FIXTURES, RUNTIME, host

FORMAT_1 = FIXTURES / "format-1"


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
    groups = host.cgroups_of(container.pid)
    first = groups.get("freezer") or groups[""]
    os.setxattr(first, "trusted.stockade.container", b"8f081681569e0402")
    directories = [{"hierarchy": "" if host.cgroup_mode() == "v2" else path.parts[4],
                    "path": str(path)}
                   for path in dict.fromkeys([first, *groups.values()]) if path.is_dir()]
    programs = (container.bundle.rootfs / "bin").stat()
    facts = {"id": container.id, "bundle": container.bundle.path, "pid": container.pid,
             "start_time": host.read_process_file(container.pid, "stat").split(")")[-1].split()[19],
             "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
             "cgroups": json.dumps(directories), "device": programs.st_dev,
             "inode": programs.st_ino}
    folder = container.runtime.root / container.id
    for path in folder.glob("*.json"):
        path.unlink()
    shutil.copy(container.bundle.path / "config.json", folder)
    for path in FORMAT_1.iterdir():
        (folder / path.name).write_text(Template(path.read_text()).substitute(facts))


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


@pytest.mark.parametrize("words", [["state"], ["exec"], ["delete", "--force"]], ids=" ".join)
def test_a_later_format_is_refused_and_left_alone(bundle, runtime, words):
    container = bundle.start()
    path = runtime.root / container.id / "state.json"
    saved = path.read_text()
    path.write_text(json.dumps({**json.loads(saved), "version": 99}))
    runtime.refuses(*words, container.id, *["true"] * (words == ["exec"]), saying="later release")
    path.write_text(saved)
    assert container.status == "running"
