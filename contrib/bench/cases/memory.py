"""Memory: the runtime's peak, a created container's share, and the least that a container needs."""

import re
import statistics
from pathlib import Path

from conformance.support.shell import run
from contrib.bench.harness import Bench, Runtime, unique

LIMITS_KIB = [256, 320, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 8192, 16384]


def peak(runtime: Runtime, bundle: Path) -> float:
    # A child of this interpreter would start with the interpreter's peak, so GNU time stands
    # between. The figure includes the container's busybox.
    words = ["/usr/bin/time", "--format=%M", *runtime.prefix, "run", "--bundle", bundle]
    return statistics.median(int(run(*words, unique("c")).stderr.split()[-1]) for _ in range(5))


def waiting(runtime: Runtime, bundle: Path) -> float:
    container, pid = runtime.create(bundle)
    found = re.search(r"^Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    runtime.destroy(container, pid)
    assert found
    return int(found[1])


def smallest_limit(bench: Bench, runtime: Runtime) -> float:
    def fits(limit: int) -> bool:
        config = bench.default_config()
        config["process"]["args"] = ["/bin/echo", "fits"]
        config["linux"]["resources"]["memory"] = {"limit": limit << 10}
        container = unique("c")
        said = run(*runtime.prefix, "run", "--bundle", bench.bundle(config), container, check=False)
        run(*runtime.prefix, "delete", "--force", container, check=False)
        return said.stdout == "fits\n"

    return next(limit for limit in LIMITS_KIB if all(fits(limit) for _ in range(3)))


def measure(bench: Bench) -> None:
    bundle = bench.bundle(bench.engine_config())
    bench.record("peak memory of `run`", "KiB", {r.name: peak(r, bundle) for r in bench.runtimes})
    bench.record("a created container's own memory", "KiB",
                 {r.name: waiting(r, bundle) for r in bench.runtimes})
    bench.record("smallest limit that runs `echo`", "KiB",
                 {r.name: smallest_limit(bench, r) for r in bench.runtimes})
