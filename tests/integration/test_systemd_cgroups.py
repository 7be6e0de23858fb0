"""The systemd cgroup driver, on the system's bus and on a user's."""

import os
import subprocess

import pytest
from harness import UNPRIVILEGED, eventually, host
from harness.bundle import new_id
from harness.cgroups import (MEMORY_HOG, MIB, UNUSED_MAJOR, add_test_devices, cpu_limit, is_v2,
                             memory_limit, pick, value)

needs_systemd = pytest.mark.systemd
LIMITS = {"memory": {"limit": 64 * MIB, "swap": 64 * MIB}, "pids": {"limit": 20},
          "cpu": {"quota": 50000, "period": 100000}}


class Manager:
    """A systemd, and a bundle whose containers it gives their scopes."""

    def __init__(self, bundle, user=None):
        self.bundle = bundle
        self.user = user
        self.name = new_id()
        self.unit = f"test-{self.name}.scope"
        bundle.runtime.flags.append("--systemd-cgroup")
        bundle.linux["cgroupsPath"] = f"machine.slice:test:{self.name}"

    def __call__(self, *args):
        as_user = {"user": self.user, "env": self.bundle.runtime.env} if self.user else {}
        return subprocess.check_output(["systemctl", "--user" if self.user else "--system", *args],
                                       text=True, **as_user).strip()

    def show(self, name):
        return self("show", "--value", "--property", name, self.unit)

    def await_removal(self):
        eventually(lambda: self.show("LoadState") == "not-found", f"{self.unit} to go")


@pytest.fixture
def system(bundle):
    return Manager(bundle)


@pytest.fixture
def user(rootless_bundle):
    """The runtime runs outside the user's part of the tree, as it does in a login session."""
    if not is_v2():
        pytest.skip("systemd delegates to users only on cgroup v2")
    subprocess.run(["systemctl", "start", f"user@{UNPRIVILEGED}.service"], check=True)
    rootless_bundle.runtime.env["XDG_RUNTIME_DIR"] = f"/run/user/{UNPRIVILEGED}"
    return Manager(rootless_bundle, UNPRIVILEGED)


@pytest.fixture(params=["system", "user"])
def manager(request):
    return request.getfixturevalue(request.param)


def limits(container):
    return memory_limit(container), value(container, "pids.max"), cpu_limit(container)


@needs_systemd
def test_the_life_of_a_scope(manager):
    bundle, runtime = manager.bundle, manager.bundle.runtime
    bundle.linux["resources"] = LIMITS
    container = bundle.start()
    runtime.flags.remove("--systemd-cgroup")  # Engines pass it to create alone.
    assert container.cgroup("memory").parts[-2:] == ("machine.slice", manager.unit)
    assert (manager.show("Delegate"), manager.show("TasksMax")) == ("yes", "20")
    assert limits(container) == (str(64 * MIB), "20", "50000 100000")
    assert manager.unit in container.exec(["cat", "/proc/self/cgroup"]).stdout

    runtime("update", "--memory", "96m", "--memory-swap", "96m", "--cpu-period", "200000",
            container.id)
    assert manager.show(pick("MemoryLimit", "MemoryMax")) == str(96 * MIB)
    manager("daemon-reload")
    assert limits(container) == (str(96 * MIB), "20", "50000 200000")

    runtime("pause", container.id)
    assert container.status == "paused"
    container.delete()
    manager.await_removal()


@needs_systemd
def test_a_name_is_free_again_after_running_out_of_memory(manager):
    manager.bundle.linux["resources"] = LIMITS
    assert manager.bundle.run(MEMORY_HOG, check=False).status == 137
    assert manager.bundle.output("echo again") == "again"
    manager.await_removal()


@needs_systemd
def test_a_scope_is_gone_when_its_container_is(manager):
    for _ in range(3):
        cgroup = (container := manager.bundle.start(id="again")).cgroup("memory")
        container.delete()
        assert not cgroup.exists()
    for _ in range(3):
        manager.bundle.run(["true"], id="again")
        assert not cgroup.exists()
    assert manager.show("LoadState") == "not-found"


@needs_systemd
@pytest.mark.cgroup("v2")
def test_one_companion_serves_a_whole_run(manager):
    runtime = manager.bundle.runtime
    trace = runtime.folder / "trace"
    runtime.wrapper = ["strace", "-f", "-e", "trace=execve", "-o", trace]
    manager.bundle.run(["true"])
    assert trace.read_text().count('["stockade-systemd"') == 1


@needs_systemd
def test_a_scope_with_sub_cgroups_is_removed(system):
    container = system.bundle.start()
    cgroup = container.cgroup("memory")
    (cgroup / "a/b").mkdir(parents=True)
    container.delete()
    assert (cgroup.exists(), system.show("LoadState")) == (False, "not-found")


@needs_systemd
def test_a_scope_that_is_not_collected_in_time_is_stopped(user):
    container = user.bundle.start()
    cgroup = container.cgroup("memory")
    signal_manager = ["systemctl", "kill", "--kill-whom=main", f"user@{UNPRIVILEGED}.service"]
    subprocess.run([*signal_manager, "--signal=STOP"], check=True)
    try:
        deletion = user.bundle.runtime.popen("delete", "--force", container.id)
        eventually(lambda: host.read_process_file(deletion.pid, f"task/{deletion.pid}/children"),
                   "the companion")
    finally:
        subprocess.run([*signal_manager, "--signal=CONT"], check=True)
    assert (deletion.wait(), cgroup.exists(), user.show("LoadState")) == (0, False, "not-found")


@needs_systemd
def test_a_failure_while_the_scope_starts_keeps_its_message(system):
    system.bundle.set_namespace("network", "/proc/self/ns/uts")
    system.bundle.refused("is not a net namespace")
    system.await_removal()


@needs_systemd
def test_root_needs_no_bus_daemon(system):
    system.bundle.runtime.env["DBUS_SYSTEM_BUS_ADDRESS"] = (
        f"unix:path={system.bundle.runtime.folder}/no-bus")
    assert system.unit in system.bundle.output(["cat", "/proc/self/cgroup"])


@needs_systemd
def test_a_user_without_a_bus_is_told_what_is_missing(user):
    user.bundle.runtime.env["XDG_RUNTIME_DIR"] = str(user.bundle.runtime.folder)
    user.bundle.refused("connect to the user's bus", "dbus-user-session")


@needs_systemd
def test_device_rules_survive_a_reload(system):
    script = add_test_devices(system.bundle)
    system.bundle.linux["resources"] = {"devices": [
        {"allow": True, "type": "c", "major": UNUSED_MAJOR, "minor": 1, "access": "r"}]}
    container = system.bundle.start()
    system.bundle.runtime("update", "--pids-limit", "30", container.id)
    system("daemon-reload")
    assert container.exec(script).stdout == "c1:r standard"


@needs_systemd
def test_a_limit_of_one_process(system):
    system.bundle.linux["resources"] = {"pids": {"limit": 1}}
    container = system.bundle.start()
    assert (system.show("TasksMax"), value(container, "pids.max")) == ("1", "1")


@needs_systemd
@pytest.mark.cgroup("v2")
def test_limits_that_systemd_has_no_property_for(system):
    system.bundle.linux["resources"] = {"hugepageLimits": [{"pageSize": "2MB", "limit": 2 * MIB}],
                                        "cpu": {"cpus": "0"}, "unified": {"memory.high": "50M"}}
    container = system.bundle.start()
    assert value(container, "hugetlb.2MB.max") == str(2 * MIB)
    assert (system.show("AllowedCPUs"), system.show("MemoryHigh")) == ("0", str(50 * MIB))


@needs_systemd
@pytest.mark.cgroup("v2")
def test_idle_and_the_oom_group_survive_a_reload(system):
    system.bundle.linux["resources"] = {"cpu": {"shares": 2, "idle": 1},
                                        "unified": {"memory.oom.group": "1"}}
    container = system.bundle.start()
    system("daemon-reload")
    assert [value(container, file) for file in ("cpu.idle", "memory.oom.group")] == ["1", "1"]
    system.bundle.runtime("update", "--cpu-idle", "0", container.id)
    system("daemon-reload")
    assert [value(container, file) for file in ("cpu.idle", "cpu.weight")] == ["0", "100"]


@needs_systemd
@pytest.mark.cgroup("v2")
def test_a_limit_applies_even_if_systemd_is_too_old_for_its_property(system):
    system.bundle.linux["resources"] = {"cpu": {"idle": 1}, "unified": {"memory.zswap.max": "0"}}
    container = system.bundle.start()
    assert (value(container, "memory.zswap.max"), system.show("CPUWeight")) == ("0", "idle")
    assert ("MemoryZSwapMax" in container.errors()) == (system.show("MemoryZSwapMax") == "")


@needs_systemd
def test_exec_enters_a_scope_that_has_no_free_pid(manager):
    manager.bundle.linux["resources"] = {"pids": {"limit": 1}}
    assert manager.unit in manager.bundle.start().exec(["cat", "/proc/self/cgroup"]).stdout


@needs_systemd
def test_annotations_become_properties(system):
    system.bundle.annotations.update({
        f"org.systemd.property.{name}": text for name, text in {
            "KillSignal": "2", "TimeoutStopSec": "1.5", "Description": "'a \"b\", c'",
            "Documentation": "['man:a', 'man:b']"}.items()})
    container = system.bundle.start()
    assert [system.show(name) for name in ("KillSignal", "TimeoutStopUSec", "Description")] == [
        "2", "1.500000s", 'a "b", c']
    assert system.show("Documentation") == "man:a man:b"
    container.delete()
    system.bundle.annotations["org.systemd.property.NoSuchThing"] = "true"
    system.bundle.refused("NoSuchThing")


@needs_systemd
def test_a_scope_in_use_is_refused_and_left_alone(system):
    first = system.bundle.start()
    system.bundle.refused("is not empty")
    assert (first.status, system.show("ActiveState")) == ("running", "active")


@needs_systemd
def test_the_default_scope_is_named_after_the_container(system):
    del system.bundle.linux["cgroupsPath"]
    container = system.bundle.create()
    assert host.cgroups_of(container.pid)[pick("name=systemd", "")].parts[-2:] == (
        "system.slice", f"stockade-{container.id}.scope")


def test_bad_input_is_refused_before_systemd_is_asked(system):
    system.bundle.annotations["org.systemd.property.Description"] = "unquoted"
    system.bundle.refused("org.systemd.property.Description", "quotes")
    system.bundle.linux["cgroupsPath"] = "/not/a/slice"
    system.bundle.refused("SLICE:PREFIX:NAME")


def test_a_host_without_systemd_is_named_as_the_cause(system):
    if os.path.isdir("/run/systemd/system"):
        pytest.skip("systemd runs this host")
    system.bundle.refused("systemd does not run this host")
