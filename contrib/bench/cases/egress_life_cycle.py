"""What an egress policy adds to a container's life, alone and among many others."""

import contextlib
import statistics
from functools import partial
from pathlib import Path

from conformance.support import internet as net
from conformance.support.shell import run
from contrib.bench.cases.egress import NAME, config_in
from contrib.bench.harness import Bench, stopwatch, unique

FEW, MANY = 50, 500
SAMPLES = 11


def life_cycles(bench: Bench, title: str, netns: Path | None) -> None:
    plain, guarded = (bench.bundle(config_in(bench, netns, policy)) for policy in (None, NAME))
    jobs = {"stockade": partial(bench.ours.life_cycle, plain),
            "stockade with egress": partial(bench.ours.life_cycle, guarded)}
    if runc := bench.peer("runc"):
        jobs["runc"] = partial(runc.life_cycle, plain)
    bench.compare(title, jobs, cpu=False)


def crowd(bench: Bench) -> None:
    """Each container has a namespace that was made for it, as under Podman."""
    def create(bundle: Path) -> None:
        stack.callback(bench.ours.destroy, *bench.ours.create(bundle))

    costs = []
    with contextlib.ExitStack() as stack:
        for _ in range(MANY):
            netns = Path("/run/bench") / unique("netns")
            netns.touch()
            run("unshare", f"--net={netns}", "ip", "link", "set", "lo", "up")
            stack.callback(run, "umount", "--lazy", netns)
            bundle = bench.bundle(config_in(bench, netns, NAME))
            costs.append(stopwatch(partial(create, bundle))[1])
    bench.record("create, with a policy in an engine's namespace", "ms of CPU",
                 {f"the {count}th": statistics.median(costs[count - SAMPLES:count])
                  for count in (FEW, MANY)})


def measure(bench: Bench) -> None:
    with net.Internet(bench.scratch / "internet") as internet:
        life_cycles(bench, "life cycle in a new network namespace", None)
        life_cycles(bench, "life cycle in an engine's network namespace",
                    internet.add_container_netns()[0])
        crowd(bench)
