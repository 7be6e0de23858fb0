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
    def new_bundle(policy: str | None) -> Path:
        netns = Path("/run/bench") / unique("netns")
        netns.touch()
        run("unshare", f"--net={netns}", "ip", "link", "set", "lo", "up")
        stack.callback(run, "umount", "--lazy", netns)
        return bench.bundle(config_in(bench, netns, policy))

    def cost_of_create(bundle: Path) -> float:
        with contextlib.ExitStack() as made:
            _, used = stopwatch(lambda: create(bundle, made))
        return used

    def create(bundle: Path, owner: contextlib.ExitStack) -> None:
        owner.callback(bench.ours.destroy, *bench.ours.create(bundle))

    with contextlib.ExitStack() as stack:
        probes = {"with egress": new_bundle(NAME), "without": new_bundle(None)}
        costs: dict[str, dict[str, float]] = {name: {} for name in probes}
        for count in range(1, MANY + 1):
            if count in (FEW, MANY):
                for name, bundle in probes.items():
                    costs[name][f"the {count}th"] = statistics.median(
                        cost_of_create(bundle) for _ in range(SAMPLES))
            create(new_bundle(NAME), stack)
    for name, values in costs.items():
        bench.record(f"create among guarded containers, {name}", "ms of CPU", values)


def measure(bench: Bench) -> None:
    with net.Internet(bench.scratch / "internet") as internet:
        life_cycles(bench, "life cycle in a new network namespace", None)
        life_cycles(bench, "life cycle in an engine's network namespace",
                    internet.add_container_netns()[0])
        crowd(bench)
