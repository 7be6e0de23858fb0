"""`stockade doctor` on the host. Each feature's own row is tested with that feature."""

import os

import pytest

from harness import host
from harness.jail import answering, limited, need_landlock


@pytest.fixture(autouse=True)
def without_kvm(tmp_path, mount):
    """`doctor` would open the machine's."""
    if os.path.exists("/dev/kvm"):
        (tmp_path / "no-kvm").touch()
        mount("/dev/kvm", tmp_path / "no-kvm", None, host.MS_BIND)


def checks_of(runtime, **options):
    result = runtime("doctor", "--format", "json", check=False, **options)
    return result.status, {check["name"]: check for check in result.json()["checks"]}


def test_doctor_finds_a_healthy_host_healthy(runtime):
    status, checks = checks_of(runtime)
    assert status == 0
    for name in "kernel", "user-namespace", "mount-namespace", "seccomp", "cgroups":
        assert (checks[name]["state"], checks[name]["cure"]) == ("ok", "")
    assert runtime("doctor").stdout.startswith("CHECK")


def test_doctor_names_the_cure_for_user_namespaces(rootless_runtime):
    rootless_runtime.wrapper = limited("user")
    status, checks = checks_of(rootless_runtime)
    assert status == 1 and checks["user-namespace"]["state"] == "broken"
    assert "sysctl -w user.max_user_namespaces=" in checks["user-namespace"]["cure"]


def test_doctor_names_what_a_user_lacks(rootless_runtime, tmp_path, mount):
    assert checks_of(rootless_runtime)[1]["newuidmap"]["state"] == "ok"
    empty = tmp_path / "empty"
    empty.touch()
    mount("/etc/subuid", empty, None, host.MS_BIND)
    assert "usermod --add-subuids" in checks_of(rootless_runtime)[1]["newuidmap"]["cure"]
    mount("/usr/bin/newuidmap", empty, None, host.MS_BIND)
    status, checks = checks_of(rootless_runtime)
    assert status == 0 and "install uidmap" in checks["newuidmap"]["cure"]
    assert all(checks[name]["state"] == "missing" and checks[name]["cure"]
               for name in ("kvm", "cgroups"))


def test_doctor_notices_a_kernel_without_landlock(runtime):
    need_landlock()
    assert checks_of(runtime)[1]["landlock"]["state"] == "ok"
    runtime.wrapper = answering("landlock_create_ruleset", "error=ENOSYS")
    assert "lsm=landlock" in checks_of(runtime)[1]["landlock"]["cure"]


def test_doctor_reads_the_operator_config(runtime):
    runtime.set_operator_config({"floor": {"jail": "soft"}})
    status, checks = checks_of(runtime)
    assert status == 1 and "floor.jail" in checks["operator-config"]["detail"]
