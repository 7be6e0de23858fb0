"""What only exec has. test_process.py covers the process object."""

import os
import signal
import subprocess

import pytest

from harness import eventually, host, is_alive, process_status
from harness.bundle import new_id
from harness.cgroups import pick

STATUS = ["cat", "/proc/self/status"]


def test_it_starts_from_the_configs_process_and_flags_override(bundle):
    bundle.process["env"] += ["KEPT=a=b", "CHANGED=old"]
    result = bundle.start().exec("echo $KEPT $CHANGED $(id -u) $(id -G) $PWD; cat; exit 7",
                                 "-e", "CHANGED=new", "--user", "1:2", "-g", "3", "-g", "4",
                                 "--cwd", "/tmp", input="in", check=False)
    assert (result.status, result.stdout) == (7, "a=b new 1 2 3 4 /tmp\nin")


def test_flags_after_the_id_belong_to_the_program(bundle, runtime):
    container = bundle.start()
    assert container.exec(["echo", "--user", "--help"]).stdout == "--user --help\n"
    assert runtime("exec", container.id, "--", "echo", "-x").stdout == "-x\n"


def test_a_process_file_replaces_the_configs_process(bundle):
    bundle.grant("KILL")
    bundle.process["user"]["additionalGids"] = [11]
    status = host.parse_status(bundle.start().exec_process(
        STATUS, user={"uid": 0, "gid": 0, "additionalGids": [22]}, capabilities={}).stdout)
    assert (status["Groups"], int(status["CapBnd"], 16)) == ("22", 0)


def test_cap_adds_a_capability_but_never_an_inheritable_one(bundle):
    status = host.parse_status(bundle.start().exec(STATUS, "--cap", "CAP_KILL").stdout)
    assert [int(status[key], 16) for key in ("CapEff", "CapBnd", "CapInh", "CapAmb")] == [
        1 << 5, 1 << 5, 0, 0]


def test_no_new_privs_flag(bundle):
    bundle.process["noNewPrivileges"] = False
    container = bundle.start()
    assert [host.parse_status(container.exec(STATUS, *flags).stdout)["NoNewPrivs"]
            for flags in ([], ["--no-new-privs"])] == ["0", "1"]


@pytest.mark.parametrize("user", ["root", "user", "1x", "-1", "4294967295", "4294967296", "1:",
                                  ":1", "1:2:3", " 1"])
def test_a_user_is_a_number_in_range(bundle, user):
    bundle.start().exec(["true"], f"--user={user}", check=False).assert_refused("user")


def test_it_is_in_the_containers_cgroups_and_ends_with_it(bundle, tmp_path):
    container = bundle.start()
    container.exec(["sleep", "3600"], "--detach", "--pid-file", tmp_path / "pid")
    pid = int((tmp_path / "pid").read_text())
    assert host.cgroups_of(pid) == host.cgroups_of(container.pid)
    assert process_status(pid)["Name"] == "sleep"
    container.kill()
    eventually(lambda: not is_alive(pid))


def test_it_works_in_a_created_container(bundle):
    container = bundle.create()
    assert container.exec("echo early").stdout == "early\n"
    assert container.status == "created"


def test_a_stopped_container_is_refused_with_status_255(bundle):
    container = bundle.start(["true"])
    container.wait()
    assert container.exec(["true"], check=False).assert_refused("stopped").status == 255


def test_a_paused_container_is_refused_unless_that_is_ignored(bundle, runtime, background):
    container = bundle.start()
    runtime("pause", container.id)
    container.exec(["true"], check=False).assert_refused("paused")
    waiting = background(runtime.popen("exec", "--ignore-paused", container.id, "echo", "thawed",
                                       stdout=subprocess.PIPE))
    eventually(lambda: len(runtime("ps", "--format", "json", container.id).json()) > 1)
    runtime("resume", container.id)
    assert waiting.communicate(timeout=host.PATIENCE)[0] == b"thawed\n"


def test_it_needs_a_program(bundle):
    container = bundle.start()
    container.exec([], check=False).assert_refused()
    container.exec_process([], check=False).assert_refused("args")


def test_a_bad_process_file_is_named_with_the_field(bundle):
    bundle.start().exec_process(["true"], user={"uid": "0"}, check=False).assert_refused(
        ".json", "user.uid")


def test_signals_are_forwarded_and_death_by_one_is_reported(bundle, runtime, background):
    process = background(runtime.popen("exec", bundle.start().id, "sh", "-c",
                                       "echo up; exec sleep 3600", stdout=subprocess.PIPE))
    assert process.stdout.readline() == b"up\n"
    process.terminate()
    assert process.wait(host.PATIENCE) == 128 + signal.SIGTERM


def test_a_long_exec_does_not_block_other_commands(bundle, runtime, background):
    container = bundle.start()
    process = background(runtime.popen("exec", container.id, "sh", "-c",
                                       "echo up; exec sleep 3600", stdout=subprocess.PIPE))
    assert process.stdout.readline() == b"up\n"
    assert container.exec("echo second").stdout == "second\n"
    container.delete()
    assert process.wait(host.PATIENCE) == 128 + signal.SIGKILL


def test_cpu_affinity_applies_to_exec_only(bundle):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    bundle.process["execCPUAffinity"] = {"initial": str(cpus[0]), "final": str(cpus[1])}
    container = bundle.start()
    assert os.sched_getaffinity(container.pid) == set(cpus)
    assert host.parse_status(container.exec(STATUS).stdout)["Cpus_allowed_list"] == str(cpus[1])


@pytest.mark.parametrize("limit", [1, 2, 3])
def test_exec_needs_no_spare_pid_and_counts_towards_the_limit(bundle, limit):
    bundle.linux["resources"] = {"pids": {"limit": limit}}
    container = bundle.start()
    assert (container.exec(["cat", "/proc/self/cgroup"]).stdout
            == container.exec(["cat", "/proc/1/cgroup"]).stdout)
    forked = container.exec("/bin/true && echo forked", check=False)
    assert (forked.stdout == "forked\n") == (limit == 3)


def test_exec_needs_no_spare_pid_in_the_pods_cgroup(bundle):
    pod = host.CGROUP_ROOT / pick("pids", "") / new_id()
    bundle.linux["cgroupsPath"] = f"/{pod.name}/{new_id()}"
    container = bundle.start()
    (pod / "pids.max").write_text("2")
    assert container.exec(["echo", "in"]).stdout == "in\n"
    container.delete()
    for directory in host.cgroups_named(pod.name):
        directory.rmdir()


@pytest.mark.parametrize("kind", ["plain", "user namespace", "no mount namespace", "rootless"])
def test_exec_after_the_main_thread_of_init_has_exited(request, kind):
    bundle = request.getfixturevalue("rootless_bundle" if kind == "rootless" else "bundle")
    bundle.config["hostname"] = "inside"
    if kind == "user namespace":
        bundle.use_user_namespace()
    if kind == "no mount namespace":
        bundle.drop_namespace("mount")
        bundle.mounts = []
    container = bundle.start(["probe", "leave-thread"])
    eventually(lambda: not os.path.exists(f"/proc/{container.pid}/root"))
    container.runtime("inspect", container.id)
    assert container.exec("hostname; echo $$; ls /bin/probe").stdout.split() == [
        "inside", "3", "/bin/probe"]
