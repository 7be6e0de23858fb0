"""Makes each system call of each command fail in turn, and kills the runtime at each.

Every run must end with a container that is confined exactly like one made without a fault, or with
an error; and then `delete --force` must leave nothing. Without --full a seeded sample runs."""

import os
import random
import shutil
import signal
import subprocess
import time
import zlib
from collections import Counter
from pathlib import Path

import pytest

from harness import bind, confinement, eventually, host, tmpfs
from harness.bundle import Container, new_id
from harness.faults import NO_FAULT, Fault, Injector

# What only the inside can see. Landlock, where it applies, forbids reading /private.
PROGRAM = ("cat /proc/sys/kernel/hostname /proc/sys/kernel/msgmax /sys/class/net/lo/flags "
           "/private /copied/file 2>&1; cat /etc/group 2>&-; exec sleep 3600")


def plain(bundle, request):
    """What an engine sends."""
    for name in "copied/file", "private":
        (bundle.rootfs / name).parent.mkdir(exist_ok=True)
        (bundle.rootfs / name).write_text(f"{name}\n")
    (bundle.path / "volume").mkdir()
    bundle.config["hostname"] = "swept"
    bundle.config["root"]["readonly"] = True
    bundle.grant("KILL", "NET_RAW")
    bundle.process.update(
        args=["sh", "-c", PROGRAM], cwd="/tmp", noNewPrivileges=False, oomScoreAdj=500,
        user={"uid": 1000, "gid": 1000, "additionalGids": [7], "umask": 0o27},
        rlimits=[{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}])
    bundle.mounts += [bind("volume", "/volume", "ro", "nosuid"),
                      tmpfs("/copied", "tmpcopyup", "ro")]
    bundle.linux.update(
        sysctl={"kernel.msgmax": "4321"}, readonlyPaths=["/proc/sys"],
        maskedPaths=["/etc/group", "/sys/firmware"],
        seccomp={"defaultAction": "SCMP_ACT_ALLOW",
                 "syscalls": [{"names": ["swapon"], "action": "SCMP_ACT_ERRNO"}]},
        resources={"memory": {"limit": 64 << 20}, "pids": {"limit": 50},
                   "cpu": {"quota": 500_000, "period": 100_000},
                   "devices": [{"allow": False, "access": "rwm"}]})


def user_namespace(bundle, request):
    """Also hooks, and no PID namespace, whose end would do half of the cleaning up."""
    plain(bundle, request)
    bundle.use_user_namespace()
    bundle.set_namespace("cgroup")
    bundle.drop_namespace("pid")
    bundle.mounts[0] = bind("/proc", "/proc")
    bundle.process["noNewPrivileges"] = True
    for stage in "createRuntime", "createContainer", "startContainer", "poststart", "poststop":
        bundle.add_hook(stage, ["true"])


def annotated(bundle, request):
    """Every annotation, in a network namespace that outlives the container and so its rules."""
    if not shutil.which("nft"):
        pytest.skip("nftables is not installed")
    plain(bundle, request)
    holder = request.getfixturevalue("background")(
        ["unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec sleep infinity"],
        stdout=subprocess.PIPE)
    holder.stdout.readline()
    bundle.set_namespace("network", f"/proc/{holder.pid}/ns/net")
    bundle.runtime.set_operator_config({
        "logDir": str(bundle.runtime.folder / "logs"), "egress": {"resolvers": ["127.0.0.1"]},
        "snapshots": {"enabled": True, "store": str(bundle.runtime.folder / "store")}})
    bundle.annotations.update({
        "io.stockade.jail": "hardened", "io.stockade.egress": "allowed.test",
        "io.stockade.landlock": "abi=2 rx:/bin ro:/proc ro:/sys ro:/etc ro:/copied",
        "io.stockade.snapshot": "on ephemeral"})


def systemd(bundle, request):
    plain(bundle, request)
    bundle.runtime.flags.append("--systemd-cgroup")


class Sweep:
    """Each command's method runs it once with a fault, and asserts the promise."""

    def __init__(self, bundle):
        self.bundle = bundle
        self.runtime = bundle.runtime
        self.injector = Injector(self.runtime)
        self.expected = {}
        self.lasting = None
        self.outcome = None
        self.warned = False
        self.network = next((each["path"] for each in bundle.linux["namespaces"]
                             if "path" in each), None)
        bundle.write()

    def inject(self, fault, *words, **options):
        result = self.injector.run(fault, *words, **options)
        self.warned = result.stderr != ""
        if fault is NO_FAULT:
            result.assert_ok()
        if result.status == -signal.SIGKILL and fault.kind == "kill-program":
            self.outcome = "killed"
        elif result.status == 0:
            self.outcome = "succeeded"
        else:
            self.outcome = "refused"
            assert result.status > 0, f"crashed: {result.status} {result.stderr}"
            assert result.stderr.strip(), "failed without a word"
        return result.status == 0

    def rules(self):
        return self.network and subprocess.check_output(
            ["nsenter", f"--net={self.network}", "nft", "list", "chains"], text=True)

    def expect(self, what, found):
        wrong = confinement.differences(found, self.expected.setdefault(what, found))
        assert not wrong, f"confined differently: {wrong}"

    def check_program(self, pid, container, fault):
        """A process that the fault has killed is no danger."""
        def settled():
            return not host.is_alive(pid) or host.read_process_file(pid, "comm") == "sleep\n"

        eventually(settled, "the program")
        if host.is_alive(pid):
            self.expect("program", {**confinement.describe(pid, container.id),
                                    "output": container.output(), "rules": self.rules()})
        else:
            assert fault.kind.startswith("kill"), "reported success, but the program did not run"

    def start_if_possible(self, container, fault):
        state = self.runtime("state", container.id, check=False)
        pid = state.json().get("pid") if state.status == 0 else None
        started = self.runtime("start", container.id, check=False).status == 0
        if started:
            self.check_program(pid, container, fault)
        return started

    def assert_clean(self, container):
        container.delete()
        found = self.runtime.leftovers()
        # The snapshot store never fails a delete: it warns, and leaves the layer to be collected.
        if self.warned and list(self.runtime.folder.glob("store/*/work/*")):
            self.runtime("snapshot", "gc")
        found += [f"layer {path}" for path in self.runtime.folder.glob("store/*/work/*")]
        assert not found and not self.rules(), f"left behind: {found} {self.rules()}"

    def create(self, fault):
        container = Container(self.bundle, new_id())
        created = self.inject(fault, "create", "-b", self.bundle.path, container.id,
                              output=container.output_path)
        if self.outcome == "refused":
            assert self.runtime.ids() == [], "a failed create kept its id"
        started = self.start_if_possible(container, fault)
        # The container's process is still traced while it waits, so its fault may come late.
        assert started or not created or fault.process != "0", "created, but cannot start"
        self.assert_clean(container)

    def start(self, fault):
        container = self.bundle.create()
        pid = container.pid
        started = self.inject(fault, "start", container.id)
        state = self.runtime("state", container.id, check=False)
        if started or (state.status == 0 and state.json()["status"] == "running"):
            self.check_program(pid, container, fault)
        else:
            self.start_if_possible(container, fault)
        self.assert_clean(container)

    def running(self):
        container = self.bundle.start()
        eventually(lambda: host.read_process_file(container.pid, "comm") == "sleep\n")
        return container

    def exec(self, fault):
        container = self.lasting = self.lasting or self.running()
        container.output_path = self.bundle.path / f"{new_id()}.out"
        before = host.processes()
        pid_file = Path(f"{container.output_path}.pid")
        if self.inject(fault, "exec", "--detach", "--pid-file", pid_file, container.id,
                       "sh", "-c", PROGRAM, output=container.output_path):
            self.check_program(int(pid_file.read_text()), container, fault)
        # Whatever else has started either ends by itself, or is the program, fully confined.
        for pid in set(self.runtime.new_processes()) - before:
            self.check_program(pid, container, fault._replace(kind="kill"))
            if host.is_alive(pid):
                os.kill(pid, signal.SIGKILL)
                eventually(lambda: not host.is_alive(pid))
        assert container.status == "running", "the container suffered"

    def update(self, fault):
        container = self.lasting = self.lasting or self.running()
        self.runtime("update", "--memory", 64 << 20, "--pids-limit", 50, container.id)
        old = confinement.limits(container.pid)
        updated = self.inject(fault, "update", "--memory", 32 << 20, "--pids-limit", 40,
                              container.id)
        now = confinement.limits(container.pid)
        if updated:
            self.expect("limits", now)
        new = self.expected["limits"]
        assert all(now[key] in (old[key], new[key]) for key in new), f"a limit was lost: {now}"
        assert container.status == "running", "the container suffered"

    def delete(self, fault):
        container = self.running()
        self.runtime("pause", container.id)
        if self.inject(fault, "delete", "--force", container.id):
            assert self.runtime.leftovers() == [], "reported success, but left something"
        self.assert_clean(container)

    def recover(self):
        self.lasting = None
        for id in self.runtime.ids():
            self.runtime("delete", "--force", id, check=False)
        self.runtime.sweep_up()
        for path in *self.runtime.root.glob("[!.]*"), *self.runtime.folder.glob("store/*/work/*"):
            shutil.rmtree(path)
        if self.network:
            subprocess.run(["nsenter", f"--net={self.network}", "nft", "flush", "ruleset"])


def choose(faults, options):
    """A fault's name decides its part, since two recordings may differ by a call or two."""
    part, parts = options.part
    faults = [each for each in faults if zlib.crc32(repr(each).encode()) % parts == part - 1]
    if options.full:
        return faults
    return random.Random(options.seed).sample(faults, min(options.sample, len(faults)))


@pytest.mark.parametrize("command", ["create", "start", "exec", "update", "delete"])
@pytest.mark.parametrize("configure", [plain, user_namespace, annotated,
                                       pytest.param(systemd, marks=pytest.mark.systemd)])
def test_sweep(request, bundle, configure, command, capsys):
    configure(bundle, request)
    sweep = Sweep(bundle)
    attempt = getattr(sweep, command)
    for _ in "cold caches", "warm caches":
        attempt(NO_FAULT)
    faults = sweep.injector.possible_faults()
    options, possible = request.config.option, len(faults)
    faults = choose(faults, options)
    findings, outcomes = [], Counter()

    def show(text):
        if options.full or options.verbose > 0:
            with capsys.disabled():
                print(f"\n{configure.__name__} {command}: {text}", end="", flush=True)

    for tried, fault in enumerate(faults, 1):
        try:
            attempt(fault)
            outcomes[sweep.outcome if sweep.injector.fired() else "not reached"] += 1
        except (AssertionError, subprocess.TimeoutExpired) as finding:
            findings.append(f"{' '.join(map(str, fault))}: {str(finding).splitlines()[0]}")
            show(findings[-1])
            sweep.recover()
        if tried % 100 == 0:
            show(f"{tried} of {len(faults)}")
    show(f"{len(faults)} of {possible} faults, {len(findings)} findings, {dict(outcomes)} ")
    assert not findings, "\n".join(findings)
    assert outcomes["not reached"] < len(faults) / 2


def test_a_proxy_that_cannot_be_told_to_start_fails_create(request, bundle):
    annotated(bundle, request)
    sweep = Sweep(bundle)
    for occurrence in 1, 2, 3:  # The snapshot's overlay, the proxy's settings, its namespace.
        sweep.create(Fault("0", "sendmsg", occurrence, "EIO"))
        assert sweep.outcome == "refused"


def test_create_killed_at_a_random_moment(request, bundle, runtime):
    """Needs no tracer, so it can drive a runtime with threads just as well."""
    rng = random.Random(request.config.option.seed)
    began = time.monotonic()
    container = bundle.create()
    span = time.monotonic() - began
    container.delete()
    tries, dirty = 100 if request.config.option.full else 20, 0
    for _ in range(tries):
        create = runtime.popen("create", "-b", bundle.path, id := new_id(),
                               stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(rng.uniform(0, span))
        create.kill()
        create.wait()
        runtime("delete", "--force", id, check=False)
        if runtime.leftovers():
            dirty += 1
            runtime.sweep_up()
            shutil.rmtree(runtime.root / id, ignore_errors=True)
    assert dirty == 0, f"{dirty} of {tries} tries left something"
