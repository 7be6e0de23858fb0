"""The systemd cgroup driver, against Debian 13's crun. Only in the lane: see ../systemd.sh."""

import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.support import images, shell
from contrib.bench.harness import Bench, Runtime

BURST = 16


def measure(bench: Bench) -> None:
    if not shell.IN_LANE:
        print("systemd: skipped, since it needs the lane; run contrib/bench/systemd.sh")
        return
    # A file is slow to open on the lane's shared folders, so both run from the guest's disk.
    shutil.copytree(images.location("crun") / "crun", "/opt/crun", dirs_exist_ok=True)
    Path("/opt/stockade").mkdir(exist_ok=True)
    for name in bench.ours.path.name, "stockade-systemd":
        shutil.copy(bench.ours.path.with_name(name), "/opt/stockade")
    programs = [Path("/opt/crun/crun"), *(peer.path for peer in bench.peers),
                Path("/opt/stockade") / bench.ours.path.name]
    runtimes = [Runtime(path.name, path, ["--systemd-cgroup"]) for path in programs]
    print(shell.run(programs[0], "--version").stdout.splitlines()[0], flush=True)
    plain, engine = bench.bundle(bench.default_config()), bench.bundle(bench.engine_config())

    def race(title: str, job: Callable[[Runtime], object], rounds: int = 0) -> None:
        def bound(runtime: Runtime) -> Callable[[], object]:
            return lambda: job(runtime)

        bench.compare(title, {each.name: bound(each) for each in runtimes}, rounds,
                      before=lambda _: await_systemd())

    def burst(runtime: Runtime) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(runtime.life_cycle, [engine] * BURST))
        await_systemd()

    race("`run`, default config", lambda runtime: runtime.run(plain))
    race("create, start, delete", lambda runtime: runtime.life_cycle(engine))
    race(f"{BURST} containers, 8 at a time, until systemd is idle", burst,
         rounds=max(1, bench.rounds // 10))

    # For a slice's first and last scope with delegated controllers, systemd sets up every other
    # unit of that slice again. With dockerd or another container there, it does not.
    shell.run("systemd-run", "--unit=bench-neighbour", "--property=Delegate=yes", "sleep", "1d")
    race("`run` beside another container", lambda runtime: runtime.run(plain))
    race("create, start, delete beside another", lambda runtime: runtime.life_cycle(engine))
    shell.run("systemctl", "stop", "bench-neighbour")


def await_systemd() -> None:
    """Keeps the work that one container leaves to systemd out of the next one's time."""
    schedstat, seen = Path("/proc/1/schedstat"), ""
    while seen != (seen := schedstat.read_text()):
        time.sleep(0.05)
