"""AppArmor profiles and SELinux labels, on hosts that have those modules, such as the lane."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import host, tmpfs
from harness.bundle import new_id

APPARMOR_SWITCH = Path("/sys/module/apparmor/parameters/enabled")
HAS_APPARMOR = APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().startswith("Y")
SELINUX_SWITCH = Path("/sys/fs/selinux/enforce")

needs_apparmor = pytest.mark.skipif(not HAS_APPARMOR, reason="needs AppArmor")
needs_selinux = pytest.mark.skipif(
    not SELINUX_SWITCH.exists() or SELINUX_SWITCH.read_text() != "0",
    reason="needs SELinux, permissive")

OWN_LABEL = ["cat", "/proc/self/attr/current"]
# Types that every policy has. The comma must not end a mount option.
PROCESS_LABEL = "system_u:system_r:initrc_t:s0:c1,c3"
FILE_LABEL = "system_u:object_r:tmp_t:s0:c1,c3"


def label(result):
    return result.stdout.strip("\0\n")


@pytest.fixture
def profile(root):
    """The name of a loaded profile that denies reading /etc/group."""
    name = f"stockade-test-{new_id()}"
    text = f"profile {name} flags=(attach_disconnected) {{ file, signal, deny /etc/group r, }}"
    subprocess.run(["apparmor_parser", "--add", "--skip-cache"], input=text, text=True, check=True)
    yield name
    subprocess.run(["apparmor_parser", "--remove"], input=text, text=True, check=True)


@needs_apparmor
@pytest.mark.parametrize("no_new_privileges", [True, False])
def test_an_apparmor_profile_confines(launch, profile, no_new_privileges):
    result = launch("cat /proc/self/attr/current /etc/passwd /etc/group", check=False,
                    apparmorProfile=profile, noNewPrivileges=no_new_privileges)
    assert result.stdout.startswith(f"{profile} (enforce)\nroot:x:0:0:")
    assert "/etc/group': Permission denied" in result.stderr


@needs_apparmor
def test_exec_takes_the_containers_apparmor_profile_unless_told_otherwise(bundle, profile):
    bundle.use_user_namespace()
    bundle.process["apparmorProfile"] = profile
    container = bundle.start()
    assert label(container.exec(OWN_LABEL)) == f"{profile} (enforce)"
    assert label(container.exec(OWN_LABEL, "--apparmor", "unconfined")) == "unconfined"


@needs_apparmor
def test_an_apparmor_profile_must_be_loaded(launch):
    launch("true", check=False, apparmorProfile="absent").assert_refused("'absent' is not loaded")


@pytest.mark.skipif(HAS_APPARMOR, reason="needs a host without AppArmor")
def test_a_profile_is_refused_without_apparmor(launch):
    launch("true", check=False, apparmorProfile="any").assert_refused("AppArmor")


@needs_selinux
def test_the_selinux_process_label(launch):
    assert label(launch(OWN_LABEL, selinuxLabel=PROCESS_LABEL)) == PROCESS_LABEL


@needs_selinux
def test_exec_takes_the_containers_selinux_label_unless_told_otherwise(bundle):
    bundle.process["selinuxLabel"] = PROCESS_LABEL
    container = bundle.start()
    other = PROCESS_LABEL.replace("c3", "c5")
    assert label(container.exec(OWN_LABEL)) == PROCESS_LABEL
    assert label(container.exec(OWN_LABEL, "--process-label", other)) == other


@needs_selinux
def test_an_selinux_label_must_be_in_the_policy(launch):
    launch("true", check=False, selinuxLabel="no_u:no_r:no_t:s0").assert_refused("selinux")


@needs_selinux
def test_the_selinux_mount_label(bundle):
    bundle.linux["mountLabel"] = FILE_LABEL
    bundle.linux["maskedPaths"] = ["/root"]
    bundle.mounts += [tmpfs("/tmp", "size=1m"), tmpfs("/etc", "tmpcopyup"),
                      {"destination": "/dev/mqueue", "type": "mqueue", "source": "mqueue"}]
    container = bundle.start()
    for path in "/dev", "/dev/pts", "/dev/mqueue", "/tmp", "/etc/passwd", "/root":
        found = os.getxattr(f"/proc/{container.pid}/root{path}", "security.selinux")
        assert found.decode().strip("\0") == FILE_LABEL, path
    (tmp,) = (each for each in host.mounts(container.pid) if each.target == "/tmp")
    assert "size=1024k" in tmp.data


@pytest.mark.skipif(SELINUX_SWITCH.exists(), reason="needs a host without SELinux")
def test_a_label_is_refused_without_selinux(bundle):
    bundle.linux["mountLabel"] = FILE_LABEL
    bundle.refused("linux.mountLabel")
