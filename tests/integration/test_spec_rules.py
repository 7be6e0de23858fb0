"""Demands of the runtime spec that the tests of each feature leave out."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness import bind, host, tmpfs


def mount_rows(bundle):
    """Each mount point's line of the container's mountinfo, as the fields around the dash."""
    rows = (line.split(" - ") for line in bundle.output("cat /proc/self/mountinfo").splitlines())
    return {mount.split()[4]: (mount.split(), superblock.split()) for mount, superblock in rows}


@pytest.mark.parametrize("option, opposite", [
    ("sync", "async"), ("lazytime", "nolazytime"), ("dirsync", None), ("nodev", "dev"),
    ("nosuid", "suid"), ("noatime", "atime"), ("nodiratime", "diratime")])
def test_a_mount_option_takes_effect_until_its_opposite_follows(bundle, option, opposite):
    undone = [option, opposite] if opposite else []
    bundle.mounts += [tmpfs("/on", option), tmpfs("/off", *undone)]
    shown = {target: f"{mount[5]},{superblock[2]}".split(",")
             for target, (mount, superblock) in mount_rows(bundle).items()}
    assert option in shown["/on"] and option not in shown["/off"]


def test_mount_options_that_leave_no_trace_are_not_taken_for_data(bundle):
    options = ["iversion", "noiversion", "silent", "loud", "relatime", "norelatime", "strictatime",
               "nostrictatime", "defaults"]
    bundle.mounts += [tmpfs(f"/{option}", option) for option in options]
    assert {f"/{option}" for option in options} <= set(mount_rows(bundle))


@pytest.mark.parametrize("option, top, below", [
    ("private", [], ["master"]), ("rprivate", [], []),
    ("slave", ["master"], ["master"]), ("rslave", ["master"], ["master"]),
    ("shared", ["shared", "master"], ["master"]),
    ("rshared", ["shared", "master"], ["shared", "master"]),
    ("unbindable", ["unbindable"], ["master"]), ("runbindable", ["unbindable"], ["unbindable"])])
def test_each_propagation_option_reaches_as_far_as_it_says(bundle, mount, tmp_path, option, top,
                                                           below):
    for path in tmp_path / "volume", tmp_path / "volume/inner":
        host.mount("none", mount(path), flags=host.MS_SHARED)
    bundle.mounts.append(bind(tmp_path / "volume", "/data", option))
    rows = mount_rows(bundle)
    assert [[tag.split(":")[0] for tag in rows[target][0][6:]]
            for target in ("/data", "/data/inner")] == [top, below]


def test_the_oom_score_is_inherited_unless_it_is_set(bundle):
    def raise_score():
        Path("/proc/self/oom_score_adj").write_text("321")

    assert bundle.output("cat /proc/self/oom_score_adj", preexec_fn=raise_score) == "321"


def test_the_state_has_the_types_of_the_schema(bundle):
    bundle.annotations["org.example.empty"] = ""
    state = bundle.create().state()
    types = {"ociVersion": str, "id": str, "status": str, "pid": int, "bundle": str,
             "annotations": dict}
    assert {key: type(state[key]) for key in types} == types
    assert re.fullmatch(r"\d+\.\d+\.\d+", state["ociVersion"]) and os.path.isabs(state["bundle"])
    assert state["annotations"] == {"org.example.empty": ""}


def test_delete_leaves_what_create_did_not_make(make_bundle, tmp_path):
    owner = make_bundle().start()
    inside = ["nsenter", f"--net=/proc/{owner.pid}/ns/net", "ip", "link"]
    if subprocess.run(["ip", "link", "add", "lent0", "type", "veth"], check=False).returncode:
        pytest.skip("the kernel has no veth")
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume/file").write_text("kept")

    guest = make_bundle()
    guest.set_namespace("network", f"/proc/{owner.pid}/ns/net")
    guest.linux["netDevices"] = {"lent0": {}}
    guest.mounts.append(bind(tmp_path / "volume", "/data"))
    guest.start().delete()

    assert (tmp_path / "volume/file").read_text() == "kept" and owner.status == "running"
    assert "UP" in json.loads(subprocess.check_output(
        [*inside[:-1], "-j", "link", "show", "lent0"]))[0]["flags"]
    subprocess.run([*inside, "delete", "lent0"], check=True)


def test_the_agent_gets_one_state_and_then_the_end_of_the_connection(bundle, tmp_path):
    bundle.linux["seccomp"] = {
        "defaultAction": "SCMP_ACT_ALLOW", "listenerPath": str(tmp_path / "agent"),
        "syscalls": [{"names": ["mknodat"], "action": "SCMP_ACT_NOTIFY"}]}
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as agent:
        agent.bind(str(tmp_path / "agent"))
        agent.listen()
        container = bundle.create()
        with agent.accept()[0] as connection:
            connection.settimeout(host.PATIENCE)
            message = json.load(connection.makefile())
    assert (message["pid"], message["state"]["id"]) == (container.pid, container.id)
    assert message["ociVersion"] == message["state"]["ociVersion"]
