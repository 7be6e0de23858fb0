"""Namespaces and what lives in them: id maps, names, clocks, sysctls and network devices."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import bind, eventually, host, process_status

FILES = {"pid": "pid", "network": "net", "ipc": "ipc", "uts": "uts", "mount": "mnt",
         "cgroup": "cgroup", "time": "time", "user": "user"}


def namespace(pid, kind):
    return os.readlink(f"/proc/{pid}/ns/{FILES[kind]}")


def unshare_all(bundle):
    bundle.use_user_namespace()
    for kind in FILES:
        bundle.set_namespace(kind)


def test_each_listed_namespace_is_new_and_exec_enters_it(bundle):
    unshare_all(bundle)
    container = bundle.start()
    inside = [namespace(container.pid, kind) for kind in FILES]
    assert not set(inside) & {namespace("self", kind) for kind in FILES}
    script = "; ".join(f"readlink /proc/self/ns/{name}" for name in FILES.values())
    assert container.exec(script).stdout.split() == inside


def test_the_others_are_inherited(bundle):
    bundle.linux["namespaces"] = [{"type": "mount"}]
    pid = bundle.start().pid
    assert [kind for kind in FILES if namespace(pid, kind) != namespace("self", kind)] == ["mount"]


@pytest.mark.parametrize("with_user", [False, True])
def test_a_pod_member_joins_by_path(make_bundle, with_user):
    first, second = make_bundle(), make_bundle()
    kinds = ["pid", "network", "ipc", "uts", "cgroup", "time"]
    for kind in kinds:
        first.set_namespace(kind)
    if with_user:
        first.use_user_namespace()
        second.use_user_namespace()
        kinds.append("user")
    leader = first.start().pid
    for kind in kinds:
        second.set_namespace(kind, f"/proc/{leader}/ns/{FILES[kind]}")
    member = second.start()
    assert [namespace(member.pid, kind) for kind in kinds] == [
        namespace(leader, kind) for kind in kinds]
    assert member.exec("id -u").stdout == "0\n"
    member.delete()
    assert host.is_alive(leader)


def test_a_new_user_namespace_can_join_a_network_of_the_host(make_bundle):
    leader = make_bundle().start().pid
    bundle = make_bundle()
    bundle.use_user_namespace()
    bundle.mounts.pop()
    bundle.set_namespace("network", f"/proc/{leader}/ns/net")
    container = bundle.start()
    assert container.exec("readlink /proc/self/ns/net").stdout.strip() == namespace(
        leader, "network")


@pytest.mark.parametrize("path", ["/proc/self/ns/uts", "/no/such/file", "/dev/null", "fifo"])
def test_a_path_that_is_not_a_namespace_of_that_type_is_refused(bundle, tmp_path, path):
    os.mkfifo(tmp_path / "fifo")
    bundle.set_namespace("network", tmp_path / path)
    bundle.refused(path)


def test_the_program_is_pid_1_and_loopback_is_up(bundle):
    assert bundle.output("echo $$; cat /sys/class/net/lo/flags").split() == ["1", "0x9"]


def test_the_cgroup_namespace_is_rooted_at_the_containers_cgroup(bundle):
    bundle.set_namespace("cgroup")
    assert {line.split(":")[2] for line in bundle.output("cat /proc/self/cgroup").split()} == {"/"}


def test_host_and_domain_name(bundle):
    bundle.config.update(hostname="box", domainname="example.test")
    assert bundle.output("cd /proc/sys/kernel; cat hostname domainname").split() == [
        "box", "example.test"]


def test_id_maps_with_several_ranges(bundle):
    bundle.use_user_namespace()
    ranges = [{"containerID": 0, "hostID": 100000, "size": 1000},
              {"containerID": 1000, "hostID": 300000, "size": 10}]
    bundle.linux.update(uidMappings=ranges, gidMappings=ranges)
    bundle.process["user"] = {"uid": 1001, "gid": 1002, "additionalGids": [5]}
    container = bundle.start()
    status = process_status(container.pid)
    assert (status["Uid"].split()[0], status["Gid"].split()[0], status["Groups"]) == (
        "300001", "300002", "100005")
    assert container.exec("id -u; head -c 1 /dev/zero | wc -c").stdout.split() == ["1001", "1"]


def test_an_unmapped_user_is_refused(bundle):
    bundle.use_user_namespace(count=10)
    bundle.process["user"]["uid"] = 10
    bundle.refused("uid")


def test_a_user_namespace_can_bind_what_only_the_host_may_reach(bundle, tmp_path):
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "private/file").write_text("reached")
    bundle.use_user_namespace()
    bundle.mounts.append(bind(tmp_path / "private/file", "/file", "ro"))
    assert bundle.output("cat /file") == "reached"


def test_time_offsets(bundle, launch):
    bundle.set_namespace("time")
    bundle.linux["timeOffsets"] = {"monotonic": {"secs": 5, "nanosecs": 6},
                                   "boottime": {"secs": 10**9}}
    *offsets, uptime, _ = launch("cat /proc/self/timens_offsets /proc/uptime").stdout.split()
    assert offsets == ["monotonic", "5", "6", "boottime", str(10**9), "0"]
    assert float(uptime) > 10**9


@pytest.mark.parametrize("user_namespace", [False, True])
def test_sysctls_are_set_before_proc_becomes_read_only(bundle, user_namespace):
    if user_namespace:
        bundle.use_user_namespace()
    bundle.linux["readonlyPaths"] = ["/proc/sys"]
    bundle.linux["sysctl"] = {"net.ipv4.ip_default_ttl": "99", "net/ipv4/ping_group_range": "0 5",
                              "kernel.msgmax": "4321"}
    assert bundle.output("cd /proc/sys; cat net/ipv4/ip_default_ttl net/ipv4/ping_group_range "
                         "kernel/msgmax").split() == ["99", "0", "5", "4321"]


@pytest.mark.parametrize("key, shared", [("vm.swappiness", None), ("kernel.msgmax", "ipc"),
                                         ("net.ipv4.ip_default_ttl", "network")])
@pytest.mark.parametrize("by_path", [False, True])
def test_a_sysctl_of_the_host_is_refused(bundle, key, shared, by_path):
    bundle.drop_namespace(shared)
    if by_path and shared == "network":
        bundle.set_namespace(shared, f"/proc/{os.getpid()}/ns/net")
    # With the present value, a runtime that wrongly obeys changes nothing.
    bundle.linux["sysctl"] = {key: Path("/proc/sys", key.replace(".", "/")).read_text().strip()}
    bundle.refused(key.split(".")[-1])


@pytest.mark.parametrize("key, value", [("net.ipv4.nothing", "1"), ("kernel.msgmax", "plenty")])
def test_a_sysctl_that_the_kernel_refuses_is_an_error(bundle, key, value):
    bundle.linux["sysctl"] = {key: value}
    bundle.refused(key.split(".")[-1])


def ip(*words, check=True):
    return subprocess.run(["ip", *words], check=check, capture_output=True, text=True)


@pytest.fixture
def device(request, root):
    if request.config.option.shared_host:
        pytest.skip("needs a network namespace of its own")
    if ip("link", "add", "moved0", "type", "veth", "peer", "peer0", check=False).returncode:
        pytest.skip("the kernel has no veth")
    yield "moved0"
    ip("link", "delete", "peer0", check=False)
    eventually(lambda: not os.path.exists("/sys/class/net/peer0"))


@pytest.mark.parametrize("given, name", [({}, "moved0"), ({"name": "eth7"}, "eth7"),
                                         ({"name": "net%d"}, "net0")])
def test_a_net_device_moves_with_its_permanent_global_addresses(bundle, device, given, name):
    ip("address", "add", "192.0.2.1/24", "dev", device)
    ip("address", "add", "2001:db8::1/64", "dev", device, "nodad")
    ip("address", "add", "198.51.100.1/24", "dev", device, "valid_lft", "99", "preferred_lft", "99")
    ip("address", "add", "203.0.113.1/24", "dev", device, "scope", "host")
    bundle.linux["netDevices"] = {device: given}
    inside = ["nsenter", f"--net=/proc/{bundle.create().pid}/ns/net"]
    [link] = json.loads(subprocess.check_output([*inside, "ip", "-j", "address", "show", name]))
    assert "UP" in link["flags"]
    assert [each["local"] for each in link["addr_info"]] == ["192.0.2.1", "2001:db8::1"]
    assert ip("link", "show", device, check=False).returncode != 0


def test_a_net_device_that_cannot_move_is_an_error(bundle, device):
    bundle.linux["netDevices"] = {"absent0": {}}
    bundle.refused("absent0")
    bundle.linux["netDevices"] = {device: {"name": "lo"}}
    bundle.refused(device)
