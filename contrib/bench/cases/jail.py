"""`stockade jail` against bubblewrap, with the same namespaces and binds."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contrib.bench.harness import Bench, spawn

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def measure(bench: Bench) -> None:
    bubblewrap = shutil.which("bwrap") or ""
    if not bubblewrap:
        print("bubblewrap is not installed, so the jail is not measured")
        return
    # As it would be installed: owned by root, where every user can run it.
    stockade = shutil.copy(bench.ours.path, bench.scratch / "stockade-jail")
    binds = [word for path in ("/usr", "/lib", "/lib64") if os.path.exists(path)
             for word in ("--ro-bind", path, path)]
    shared = [*binds, "--tmpfs", "/tmp", "--proc", "/proc", "--", "/usr/bin/echo"]
    # What the jail does unasked, but for its seccomp filter, which bubblewrap goes without.
    implied = ["--unshare-ipc", "--unshare-net", "--unshare-pid", "--new-session",
               "--die-with-parent", "--cap-drop", "ALL",
               *(word for name in ("null", "zero", "urandom")
                 for word in ("--dev-bind", f"/dev/{name}", f"/dev/{name}"))]
    others = children()

    def await_children() -> None:
        """bubblewrap returns before its jail is torn down, and that process then falls to us."""
        while left := children() - others:
            os.waitpid(left.pop(), 0)

    def finish(words: list[str]) -> None:
        run(words)
        await_children()

    def race(who: str, *prefix: str) -> None:
        commands = {"bubblewrap": [*prefix, bubblewrap, *implied, *shared],
                    bench.ours.name: [*prefix, str(stockade), "jail", "--strict", *shared]}

        def jobs(job: Callable[[list[str]], object]) -> dict[str, Callable[[], object]]:
            return {name: partial(job, words) for name, words in commands.items()}

        for title, job in ("the program runs", start), ("the command returns", run):
            bench.compare(f"`jail` {who}, until {title}", jobs(job), cpu=False,
                          before=lambda _: await_children())
        await_children()
        bench.compare(f"`jail` {who}, until nothing is left", jobs(finish))

    race("as root")
    race("rootless", *NOBODY)


def start(words: list[str]) -> None:
    reader, writer = os.pipe()
    os.posix_spawnp(words[0], words, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    if not os.read(reader, 1):
        raise RuntimeError(f"{words[0]} ran no program")
    os.close(reader)


def run(words: list[str]) -> None:
    spawn(*words)


def children() -> set[int]:
    return set(map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()))
