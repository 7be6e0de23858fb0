"""Snapshots: the cost of starting from one, and how each command grows with the files."""

import json
import os
import statistics
import tarfile
from functools import partial
from pathlib import Path

from conformance.support import busybox
from conformance.support.engines import BUSYBOX, Client, Podman
from conformance.support.shell import Word
from contrib.bench.harness import Bench, spawn, stopwatch

ANNOTATION = "io.stockade.snapshot"
FILE_COUNTS = 10_000, 100_000
COMMAND_ROUNDS = 3  # One round depends too much on what else the disk is doing.


def measure(bench: Bench) -> None:
    folder = bench.scratch / "snapshots"
    folder.mkdir()
    config = Path("/etc/stockade/config.json")
    config.parent.mkdir(exist_ok=True)
    config.write_text(json.dumps({"snapshots": {"enabled": True, "byName": True,
                                                "store": str(folder / "store")}}))
    podman = Podman(bench.ours.path)
    podman.load(busybox.make_layer(folder), BUSYBOX)
    try:
        _starts(bench, podman, folder)
        _volumes(bench, podman, folder)
        for count in FILE_COUNTS:
            _commands(bench, podman, folder, count)
    finally:
        podman.remove_all()
        config.unlink()


def _starts(bench: Bench, podman: Podman, folder: Path) -> None:
    with open("/dev/urandom", "rb") as noise, tarfile.open(folder / "big.tar", "w") as tar:
        for number in range(1024):
            member = tarfile.TarInfo(f"data/{number}")
            member.size = 1 << 20
            tar.addfile(member, noise)
    bench.ours("snapshot", "import", folder / "big.tar", "big")
    (folder / "big.tar").unlink()

    values = {"plain": "", "ephemeral": "from=big ephemeral", "kept": "from=big"}

    def bundle(value: str) -> Path:
        config = bench.engine_config()
        if value:
            config.setdefault("annotations", {})[ANNOTATION] = value
        return bench.bundle(config)

    def through_podman(value: str) -> None:
        flags = [f"--annotation={ANNOTATION}={value}"] if value else []
        spawn(*podman.prefix, "run", "--rm", "--network=none", *flags, BUSYBOX, "true")

    bundles = {name: bundle(value) for name, value in values.items()}
    bench.compare("`podman run` from a 1 GiB snapshot",
                  {name: partial(through_podman, value) for name, value in values.items()},
                  max(1, bench.rounds // 2), cpu=False)
    _compare_starts(bench, "create and start from a 1 GiB snapshot", bundles)
    bench.compare("a whole life from a 1 GiB snapshot",
                  {name: partial(bench.ours.life_cycle, path) for name, path in bundles.items()})
    bench.ours("snapshot", "rm", "big")


def _volumes(bench: Bench, podman: Podman, folder: Path) -> None:
    """Every container binds a folder. They differ only in whether it is copy-on-write."""
    projects = {}
    for count in 1, FILE_COUNTS[-1]:
        projects[count] = folder / f"project-{count}"
        _write_files(projects[count], count)
    values = {"bind": ("ephemeral", projects[1])}
    for count, path in projects.items():
        values[f"volume of {count:,}"] = "volume=/work ephemeral", path

    def bundle(value: str, project: Path) -> Path:
        config = bench.engine_config()
        config.setdefault("annotations", {})[ANNOTATION] = value
        config["mounts"].append({"destination": "/work", "type": "bind", "source": str(project),
                                 "options": ["rbind"]})
        return bench.bundle(config)

    def through_podman(value: str, project: Path) -> None:
        spawn(*podman.prefix, "run", "--rm", "--network=none", f"--volume={project}:/work",
              f"--annotation={ANNOTATION}={value}", BUSYBOX, "true")

    bench.compare("`podman run` with a volume of so many files",
                  {name: partial(through_podman, *each) for name, each in values.items()},
                  max(1, bench.rounds // 2), cpu=False)
    _compare_starts(bench, "create and start with a volume of so many files",
                    {name: bundle(*each) for name, each in values.items()})


def _compare_starts(bench: Bench, title: str, bundles: dict[str, Path]) -> None:
    running: list[tuple[str, int]] = []

    def started(path: Path) -> None:
        container, pid = bench.ours.create(path)
        bench.ours("start", container)
        running.append((container, pid))

    def tidy(_: str) -> None:
        while running:
            container, pid = running.pop()
            os.waitpid(pid, 0)
            bench.ours("delete", container)

    bench.compare(title, {name: partial(started, path) for name, path in bundles.items()},
                  before=tidy)
    tidy("")


def _write_files(folder: Path, count: int) -> None:
    for number in range(count):
        parent = folder / str(number // 100)
        if number % 100 == 0:
            parent.mkdir(parents=True)
        (parent / str(number)).write_bytes(os.urandom(1024))


def _fill(podman: Podman, name: str, count: int, *flags: str) -> str:
    """Starts a container that contains `count` new files of 1 KiB, and returns its id."""
    podman("run", "--detach", f"--name={name}", "--network=none", *flags, BUSYBOX, "sleep", "86400")
    pid = podman("inspect", "-f", "{{.State.Pid}}", name).stdout.strip()
    _write_files(Path(f"/proc/{pid}/root/files"), count)
    return podman.container_id(name)


def _commands(bench: Bench, podman: Podman, folder: Path, count: int) -> None:
    rounds = [_time_commands(bench, podman, folder, count) for _ in range(COMMAND_ROUNDS)]
    for index, unit in enumerate(("ms", "ms of CPU")):
        bench.record(f"{count:,} files of 1 KiB", unit,
                     {name: statistics.median(each[name][index] for each in rounds)
                      for name in rounds[0]})


def _time_commands(bench: Bench, podman: Podman, folder: Path,
                   count: int) -> dict[str, tuple[float, float]]:
    ours = Client(bench.ours.path, "snapshot")
    plain = _fill(podman, "plain", count)
    managed = _fill(podman, "managed", count, f"--annotation={ANNOTATION}=on")
    archive = folder / "layer.tar"
    times = {}

    def timed(name: str, client: Client, *words: Word) -> None:
        os.sync()
        times[name] = stopwatch(partial(client, *words))

    timed("podman commit", podman, "commit", "-q", "plain", "localhost/committed")
    timed("save, no annotation", ours, "save", plain, "plain")
    timed("save, running", ours, "save", managed, "running")
    podman("stop", "--time=0", "managed")
    timed("save, stopped", ours, "save", managed, "stopped")
    timed("export", ours, "export", "stopped", archive)
    timed("import", ours, "import", archive, "imported")
    timed("diff", ours, "diff", "stopped", "imported")
    podman.remove_all()
    podman("rmi", "localhost/committed")
    ours("rm", "plain", "running", "stopped")
    ours("gc")
    ours("rm", "imported")
    timed("gc", ours, "gc")
    archive.unlink()
    return times
