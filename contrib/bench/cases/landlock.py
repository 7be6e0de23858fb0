"""What a Landlock policy adds to a container's life cycle, and its watcher to an open."""

import ctypes
import json
from dataclasses import replace
from functools import partial

from contrib.bench.harness import Bench

RULES = 20
OPENS = 10_000


def kernel_abi() -> int:
    create_ruleset, version = 444, 1
    return int(ctypes.CDLL(None).syscall(create_ruleset, None, ctypes.c_size_t(0), version))


def measure(bench: Bench) -> None:
    abi = kernel_abi()
    if abi < 1:
        return
    for index in range(RULES):
        (bench.rootfs / f"srv/data{index}").mkdir(parents=True, exist_ok=True)
    paths = ["rx:/bin", "ro:/etc", "ro:/proc", "rw:/tmp", *(f"ro:/srv/data{i}" for i in range(16))]
    policies: dict[str, list[str]] = {"no annotation": []}
    policies[f"{RULES} paths"] = [*paths, f"abi={min(abi, 3)}"]
    if abi >= 4:
        # A port rule brings a seccomp filter with it.
        policies[f"{RULES - 2} paths, 2 ports"] = [*paths[:-2], "connect:443", "bind:8080"]
    jobs = {}
    for name, words in policies.items():
        config = bench.engine_config()
        if words:
            config.setdefault("annotations", {})["io.stockade.landlock"] = " ".join(words)
        jobs[name] = partial(bench.ours.life_cycle, bench.bundle(config))
    bench.compare("create, start, delete", jobs)
    measure_watcher(bench, " ".join(policies[f"{RULES} paths"]))


def measure_watcher(bench: Bench, policy: str) -> None:
    operator_config = bench.rootfs.with_name("landlock-operator.json")
    operator_config.write_text(json.dumps({"logDir": str(bench.rootfs.with_name("logs"))}))
    flags = [*bench.ours.flags, "--operator-config", str(operator_config)]
    runtime = replace(bench.ours, flags=flags)
    script = f"i=0; while [ $((i += 1)) -le {OPENS} ]; do : </etc/passwd; done"
    jobs = {}
    for name, words in ("enforced", policy), ("log", f"{policy} log"), ("learn", "mode=learn"):
        config = bench.engine_config()
        config["process"]["args"] = ["/bin/sh", "-ec", script]
        config.setdefault("annotations", {})["io.stockade.landlock"] = words
        jobs[name] = partial(runtime.run, bench.bundle(config))
    bench.compare(f"run, with {OPENS:,} opens", jobs, rounds=5, cpu=False)
