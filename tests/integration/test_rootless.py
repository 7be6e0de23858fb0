"""The runtime as an unprivileged user."""

import json
import shutil

import pytest

from harness import UNPRIVILEGED, bind, host, process_status
from harness.bundle import new_id
from harness.runtime import SUBORDINATE_IDS


def test_the_generated_config_runs(rootless_bundle, rootless_runtime):
    rootless_runtime("spec", "--rootless", cwd=rootless_bundle.path)
    rootless_bundle.config = json.loads((rootless_bundle.path / "config.json").read_text())
    rootless_bundle.process["terminal"] = False
    assert rootless_bundle.output("id -u; head -c 2 /dev/zero | wc -c").split() == ["0", "2"]


def test_the_life_cycle(rootless_bundle, rootless_runtime):
    container = rootless_bundle.start()
    assert process_status(container.pid)["Uid"].split()[0] == str(UNPRIVILEGED)
    assert container.exec("id -u; cat /proc/self/setgroups").stdout.split() == ["0", "deny"]
    container.kill()
    container.wait()
    rootless_runtime("delete", container.id)
    assert rootless_runtime.leftovers() == []


def test_state_defaults_to_the_users_runtime_folder(rootless_bundle, rootless_runtime):
    rootless_runtime.root = rootless_runtime.folder / "stockade"
    rootless_runtime.flags += ["--root", ""]
    assert [rootless_bundle.create().id] == rootless_runtime.ids()


def ranges(first):
    return [{"containerID": 0, "hostID": UNPRIVILEGED, "size": 1},
            {"containerID": 1, "hostID": first, "size": 2000}]


@pytest.mark.skipif(not shutil.which("newuidmap"), reason="uidmap is not installed")
def test_subordinate_ranges_go_through_newuidmap(rootless_bundle):
    rootless_bundle.linux.update(uidMappings=ranges(SUBORDINATE_IDS),
                                 gidMappings=ranges(SUBORDINATE_IDS))
    rootless_bundle.process["user"] = {"uid": 1000, "gid": 1000, "additionalGids": [5]}
    container = rootless_bundle.start()
    assert process_status(container.pid)["Uid"].split()[0] == str(SUBORDINATE_IDS + 999)
    assert container.exec("id -G").stdout == "1000 5\n"
    rootless_bundle.linux["uidMappings"] = ranges(SUBORDINATE_IDS * 2)
    rootless_bundle.refused("newuidmap")


def test_without_a_user_namespace_it_is_refused(rootless_bundle):
    rootless_bundle.drop_namespace("user")
    del rootless_bundle.linux["uidMappings"], rootless_bundle.linux["gidMappings"]
    rootless_bundle.refused("namespace")


def test_a_limit_that_cannot_be_applied_is_an_error(rootless_bundle):
    rootless_bundle.linux["resources"] = {"devices": [{"allow": False, "access": "rwm"}]}
    assert rootless_bundle.output("echo ran") == "ran"
    rootless_bundle.linux["resources"]["pids"] = {"limit": 10}
    rootless_bundle.refused("cgroup")


def test_a_read_only_bind_of_a_mount_with_locked_flags(rootless_bundle, mount, tmp_path):
    source = mount(tmp_path / "source", flags=host.MS_NOSUID | host.MS_NODEV | host.MS_NOEXEC)
    rootless_bundle.mounts.append(bind(source, "/data", "ro"))
    last = host.parse_mounts(rootless_bundle.output("grep /data /proc/self/mountinfo"))[-1]
    assert {"ro", "nosuid", "nodev", "noexec"} <= set(last.options)


def test_a_rootless_container_joins_another(rootless_bundle):
    leader = rootless_bundle.start()
    for kind, name in ("user", "user"), ("network", "net"), ("pid", "pid"):
        rootless_bundle.set_namespace(kind, f"/proc/{leader.pid}/ns/{name}")
    assert rootless_bundle.output("cat /proc/1/comm") == "sleep"


def test_root_of_a_user_namespace_as_under_podman(rootless_bundle, rootless_runtime):
    rootless_bundle.drop_namespace("user")
    del rootless_bundle.linux["uidMappings"], rootless_bundle.linux["gidMappings"]
    rootless_runtime.wrapper = ["unshare", "--map-root-user", "--mount"]
    assert rootless_bundle.output("echo >/dev/null && id -u", id=new_id()) == "0"
