"""Micro-VMs, under emulation: a whole run beside a bare boot, idle memory, and throughput."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from conformance.support import images
from conformance.support import internet as net
from conformance.support.shell import run
from contrib.bench.bundles import Config, mount
from contrib.bench.harness import Bench, Runtime, spawn

IMAGES = ["kernel"]
NAME = "api.example.com"
BULK_MIB = 256
# The guest hands back what it has freed a few seconds after start.
SETTLE_SECONDS = 15


def granted_runtime(bench: Bench) -> Runtime:
    config = bench.scratch / "vm.json"
    config.write_text(json.dumps({"logDir": str(bench.scratch / "logs"), "vm": {
        "enabled": True, "accelerator": "tcg", "kernel": str(images.location("kernel")),
        "cache": str(bench.scratch / "images")}}))
    return Runtime("stockade", bench.ours.path, ["--operator-config", str(config)])


def in_vm(config: Config, *args: str) -> Config:
    config["annotations"]["io.stockade.vm"] = "on memory=256m"
    config["process"]["args"] = list(args)
    return config


def processes(runtime: Runtime, container: str) -> dict[str, int]:
    report = json.loads(run(*runtime.prefix, "inspect", "--format=json", container).stdout)
    found = {layer["name"]: layer["pid"] for layer in report["layers"] if "ownNetwork" in layer}
    return {**found, "stand-in": report["pid"]}


def bare_boot(bench: Bench, qemu: int) -> list[str]:
    """That QEMU's command without its devices, and with an init that exits."""
    folder = bench.scratch / "initramfs"
    folder.mkdir()
    (folder / "true").write_bytes((bench.rootfs / "bin/busybox").read_bytes())
    (folder / "true").chmod(0o755)
    run("sh", "-c", "echo true | busybox cpio -o -H newc > ../bare.cpio", cwd=folder)
    words = Path(f"/proc/{qemu}/cmdline").read_text().split("\0")
    command = [words[0], "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"]
    for option in "-accel", "-cpu", "-M", "-m", "-object", "-append":
        command += [option, words[words.index(option) + 1].replace("/stockade-guest", "/true")]
    [kernel] = images.location("kernel").glob("boot/vmlinuz-*")
    return [*command, "-serial", "null", "-kernel", str(kernel),
            "-initrd", f"{folder}/../bare.cpio"]


def private_mib(pid: int) -> float:
    return sum(net.memory_of(pid, f"Private_{kind}") for kind in ("Clean", "Dirty")) / 1024


def rate(command: list[str]) -> float:
    """MiB/s, the median of three, for a command that moves BULK_MIB."""
    def once() -> float:
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as job:
            while job.stdout and job.stdout.read(1 << 20):
                pass
        assert job.returncode == 0, command
        return BULK_MIB / (time.perf_counter() - began)

    return statistics.median(once() for _ in range(3))


def idle_guest(bench: Bench, runtime: Runtime) -> list[str]:
    container, pid = runtime.create(bench.bundle(in_vm(bench.default_config(), "sleep", "9999")))
    runtime("start", container)
    found = processes(runtime, container)
    command = bare_boot(bench, found["vmm"])
    time.sleep(SETTLE_SECONDS)
    bench.record("an idle guest of 256 MiB", "MiB", {
        "private": sum(map(private_mib, found.values())),
        "proportional": sum(net.memory_of(each, "Pss") for each in found.values()) / 1024})

    enter = [*map(str, runtime.prefix), "exec", container]
    bench.compare("exec of `true`", {"stockade": lambda: spawn(*enter, "true")}, 9, cpu=False)
    zeros = [*enter, "dd", "if=/dev/zero", "bs=1M", f"count={BULK_MIB}", "status=none"]
    alone = rate(zeros)
    with subprocess.Popen([*enter, "yes"], stdout=subprocess.PIPE) as stalled:
        beside = rate(zeros)
        assert stalled.stdout
        stalled.stdout.close()
    bench.record("standard output", "MiB/s", {"alone": alone, "beside a stalled stream": beside})
    runtime.destroy(container, pid)
    return command


def download(bench: Bench, runtime: Runtime) -> None:
    with net.Internet(bench.scratch / "internet") as internet:
        config = in_vm(bench.default_config(), "sleep", "9999")
        config["annotations"]["io.stockade.egress"] = NAME
        config["linux"]["namespaces"][0]["path"] = str(internet.add_container_netns()[0])
        config["mounts"] += [mount(path, "bind", "rbind ro", Path(path))
                             for path in ("/usr", "/lib", "/lib64", "/etc/resolv.conf")]
        (internet.www / "bulk").touch()
        os.truncate(internet.www / "bulk", BULK_MIB << 20)
        container, pid = runtime.create(bench.bundle(config))
        runtime("start", container)
        # By curl's own clock, since it takes an emulated guest a while to load.
        rates = run(*runtime.prefix, "exec", container, "/usr/bin/curl", "-fsS",
                    "-w", "%{speed_download}\n",
                    *["-o", "/dev/null", f"http://{NAME}/bulk"] * 3).stdout.split()
        bench.record("a download through the proxy", "MiB/s",
                     {"stockade": statistics.median(map(float, rates)) / (1 << 20)})
        runtime.destroy(container, pid)


def measure(bench: Bench) -> None:
    runtime = granted_runtime(bench)
    bare = idle_guest(bench, runtime)
    plain, engine = (bench.bundle(in_vm(config, "true"))
                     for config in (bench.default_config(), bench.engine_config()))
    bench.compare("`run true`", {"QEMU to an init that exits": lambda: spawn(*bare),
                                 "stockade": lambda: runtime.run(plain),
                                 "with an engine's config": lambda: runtime.run(engine)},
                  min(bench.rounds, 5), cpu=False)
    download(bench, runtime)
