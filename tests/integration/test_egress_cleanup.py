"""`delete --force` leaves nothing of a policy, whatever fails; and namespaces do not wait for each
other."""

import contextlib
import fcntl
import os
import signal

import pytest

from harness import eventually, host
from harness.bundle import ID_PREFIX, new_id
from harness.egress import Pod, events, monitor_of, proxies

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")


def assert_all_gone(pod, runtime):
    assert proxies() == pod.tables() == runtime.ids() == host.cgroups_named(ID_PREFIX) == []
    assert os.listdir(runtime.root / ".egress") == []


def netns_record(pod, runtime):
    return runtime.root / f".egress/{pod.netns.stat().st_ino}.json"


def fill(folder):
    """Uses up the blocks and the inodes of its filesystem."""
    with contextlib.suppress(OSError), open(folder / ".blocks", "wb", 0) as file:
        while True:
            file.write(bytes(4096))
    with contextlib.suppress(OSError):
        for number in range(1000):
            (folder / f".inode{number}").touch()


def test_a_read_only_log_folder(pod, runtime, mount):
    logs = mount(runtime.folder / "logs")
    container = pod.start("none")
    mount(logs, logs, None, host.MS_BIND)
    host.mount(None, logs, None, host.MS_REMOUNT | host.MS_BIND | host.MS_RDONLY)
    assert "an empty log is left" in runtime("delete", "--force", container.id).stderr
    assert_all_gone(pod, runtime)


def test_a_full_state_folder(pod, runtime, mount):
    mount(runtime.root, data="size=1m,nr_inodes=200")
    first, second = pod.start("api.example.com"), pod.start()
    fill(runtime.root)
    assert "still lists the container" in runtime("delete", "--force", first.id).stderr
    assert " 200 " in pod.get("api.example.com")
    fill(runtime.root)
    second.delete()
    assert_all_gone(pod, runtime)
    host.unmount(runtime.root)


@pytest.mark.parametrize("damage", [b"", b'{"version":1,"own', b"\0" * 300, None],
                         ids=["empty", "cut", "zeros", "folder"])
@pytest.mark.parametrize("record", ["container", "namespace"])
def test_a_record_that_cannot_be_read(pod, runtime, record, damage):
    containers = pod.start("api.example.com"), pod.start()
    for container in containers:
        assert " 200 " in pod.get("api.example.com") and len(proxies()) == 1
        file = (netns_record(pod, runtime) if record == "namespace"
                else runtime.root / container.id / "egress.json")
        if damage is not None:
            file.write_bytes(damage)
        elif file.is_file():
            file.unlink()
            file.mkdir()
        assert "is damaged" in runtime("delete", "--force", container.id).stderr
    assert_all_gone(pod, runtime)


def test_an_id_as_long_as_a_file_name(pod, runtime):
    ids = [new_id().ljust(254, "x") + last for last in "ab"]
    for id in ids:
        pod.bundle("none").run(f"nslookup {id[-1]}.test; true", id=id)
    assert_all_gone(pod, runtime)
    assert [{event["name"] for event in events(runtime, id)} for id in ids] == [{"a.test"},
                                                                                {"b.test"}]


def test_a_slow_proxy_delays_no_other_namespace(pod, internet, make_bundle, runtime, background):
    slow = pod.start("none")
    monitor = monitor_of(*proxies())
    os.kill(monitor, signal.SIGSTOP)
    deleting = background(runtime.popen("delete", "--force", slow.id))
    # SIGTERM stays pending in a stopped process, so `delete` now holds its lock and waits.
    eventually(lambda: int(host.process_status(monitor)["ShdPnd"], 16) >> signal.SIGTERM - 1 & 1)
    os.kill(deleting.pid, signal.SIGSTOP)
    Pod(internet, make_bundle).bundle("none").run("true")
    for pid in monitor, deleting.pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    assert deleting.wait() == 0
    assert_all_gone(pod, runtime)


def test_the_first_releases_lock_on_the_folder_is_respected(pod, runtime, background):
    container = pod.start("none")
    folder = os.open(runtime.root / ".egress", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    deleting = background(runtime.popen("delete", "--force", container.id))
    eventually(lambda: host.waits_for_lock(deleting.pid))
    assert len(proxies()) == 1
    os.close(folder)
    assert deleting.wait() == 0
    assert_all_gone(pod, runtime)


@pytest.mark.parametrize("path", [None, "/{}", "/cri-containerd-{}"])
def test_cadvisor_cannot_take_the_proxys_cgroup_for_the_container(pod, path):
    id = (ID_PREFIX + os.urandom(32).hex())[:64]
    bundle = pod.bundle("none")
    if path:
        bundle.linux["cgroupsPath"] = path.format(id)
    bundle.start(id=id)
    groups = host.read_process_file(*proxies(), "cgroup")
    assert id[:12] in groups and id not in groups and "-egress\n" in groups
