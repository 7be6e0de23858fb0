"""What a user waits for: whole engine commands, of which the runtime is a part."""

from conformance.support import busybox, engines
from conformance.support.engines import BUSYBOX, Ctr, Podman
from contrib.bench.harness import Bench, Runtime, spawn, unique


def measure(bench: Bench) -> None:
    folder = bench.scratch / "engines"
    layer = busybox.make_layer(folder)
    rounds = max(1, bench.rounds // 2)

    podman = Podman(bench.ours.path)
    podman.load(layer, BUSYBOX)

    def podman_with(runtime: Runtime, *words: str) -> None:
        spawn(*podman.prefix, "--runtime", runtime.path, *words)

    bench.race("`podman run`", rounds=rounds, cpu=False,
               job=lambda r: podman_with(r, "run", "--rm", "--network=none", BUSYBOX, "true"))
    for runtime in bench.runtimes:
        podman_with(runtime, "run", "--detach", f"--name={runtime.name}", "--network=none", BUSYBOX,
                    "sleep", "86400")
    bench.race("`podman exec`", lambda r: podman_with(r, "exec", r.name, "true"), rounds, cpu=False)
    podman.remove_all()

    with engines.containerd(folder):
        clients = {runtime.name: Ctr(runtime.path, runtime.name) for runtime in bench.runtimes}
        for name, ctr in clients.items():
            ctr.load(layer, BUSYBOX, folder / name)
            ctr.run("--detach", "--seccomp", BUSYBOX, "idle")
        bench.race("`ctr run`", rounds=rounds, cpu=False,
                   job=lambda r: clients[r.name].run("--seccomp", BUSYBOX, unique("c"), "true"))
        bench.race("an exec probe through containerd", rounds=rounds, cpu=False,
                   job=lambda r: clients[r.name]("task", "exec", "--exec-id", unique("e"), "idle",
                                                 "true"))
        for ctr in clients.values():
            ctr.remove_all()
