"""Micro-VMs on what only the lane has: KVM, cgroup v2, systemd and a security module."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import UNPRIVILEGED, eventually, host
from harness.bundle import new_id
from harness.cgroups import MIB, value
from harness.vm import CGROUP, IN_LANE, KEY, grant, helpers, layers

pytest_plugins = ["harness.vm"]
pytestmark = pytest.mark.skipif(not IN_LANE, reason="needs the KVM of the lane")

# What the engines' default profiles allow and deny, in short.
PROFILE = """profile {0} flags=(attach_disconnected,mediate_deleted) {{
    network, capability, file, umount, deny mount, deny /sys/firmware/** rwklx,
    signal (receive) peer=unconfined, signal peer={0}, ptrace (trace,read) peer={0},
}}"""


def grant_kvm(runtime, kernel):
    host.load_kvm()
    grant(runtime, kernel, accelerator="kvm", bootTimeout=300)


@pytest.fixture
def label(vm):
    """Gives the container a label of the host's security module, and returns it as procfs does."""
    if Path("/sys/fs/selinux/enforce").exists():
        vm.process["selinuxLabel"] = "system_u:system_r:initrc_t:s0:c1,c3"
        vm.linux["mountLabel"] = "system_u:object_r:tmp_t:s0:c1,c3"
        yield vm.process["selinuxLabel"]
        return
    name = vm.process["apparmorProfile"] = f"stockade-test-{new_id()}"
    options = {"input": PROFILE.format(name), "text": True, "check": True}
    subprocess.run(["apparmor_parser", "--add", "--skip-cache"], **options)
    yield f"{name} (enforce)"
    subprocess.run(["apparmor_parser", "--remove"], **options)


def test_a_guest_runs_under_kvm_with_an_apparmor_or_selinux_label(vm, guest_kernel, debian_13,
                                                                  label):
    grant_kvm(vm.runtime, guest_kernel)
    vm.linux["resources"] = {"devices": [{"allow": False, "access": "rwm"}]}
    container = vm.start("cat /sys/devices/system/clocksource/*/available_clocksource; sleep 999")
    container.await_output("kvm-clock")
    found = layers(container)
    assert found["vm"]["inForce"] and found["vmm"]["inForce"] and found["vmm"]["mounts"] == 1
    for name in "vmm", "file-server":
        assert host.read_process_file(found[name]["pid"], "attr/current").strip() == label
    container.exec("touch /file")


@pytest.mark.systemd
@pytest.mark.cgroup("v2")
@pytest.mark.parametrize("manager", ["system", "user"])
def test_a_scope_of_systemd_has_the_whole_vm(request, runtime, guest_kernel, debian_13, manager):
    bundle = request.getfixturevalue("bundle" if manager == "system" else "rootless_bundle")
    wrapper, runtime = runtime.wrapper, bundle.runtime
    grant_kvm(runtime, guest_kernel)
    if manager == "user":
        subprocess.run(["systemctl", "start", f"user@{UNPRIVILEGED}.service"], check=True)
        runtime.env["XDG_RUNTIME_DIR"] = f"/run/user/{UNPRIVILEGED}"
        # Only root can mount Debian 13's programs, so the user changes after that.
        setpriv = shutil.copy("/usr/bin/setpriv", runtime.folder)
        runtime.wrapper = [*wrapper, setpriv, f"--reuid={UNPRIVILEGED}",
                           f"--regid={UNPRIVILEGED}", "--clear-groups"]
        runtime.user = None
    name = new_id()
    runtime.flags.append("--systemd-cgroup")
    bundle.annotations[KEY] = "on"
    bundle.mounts.append(CGROUP)
    bundle.linux.update(cgroupsPath=f"machine.slice:test:{name}", resources={"unified": {
        "memory.max": str(64 * MIB), "memory.high": str(48 * MIB), "pids.max": "20"}})
    container = bundle.start()

    scope = container.cgroup("memory")
    assert scope.name == f"test-{name}.scope"
    assert [host.cgroups_of(pid)[""] for pid in helpers(container)] == [scope, scope]
    assert int(value(container, "memory.max")) > 160 * MIB
    assert (value(container, "memory.high"), value(container, "pids.max")) == ("max", "85")
    limits = container.exec("cd /sys/fs/cgroup; cat memory.max memory.high pids.max")
    assert limits.stdout.split() == [str(64 * MIB), str(48 * MIB), "20"]
    container.delete()
    eventually(lambda: not scope.exists(), "the scope's end")
