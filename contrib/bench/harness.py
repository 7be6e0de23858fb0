"""What a case measures with: runtimes to call, bundles, and interleaved timing."""

import itertools
import json
import os
import random
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from conformance.support import busybox
from conformance.support.shell import Word
from contrib.bench import bundles
from contrib.bench.bundles import Config

_serials = itertools.count()


def unique(prefix: str) -> str:
    return f"{prefix}{next(_serials)}"


def spawn(*words: Word) -> None:
    """Runs a program with as little work of our own as can be. Its errors go to ours."""
    argv = [str(word) for word in words]
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    wait(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), " ".join(argv))


def wait(pid: int, what: str) -> None:
    if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
        raise RuntimeError(f"{what}: status {status}")


@dataclass
class Runtime:
    name: str
    path: Path
    flags: list[str] = field(default_factory=list)  # Global ones.

    @property
    def root(self) -> Path:
        return Path("/run/bench") / self.name

    @property
    def prefix(self) -> list[Word]:
        return [self.path, "--root", self.root, *self.flags]

    def __call__(self, *words: Word) -> None:
        spawn(*self.prefix, *words)

    def run(self, bundle: Path) -> None:
        self("run", "--bundle", bundle, unique("c"))

    def create(self, bundle: Path) -> tuple[str, int]:
        """The new container's id, and its PID, which is now our child."""
        container = unique("c")
        pid_file = self.root.with_name(f"{container}.pid")
        self("create", "--bundle", bundle, "--pid-file", pid_file, container)
        pid = int(pid_file.read_text())
        pid_file.unlink()
        return container, pid

    def life_cycle(self, bundle: Path) -> None:
        """create, start, wait, delete: what an engine does for each container."""
        container, pid = self.create(bundle)
        self("start", container)
        wait(pid, f"{self.name}'s container")
        self("delete", container)

    def destroy(self, container: str, pid: int) -> None:
        self("kill", container, "KILL")
        os.waitpid(pid, 0)
        self("delete", container)


@dataclass
class Row:
    """One figure for each contender. The ratios are to the first of them."""
    subject: str
    title: str
    unit: str
    values: dict[str, float]
    ratios: dict[str, float]


@dataclass
class Bench:
    ours: Runtime
    peers: list[Runtime]
    scratch: Path  # On disk. /run is a tmpfs.
    rounds: int
    subject: str = ""
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rootfs = busybox.make_rootfs(Path("/run/bench/rootfs"))

    @property
    def runtimes(self) -> list[Runtime]:
        return [*self.peers, self.ours]

    def peer(self, name: str) -> Runtime | None:
        return next((peer for peer in self.peers if peer.name == name), None)

    def default_config(self) -> Config:
        return bundles.default_config(self.rootfs)

    def engine_config(self) -> Config:
        return bundles.engine_config(self.rootfs, Path("/run/bench/files"))

    def bundle(self, config: Config) -> Path:
        folder = Path("/run/bench") / unique("bundle")
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def record(self, title: str, unit: str, values: Mapping[str, float]) -> None:
        """Adds figures that the case measured itself."""
        self._add(title, unit, {name: [value] for name, value in values.items()})

    def compare(self, title: str, jobs: Mapping[str, Callable[[], object]], rounds: int = 0,
                before: Callable[[str], object] | None = None, cpu: bool = True) -> None:
        """Times each job once a round, in shuffled order, after one round to warm up.

        `before` is called, untimed, with the name of the job that is next. CPU time is that of
        the children that the job waited for, so turn it off where a daemon does the work.
        """
        walls: dict[str, list[float]] = {name: [] for name in jobs}
        cpus: dict[str, list[float]] = {name: [] for name in jobs}
        order = random.Random(title)
        for _ in range(1 + (rounds or self.rounds)):
            for name in order.sample(list(jobs), len(jobs)):
                if before:
                    before(name)
                wall, used = stopwatch(jobs[name])
                walls[name].append(wall)
                cpus[name].append(used)
        self._add(title, "ms", {name: samples[1:] for name, samples in walls.items()})
        if cpu:
            self._add(title, "ms of CPU", {name: samples[1:] for name, samples in cpus.items()})

    def race(self, title: str, job: Callable[[Runtime], object], rounds: int = 0,
             before: Callable[[str], object] | None = None, cpu: bool = True) -> None:
        """`compare`, with the same job for every runtime."""
        def bound(runtime: Runtime) -> Callable[[], object]:
            return lambda: job(runtime)

        self.compare(title, {each.name: bound(each) for each in self.runtimes}, rounds, before, cpu)

    def _add(self, title: str, unit: str, samples: Mapping[str, list[float]]) -> None:
        # Samples of one round met the same load, so their quotient is steadier than either.
        first = next(iter(samples.values()))
        ratios = {name: statistics.median(a / b for a, b in zip(each, first))
                  for name, each in list(samples.items())[1:] if all(first)}
        medians = {name: statistics.median(each) for name, each in samples.items()}
        self.rows.append(Row(self.subject, title, unit, medians, ratios))


def stopwatch(job: Callable[[], object]) -> tuple[float, float]:
    """The job's wall time and its children's CPU time, in ms."""
    used, began = _children_cpu(), time.perf_counter()
    job()
    return (time.perf_counter() - began) * 1000, (_children_cpu() - used) * 1000


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
