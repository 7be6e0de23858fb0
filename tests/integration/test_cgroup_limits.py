"""linux.resources at create and through `update`, on the host's cgroup version."""

import json
import os

import pytest
from harness import host
from harness.bundle import new_id
from harness.cgroups import (MEMORY_HOG, MIB, UNUSED_MAJOR, add_test_devices, any_disk, cpu_limit,
                             memory_limit, pick, require, value, values)


def test_limits_reach_their_files(bundle):
    require("cpu", "cpuset", "io")
    major, minor = any_disk()
    cpu = str(min(os.sched_getaffinity(0)))
    bundle.linux["resources"] = {
        "memory": {"limit": 64 * MIB, "swap": 96 * MIB},
        "cpu": {"shares": 512, "quota": 50000, "period": 200000, "burst": 1000, "cpus": cpu,
                "mems": "0"},
        "pids": {"limit": 33},
        "blockIO": {"throttleReadBpsDevice": [{"major": major, "minor": minor, "rate": 99 * MIB}],
                    "throttleWriteIOPSDevice": [{"major": major, "minor": minor, "rate": 900}]}}
    expected = {"pids.max": "33", "cpuset.cpus": cpu, "cpuset.mems": "0", **pick(
        {"memory.limit_in_bytes": str(64 * MIB),
         "memory.memsw.limit_in_bytes": str(96 * MIB), "cpu.shares": "512",
         "cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "200000", "cpu.cfs_burst_us": "1000",
         "blkio.throttle.read_bps_device": f"{major}:{minor} {99 * MIB}",
         "blkio.throttle.write_iops_device": f"{major}:{minor} 900"},
        {"memory.max": str(64 * MIB), "cpu.weight": "59",
         "memory.swap.max": str(32 * MIB), "cpu.max": "50000 200000", "cpu.max.burst": "1000",
         "io.max": f"{major}:{minor} rbps={99 * MIB} wbps=max riops=max wiops=900"})}
    assert values(bundle.create(), expected) == expected


@pytest.mark.cgroup("v1", "hybrid")
def test_limits_that_only_v1_has(bundle):
    bundle.linux["resources"] = {"memory": {"swappiness": 0, "disableOOMKiller": True,
                                            "kernelTCP": 8 * MIB}}
    container = bundle.create()
    assert value(container, "memory.swappiness") == "0"
    assert value(container, "memory.kmem.tcp.limit_in_bytes") == str(8 * MIB)
    assert "oom_kill_disable 1" in value(container, "memory.oom_control")


@pytest.mark.cgroup("v1", "hybrid")
@pytest.mark.parametrize("resources, file, line", [
    ({"hugepageLimits": [{"pageSize": "2MB", "limit": 4 * MIB}]},
     "hugetlb.2MB.limit_in_bytes", str(4 * MIB)),
    ({"network": {"classID": 1048577}}, "net_cls.classid", "1048577"),
    ({"network": {"priorities": [{"name": "lo", "priority": 5}]}}, "net_prio.ifpriomap", "lo 5"),
])
def test_a_rarer_v1_controller_is_used_or_missed(bundle, resources, file, line):
    controller = file.split(".")[0]
    bundle.linux["resources"] = resources
    if controller in host.cgroups_of("self"):
        assert line in value(bundle.create(), file).splitlines()
    else:
        bundle.refused(f"no {controller} cgroup")


@pytest.mark.cgroup("v2")
def test_unified_is_written_last(bundle):
    require("io", "hugetlb")
    bundle.linux["resources"] = {
        "pids": {"limit": 10}, "blockIO": {"weight": 1000},
        "hugepageLimits": [{"pageSize": "2MB", "limit": 4 * MIB}],
        "unified": {"pids.max": "20", "memory.high": "50M", "cgroup.max.depth": "3"}}
    expected = {"pids.max": "20", "memory.high": str(50 * MIB), "cgroup.max.depth": "3",
                "hugetlb.2MB.max": str(4 * MIB), "hugetlb.2MB.rsvd.max": str(4 * MIB)}
    container = bundle.create()
    assert values(container, expected) == expected
    has_bfq = (container.cgroup("io") / "io.bfq.weight").exists()
    assert value(container, "io.bfq.weight" if has_bfq else "io.weight") == (
        "default 1000" if has_bfq else "default 10000")


def test_the_memory_limit_kills(bundle):
    assert bundle.run(MEMORY_HOG).status == 0
    bundle.linux["resources"] = {"memory": {"limit": 32 * MIB, "swap": 32 * MIB}}
    assert bundle.run(MEMORY_HOG, check=False).status == 137


def test_a_limit_of_one_process_runs_it_and_stops_a_fork(bundle):
    bundle.linux["resources"] = {"pids": {"limit": 1}}
    result = bundle.run("echo alone; (echo forked); true", check=False)
    assert result.stdout == "alone\n"
    assert "can't fork" in result.stderr


@pytest.mark.parametrize("version, limit", [("1.0.2-dev", "max"), ("1.2.1", "max"), ("1.3.0", "0")])
def test_a_pids_limit_of_zero_is_a_limit_from_spec_1_3(bundle, version, limit):
    bundle.config["ociVersion"] = version
    bundle.linux["resources"] = {"pids": {"limit": 0}}
    assert value(bundle.create(), "pids.max") == limit


def test_what_cannot_be_applied_is_refused_by_name(bundle):
    cases = [({"cpu": {"quota": 50000, "period": 1}}, "linux.resources.cpu"),
             ({"cpu": {"cpus": "4000"}}, "linux.resources.cpu.cpus"),
             ({"memory": {"limit": 64 * MIB, "swap": MIB}}, "memory.swap"),
             ({"hugepageLimits": [{"pageSize": "3MB", "limit": 0}]}, "hugepageLimits"),
             ({"rdma": {"absent0": {"hcaHandles": 1}}}, "linux.resources.rdma"),
             *pick([({"unified": {"pids.max": "5"}}, "needs a cgroup v2 host")],
                   [({"unified": {"absent.max": "5"}}, "the absent controller is not available"),
                    ({"unified": {"cgroup.procs": "0"}}, "cgroup.procs"),
                    ({"network": {"classID": 1}}, "no equivalent on cgroup v2")])]
    for resources, phrase in cases:
        bundle.linux["resources"] = resources
        bundle.refused(phrase)


def test_a_kernel_memory_limit_is_dropped_with_a_warning(bundle):
    bundle.linux["resources"] = {"memory": {"kernel": 64 * MIB}}
    assert "memory.kernel is ignored" in bundle.run("true").stderr


@pytest.mark.skipif(os.path.exists("/sys/fs/resctrl/tasks"), reason="this host has resctrl")
def test_intel_rdt_needs_resctrl(bundle):
    bundle.linux["intelRdt"] = {"l3CacheSchema": "L3:0=f"}
    bundle.refused("linux.intelRdt", "resctrl")


def rule(allow, kind, minor, access):
    return {"allow": allow, "type": kind, "major": UNUSED_MAJOR, "access": access,
            **({} if minor is None else {"minor": minor})}


ALLOW_ALL = {"allow": True, "access": "rwm"}
DENY_ALL = {"allow": False, "access": "rwm"}


@pytest.mark.parametrize("rules, usable", [
    ([], ""),
    ([ALLOW_ALL, DENY_ALL], ""),
    ([ALLOW_ALL], "c1:r c1:w c1:rw c2:r c2:w c2:rw b1:r b1:w b1:rw"),
    ([DENY_ALL, rule(True, "c", 1, "r"), rule(True, "b", 1, "w")], "c1:r b1:w"),
    ([rule(True, "c", None, "r"), rule(True, "c", None, "w")], "c1:r c1:w c1:rw c2:r c2:w c2:rw"),
    ([rule(True, "c", 1, "rw"), rule(False, "c", None, "w")], "c1:r"),
    ([rule(True, "a", 1, "r")], "c1:r b1:r"),
    ([ALLOW_ALL, rule(False, "c", 2, "w"), rule(False, "b", None, "rw")], "c1:r c1:w c1:rw c2:r"),
])
def test_device_rules(bundle, rules, usable):
    bundle.linux["resources"] = {"devices": rules}
    assert bundle.output(add_test_devices(bundle)).split() == [*usable.split(), "standard"]


def test_a_thousand_device_rules(bundle):
    bundle.linux["resources"] = {"devices": [rule(True, "c", n, "r") for n in range(1001, 1, -1)]}
    assert bundle.output(add_test_devices(bundle)) == "c2:r standard"


def test_a_denial_that_the_kernel_would_ignore_is_refused(bundle):
    bundle.linux["resources"] = {"devices": [rule(True, "c", None, "rw"), rule(False, "c", 1, "w")]}
    bundle.refused("linux.resources.devices[1]")


@pytest.mark.cgroup("v1", "hybrid")
def test_no_device_is_opened_while_the_rules_are_half_written(bundle, runtime, tmp_path):
    bundle.linux["cgroupsPath"] = path = f"/{new_id()}"
    bundle.process["terminal"] = True
    # Holds the runtime, but not its child, between denying every device and allowing any.
    runtime.wrapper = ["strace", "-o", tmp_path / "calls",
                       "-P", f"/sys/fs/cgroup/devices{path}/devices.deny",
                       "--inject=write:delay_exit=1s"]
    assert bundle.output("tty") == "/dev/pts/0"
    assert "DELAYED" in (tmp_path / "calls").read_text()


def update(container, *flags, **options):
    return container.runtime("update", *flags, container.id, **options)


def test_update_takes_each_flag(bundle):
    require("cpu", "cpuset")
    container = bundle.start()
    cpu = str(max(os.sched_getaffinity(0)))
    update(container, "--memory", "64m", "--memory-swap=0.125G",
           "--cpu-share", "1024", "--cpu-quota", "30000", "--cpu-period", "60000",
           "--cpu-burst", "500", "--cpuset-cpus", cpu, "--cpuset-mems", "0", "--pids-limit", "7")
    expected = {"pids.max": "7", "cpuset.cpus": cpu, **pick(
        {"memory.memsw.limit_in_bytes": str(128 * MIB),
         "cpu.shares": "1024", "cpu.cfs_burst_us": "500"},
        {"memory.swap.max": str(64 * MIB), "cpu.weight": "100",
         "cpu.max.burst": "500"})}
    assert values(container, expected) == expected
    assert (memory_limit(container), cpu_limit(container)) == (str(64 * MIB), "30000 60000")

    update(container, "--cpu-idle", "1")
    assert value(container, "cpu.idle") == "1"
    update(container, "--cpu-idle", "0", "--cpu-share", "2")
    assert value(container, pick("cpu.shares", "cpu.weight")) == pick("2", "1")

    update(container, "--memory", "-1", "--cpu-quota", "-1", "--pids-limit", "-1")
    assert memory_limit(container) == "max" or int(memory_limit(container)) > 1 << 60
    assert (cpu_limit(container), value(container, "pids.max")) == ("max 60000", "max")


def test_the_memory_reservation(bundle):
    file = pick("memory.soft_limit_in_bytes", "memory.low")
    bundle.linux["resources"] = {"memory": {"reservation": 32 * MIB}}
    container = bundle.start()
    at_create = value(container, file)
    (container.cgroup("memory") / file).write_text(str(2 * MIB))
    if value(container, file) != str(2 * MIB):
        pytest.skip("this kernel accepts a soft limit and does not keep it")
    update(container, "--memory-reservation", "1048576")
    assert (at_create, value(container, file)) == (str(32 * MIB), str(MIB))


def test_update_keeps_the_other_half_of_a_pair(bundle):
    bundle.linux["resources"] = {"cpu": {"quota": 20000, "period": 50000},
                                 "memory": {"limit": 64 * MIB}}
    container = bundle.start()
    update(container, "--cpu-period", "80000")
    assert cpu_limit(container) == "20000 80000"
    update(container, "--cpu-quota", "40000")
    assert cpu_limit(container) == "40000 80000"
    update(container, "--memory-swap", "80m")
    assert value(container, pick("memory.memsw.limit_in_bytes", "memory.swap.max")) == str(
        pick(80, 16) * MIB)


def test_update_moves_memory_and_swap_together_both_ways(bundle):
    bundle.linux["resources"] = {"memory": {"limit": 64 * MIB, "swap": 64 * MIB}}
    container = bundle.start()
    for size in 128 * MIB, 32 * MIB:
        update(container, "-r", "-", input=json.dumps({"memory": {"limit": size, "swap": size}}))
        assert memory_limit(container) == str(size)


def test_update_ignores_zeros_and_device_rules(bundle, tmp_path):
    script = add_test_devices(bundle)
    bundle.linux["resources"] = {"memory": {"limit": 64 * MIB}, "pids": {"limit": 50},
                                 "cpu": {"quota": 90000}, "devices": [rule(True, "c", 1, "r")]}
    container = bundle.start()
    (tmp_path / "r.json").write_text(json.dumps({
        "memory": {"limit": 0, "reservation": 0, "kernel": 0}, "blockIO": {"weight": 0},
        "cpu": {"shares": 0, "quota": 0, "period": 0}, "pids": {"limit": 0},
        "devices": [DENY_ALL]}))
    assert update(container, f"--resources={tmp_path}/r.json").stderr == ""
    assert (memory_limit(container), value(container, "pids.max"), cpu_limit(container)) == (
        str(64 * MIB), "50", "90000 100000")
    assert container.exec(script).stdout == "c1:r standard"


def test_a_refused_update_changes_nothing(bundle):
    bundle.linux["resources"] = {"memory": {"limit": 64 * MIB}, "pids": {"limit": 50}}
    container = bundle.start()
    for flags, phrase in [(["--cpu-period", "1"], "linux.resources.cpu"),
                          (["--cpuset-cpus", "4000"], "cpu.cpus"),
                          (["--memory-swap", "lots"], "--memory-swap"),
                          (["--l3-cache-schema", "L3:0=f"], "intelRdt")]:
        bundle.runtime.refuses("update", "--memory", "128m", "--pids-limit", "9", *flags,
                               container.id, saying=phrase)
        assert (memory_limit(container), value(container, "pids.max")) == (str(64 * MIB), "50")
    bundle.runtime.refuses("update", "-r", "-", container.id, input='{"pids": {"limit": "9"}}',
                           saying="pids.limit")


def test_check_before_update_refuses_less_than_is_in_use(bundle):
    bundle.linux["resources"] = {"memory": {"limit": 64 * MIB, "swap": 64 * MIB}}
    container = bundle.start("dd if=/dev/zero of=/dev/held bs=1M count=20; echo held; sleep 3600")
    container.await_output("held")

    def request(size):
        return json.dumps({"memory": {"limit": size, "swap": size, "checkBeforeUpdate": True}})

    bundle.runtime.refuses("update", "-r", "-", container.id, input=request(8 * MIB),
                           saying="less than the container is using")
    update(container, "-r", "-", input=request(48 * MIB))
    assert (container.status, memory_limit(container)) == ("running", str(48 * MIB))


def test_update_refuses_a_stopped_container(bundle):
    container = bundle.start("true")
    container.wait()
    bundle.runtime.refuses("update", "--pids-limit", "5", container.id, saying="not running")
