"""Where a container's cgroup is, who is in it, and its end; pause, resume, ps and events."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from conformance.support.sandbox import remove_cgroup
from harness import UNPRIVILEGED, eventually, host, is_alive
from harness.bundle import new_id
from harness.cgroups import MEMORY_HOG, MIB, is_v2, members, mount_cgroups, pick, require, value

FAMILY = "sleep 3600 & sleep 3600 & echo ready; wait"


def directories(pid):
    """Those of its cgroups whose hierarchy is mounted."""
    return {path for path in host.cgroups_of(pid).values() if (path / "cgroup.procs").exists()}


def listed(container):
    return container.runtime("ps", "--format", "json", container.id).json()


@pytest.fixture
def parent(runtime):
    """The name of a cgroup above the containers', which outlives them."""
    name = f"parent-{os.getpid()}"
    yield name
    for id in runtime.ids():
        runtime("delete", "--force", id)
    for group in host.cgroups_named(name):
        remove_cgroup(group)


def test_an_absolute_path_starts_at_each_mount_point(bundle, parent):
    name = new_id()
    bundle.linux["cgroupsPath"] = f"/../{parent}/deeper//{name}"
    container = bundle.create()
    assert directories(container.pid) == set(host.cgroups_named(name))
    for directory in directories(container.pid):
        assert directory.parents[2] in (host.CGROUP_ROOT, *host.CGROUP_ROOT.iterdir())
        assert members(directory) == [container.pid]


@pytest.mark.parametrize("path", [None, "{}", "../../{}"])
def test_any_other_path_stays_near_the_caller(bundle, path):
    id = new_id()
    if path:
        bundle.linux["cgroupsPath"] = path.format(id)
    container = bundle.create(id=id)
    assert directories(container.pid) == {pick(own, own.parent) / id for own in directories("self")}


def test_the_root_is_no_containers_cgroup(bundle):
    bundle.linux["cgroupsPath"] = "/x/.."
    bundle.refused("linux.cgroupsPath")


@pytest.mark.cgroup("v1", "hybrid")
def test_a_hierarchy_mounted_elsewhere_is_found(bundle, tmp_path):
    (moved := tmp_path / "moved here").mkdir()
    bundle.runtime.wrapper = ["unshare", "--mount", "sh", "-c",
                              'mount --move /sys/fs/cgroup/pids "$0" && exec "$@"', moved]
    bundle.linux["resources"] = {"pids": {"limit": 12}}
    container = bundle.create()
    assert value(container, "pids.max") == "12"
    container.delete()


def test_a_cgroup_in_use_is_refused_and_left_alone(bundle):
    bundle.linux["cgroupsPath"] = f"/{new_id()}"
    first = bundle.start()
    bundle.refused("is not empty")
    assert first.status == "running"
    assert listed(first) == [first.pid]


def test_a_frozen_cgroup_is_refused(bundle):
    name = new_id()
    (group := host.CGROUP_ROOT / pick("freezer", "") / name).mkdir()
    (group / pick("freezer.state", "cgroup.freeze")).write_text(pick("FROZEN", "1"))
    bundle.linux["cgroupsPath"] = f"/{name}"
    # On v1 the same path may also exist, and be idle, in another hierarchy.
    (host.CGROUP_ROOT / pick("pids", "") / name).mkdir(exist_ok=True)
    before = host.cgroups_named(name)
    for _ in range(2):
        bundle.refused("is frozen")
        assert host.cgroups_named(name) == before
    for directory in before:
        directory.rmdir()


def test_a_stopped_container_has_no_hold_on_the_next_user_of_its_cgroup(bundle):
    bundle.drop_namespace("pid")
    bundle.linux["cgroupsPath"] = f"/{new_id()}"
    old = bundle.start("true")
    old.wait()
    new = bundle.start(["sleep", "3600"])
    assert listed(old) is None
    bundle.runtime("kill", "--all", old.id, "KILL")
    old.delete()
    assert new.status == "running"
    assert listed(new) == [new.pid]


def test_delete_kills_those_that_outlive_init(bundle):
    bundle.drop_namespace("pid")
    container = bundle.start("sleep 3600 & echo $!")
    orphan = int(container.wait())
    assert listed(container) == [orphan]
    bundle.runtime("delete", container.id)
    assert not is_alive(orphan)


def test_delete_stops_a_container_that_keeps_forking(bundle):
    bundle.drop_namespace("pid")
    bundle.linux["resources"] = {"pids": {"limit": 60}}
    container = bundle.start("hop() { hop & }; hop; hop; hop; echo ready; exec sleep 3600")
    container.await_output("ready")
    container.delete()
    assert bundle.runtime.leftovers() == []


def test_delete_removes_sub_cgroups_however_deep_or_frozen(bundle):
    container = bundle.start(FAMILY)
    container.await_output("ready")
    pids = listed(container)
    (sub := container.cgroup("freezer") / "sub").mkdir()
    (sub / "cgroup.procs").write_text(str(pids[-1]))
    (sub / pick("freezer.state", "cgroup.freeze")).write_text(pick("FROZEN", "1"))
    folder = os.open(sub, os.O_RDONLY)
    for _ in range(30):  # The path ends up longer than PATH_MAX.
        os.mkdir("n" * 200, dir_fd=folder)
        folder, above = os.open("n" * 200, os.O_RDONLY, dir_fd=folder), folder
        os.close(above)
    os.close(folder)
    assert listed(container) == pids
    container.delete()
    assert bundle.runtime.leftovers() == []


def test_kill_all_reaches_every_process_and_keeps_a_pause(bundle):
    child = "(trap 'echo got; exit' USR1; echo ready; while :; do sleep 1 & wait; done) &"
    container = bundle.start(f"{child} {child} exec sleep 3600")
    eventually(lambda: container.output().count("ready") == 2)
    bundle.runtime("pause", container.id)
    bundle.runtime("kill", "--all", container.id, "USR1")
    assert container.status == "paused"
    bundle.runtime("resume", container.id)
    eventually(lambda: container.output().count("got") == 2)
    bundle.runtime("kill", "--all", container.id, "CONT")
    assert container.status == "running"
    bundle.runtime("pause", container.id)
    bundle.runtime("kill", "--all", container.id, "KILL")
    container.wait()


def test_pause_and_resume(bundle):
    container = bundle.start("while :; do echo tick; usleep 1000; done")
    runtime, id = bundle.runtime, container.id
    runtime.refuses("resume", id, saying="not paused")
    runtime("pause", id)
    assert container.status == "paused"
    assert pick("FROZEN", "frozen 1") in value(container, pick("freezer.state", "cgroup.events"))
    before = container.output()
    runtime.refuses("pause", id, saying="paused")
    runtime("update", "--pids-limit", "40", id)
    assert container.output() == before
    runtime("resume", id)
    assert container.status == "running"
    eventually(lambda: container.output() != before)
    container.kill()
    container.wait()
    runtime.refuses("pause", id, saying="not running")


@pytest.mark.cgroup("v1", "hybrid")
def test_resume_fails_below_a_frozen_cgroup(bundle, runtime, parent):
    bundle.linux["cgroupsPath"] = f"/{parent}/{new_id()}"
    container = bundle.start()
    state = host.CGROUP_ROOT / "freezer" / parent / "freezer.state"
    state.write_text("FROZEN")
    try:
        runtime.refuses("resume", container.id, saying="a cgroup above")
    finally:
        state.write_text("THAWED")
    assert container.status == "running"


def test_ps(bundle):
    container = bundle.start(FAMILY)
    container.await_output("ready")
    pids = listed(container)
    assert pids == members(container.cgroup("pids")) and len(pids) == 3
    heading, *rows = bundle.runtime("ps", container.id).stdout.splitlines()
    assert heading.split()[:2] == ["UID", "PID"]
    assert [int(row.split()[1]) for row in rows] == pids
    assert bundle.runtime("ps", container.id, "-e", "-o", "pid").stdout.split() == [
        "PID", *map(str, pids)]
    bundle.runtime.refuses("ps", container.id, "-o", "comm", saying="no PID column")
    container.kill()
    container.wait()
    assert listed(container) is None


def test_statistics(bundle):
    require("cpuset")
    bundle.linux["resources"] = {"memory": {"limit": 64 * MIB, "swap": 96 * MIB},
                                 "pids": {"limit": 30}, "cpu": {"mems": "0"}}
    container = bundle.start(f"dd if=/dev/zero of=/dev/held bs=1M count=8; {FAMILY}")
    container.await_output("ready")
    event = bundle.runtime("events", "--stats", container.id).json()
    assert (event["type"], event["id"]) == ("stats", container.id)
    data = event["data"]
    assert data["pids"] == {"current": 3, "limit": 30}
    assert data["cpu"]["usage"]["total"] > 0
    assert data["cpuset"]["mems"] == [0]
    memory = data["memory"]
    assert (memory["usage"]["limit"], memory["swap"]["limit"]) == (64 * MIB, 96 * MIB)
    assert 8 * MIB <= memory["usage"]["usage"] < 64 * MIB
    assert memory["raw"]["pgfault"] > 0
    if is_v2() and (container.cgroup("cpu") / "cpu.pressure").exists():
        assert set(data["cpu"]["psi"]["some"]) == {"avg10", "avg60", "avg300", "total"}


def test_events_follow_a_container_to_its_end(bundle, background):
    bundle.linux["resources"] = {"memory": {"limit": 32 * MIB, "swap": 32 * MIB}}
    container = bundle.start()
    bundle.runtime.refuses("events", "--interval", "0s", container.id, saying="--interval")
    events = background(bundle.runtime.popen("events", "--interval", "100ms", container.id,
                                             stdout=subprocess.PIPE))
    kinds = (json.loads(line)["type"] for line in events.stdout)
    assert [next(kinds), next(kinds)] == ["stats", "stats"]
    assert container.exec(MEMORY_HOG, check=False).status == 137
    container.kill()
    assert "oom" in list(kinds)
    assert events.wait() == 0
    bundle.runtime.refuses("events", container.id, saying="not running")


def cgroups_seen(container, *flags):
    lines = container.exec(["cat", "/proc/self/cgroup"], *flags).stdout.splitlines()
    return dict(line.split(":", 2)[1:] for line in lines)


def test_exec_joins_the_cgroup_or_one_below_it(bundle):
    container = bundle.start()
    home = dict(line.split(":", 2)[1:]
                for line in Path(f"/proc/{container.pid}/cgroup").read_text().splitlines())
    assert cgroups_seen(container) == home
    assert cgroups_seen(container, "--cgroup", "/") == home
    (container.cgroup("pids") / "sub").mkdir()
    key = pick("pids", "")
    assert cgroups_seen(container, "--cgroup", pick("pids:sub", "sub")) == {
        **home, key: f"{home[key]}/sub"}
    for choice in "absent", "..", "sub/../..", "unknown:sub":
        bundle.runtime.refuses("exec", "--cgroup", choice, container.id, "true", saying="--cgroup")


@pytest.mark.cgroup("v2")
def test_exec_follows_an_init_that_has_divided_its_cgroup(bundle):
    container = bundle.start()
    top = container.cgroup("memory")
    (top / "init").mkdir()
    (top / "init/cgroup.procs").write_text(str(container.pid))
    (top / "cgroup.subtree_control").write_text("+memory")
    assert cgroups_seen(container)[""].endswith(f"{container.id}/init")


@pytest.mark.cgroup("v2")
@pytest.mark.parametrize("own_namespace, mode, owner",
                         [(True, "rw", 100000), (True, "ro", 0), (False, "rw", 0)])
def test_ownership(bundle, own_namespace, mode, owner):
    bundle.use_user_namespace(100000)
    if own_namespace:
        bundle.set_namespace("cgroup")
    mount_cgroups(bundle, mode)
    group = bundle.create().cgroup("memory")
    owners = {name: (group / name).stat().st_uid
              for name in (".", "cgroup.procs", "cgroup.subtree_control", "memory.max")}
    assert owners == {".": owner, "cgroup.procs": owner, "cgroup.subtree_control": owner,
                      "memory.max": 0}


@pytest.fixture(params=["disabled", "rootless"])
def without_cgroups(request):
    if request.param == "rootless":
        return request.getfixturevalue("rootless_bundle")
    bundle = request.getfixturevalue("bundle")
    bundle.runtime.flags += ["--cgroup-manager", "disabled"]
    return bundle


def test_a_container_without_cgroups_runs_but_takes_no_limit(without_cgroups):
    bundle = without_cgroups
    bundle.linux["resources"] = {"devices": [{"allow": False, "access": "rwm"}]}
    container = bundle.start()
    assert container.errors() == ""
    assert directories(container.pid) == directories("self")
    assert container.exec("echo in").stdout == "in\n"
    for command in ["pause"], ["ps"], ["events", "--stats"], ["update", "--memory", "64m"]:
        bundle.runtime.refuses(*command, container.id, saying="cgroup")
    bundle.linux["resources"]["pids"] = {"limit": 5}
    bundle.refused("linux.resources.pids.limit")


def test_a_user_gets_limits_in_a_delegated_cgroup(rootless_bundle, parent):
    runtime = rootless_bundle.runtime
    (top := host.CGROUP_ROOT / pick("pids", "") / parent).mkdir()
    (top / "session").mkdir()
    subprocess.run(["chown", "-R", str(UNPRIVILEGED), top], check=True)
    runtime.user = None
    runtime.wrapper = ["sh", "-c", 'echo 0 > "$0" && exec "$@"', top / "session/cgroup.procs",
                       "setpriv", f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}",
                       "--clear-groups"]
    rootless_bundle.linux["cgroupsPath"] = f"/{parent}/{new_id()}"
    rootless_bundle.linux["resources"] = {"pids": {"limit": 9}}
    container = rootless_bundle.start()
    assert value(container, "pids.max") == "9"
    assert listed(container) == [container.pid]
    assert parent in cgroups_seen(container)[pick("pids", "")]
    container.delete()
