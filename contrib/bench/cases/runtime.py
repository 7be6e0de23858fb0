"""The commands that engines call, timed on their own."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from contrib.bench.harness import Bench, Runtime


def measure(bench: Bench) -> None:
    plain, engine = bench.bundle(bench.default_config()), bench.bundle(bench.engine_config())
    bench.race("`run`, default config", lambda runtime: runtime.run(plain))
    bench.race("create, start, delete", lambda runtime: runtime.life_cycle(engine))
    # A move between cgroups waits for an RCU grace period, unless another has just paid for it.
    bench.race("create, start, delete after a pause", lambda runtime: runtime.life_cycle(engine),
               before=lambda _: time.sleep(0.05))
    roots = {runtime.name: runtime.root for runtime in bench.runtimes}
    bench.race("first container after boot", lambda runtime: runtime.life_cycle(engine),
               before=lambda name: shutil.rmtree(roots[name], ignore_errors=True))
    measure_running_container(bench)

    def burst(runtime: Runtime) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(runtime.life_cycle, [engine] * 100))

    bench.race("100 containers, 8 at a time", burst, rounds=max(1, bench.rounds // 10))


def measure_running_container(bench: Bench) -> None:
    config = bench.engine_config()
    probe = bench.scratch / "process.json"
    probe.write_text(json.dumps(config["process"]))
    config["process"]["args"] = ["/bin/sleep", "86400"]
    bundle = bench.bundle(config)
    idle = {runtime.name: runtime.create(bundle) for runtime in bench.runtimes}
    for runtime in bench.runtimes:
        runtime("start", idle[runtime.name][0])
    bench.race("`exec`", lambda runtime: runtime("exec", "--process", probe, idle[runtime.name][0]))
    bench.race("`state`", lambda runtime: runtime("state", idle[runtime.name][0]))
    for runtime in bench.runtimes:
        runtime.destroy(*idle[runtime.name])
