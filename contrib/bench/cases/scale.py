"""Large inputs: time and memory should grow no faster than they do."""

import ctypes
from pathlib import Path

from contrib.bench.bundles import Config, mount
from contrib.bench.cases.memory import peak
from contrib.bench.harness import Bench

HOST_MOUNTS = 10_000
MNT_DETACH = 2


def time_and_memory(bench: Bench, title: str, config: Config) -> None:
    bundle = bench.bundle(config)
    bench.race(title, lambda runtime: runtime.run(bundle), max(1, bench.rounds // 10), cpu=False)
    bench.record(title, "KiB", {each.name: peak(each, bundle) for each in bench.runtimes})


def measure(bench: Bench) -> None:
    time_and_memory(bench, "`run`, nothing added", bench.default_config())
    for count in 100, 1000:
        config = bench.default_config()
        config["mounts"] += [mount(f"/dev/shm/{n}", "tmpfs", "nosuid") for n in range(count)]
        time_and_memory(bench, f"{count:,} mounts", config)
    for count in 1000, 10_000:
        config = bench.default_config()
        config["process"]["env"] += [f"VARIABLE_{n}=value" for n in range(count)]
        time_and_memory(bench, f"{count:,} variables", config)

    libc = ctypes.CDLL(None, use_errno=True)
    crowd = Path("/run/bench/crowd")
    try:
        for place in crowd, *(crowd / str(n) for n in range(HOST_MOUNTS)):
            place.mkdir()
            if libc.mount(b"tmpfs", bytes(place), b"tmpfs", ctypes.c_ulong(0), None) < 0:
                raise OSError(ctypes.get_errno(), f"mount {place}")
        time_and_memory(bench, f"a host with {HOST_MOUNTS:,} mounts", bench.default_config())
    finally:
        libc.umount2(bytes(crowd), MNT_DETACH)
