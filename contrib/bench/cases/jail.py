"""`stockade jail` against bubblewrap, with the same namespaces and mounts."""

import os
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contrib.bench.harness import Bench, spawn

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
PROGRAM = ["/usr/bin/echo"]
# What the jail does unasked, but for its seccomp filter, which bubblewrap goes without.
IMPLIED = ["--unshare-ipc", "--unshare-net", "--unshare-pid", "--new-session",
           "--die-with-parent", "--cap-drop", "ALL"]


def measure(bench: Bench) -> None:
    bubblewrap = shutil.which("bwrap") or ""
    if not bubblewrap:
        print("bubblewrap is not installed, so the jail is not measured")
        return
    # As it would be installed: owned by root, where every user can run it.
    stockade = shutil.copy(bench.ours.path, bench.scratch / "stockade-jail")
    binds = [word for path in ("/usr", "/lib", "/lib64") if os.path.exists(path)
             for word in ("--ro-bind", path, path)]
    others = children()

    def await_children() -> None:
        """bubblewrap returns before its jail is torn down, and that process then falls to us."""
        while left := children() - others:
            os.waitpid(left.pop(), 0)

    def finish(words: list[str]) -> None:
        run(words)
        await_children()

    def race(what: str, prefix: list[str], ours: list[str]) -> None:
        command = [*prefix, str(stockade), "jail", *ours, "--"]
        commands = {"bubblewrap": [*prefix, bubblewrap, *IMPLIED, *same_mounts(command), *PROGRAM],
                    bench.ours.name: [*command, *PROGRAM]}

        def jobs(job: Callable[[list[str]], object]) -> dict[str, Callable[[], object]]:
            return {name: partial(job, words) for name, words in commands.items()}

        for title, job in ("the program runs", start), ("the command returns", run):
            bench.compare(f"{what}, until {title}", jobs(job), cpu=False,
                          before=lambda _: await_children())
        await_children()
        bench.compare(f"{what}, until nothing is left", jobs(finish))

    home = bench.scratch / "home"
    for who, user in ("as root", 0), ("rootless", 65534):
        switch = NOBODY if user else []
        race(f"`jail` {who}", switch, ["--strict", *binds, "--tmpfs", "/tmp", "--proc", "/proc"])
        spawn("git", "init", "-q", home / "project")
        spawn("chown", "-R", f"{user}:{user}", home)
        race(f"`jail --project` {who}",
             [*switch, "env", "--chdir", str(home / "project"), f"HOME={home}"], ["--project"])
        shutil.rmtree(home)


def same_mounts(command: list[str]) -> list[str]:
    """bubblewrap's flags for the mounts and links that a jail has."""
    flags = ["--dev", "/dev"]
    script = "cat /proc/self/mountinfo; echo; find / -maxdepth 1 -type l -printf '%l %p\\n'"
    table, links = (subprocess.check_output([*command, "/usr/bin/sh", "-c", script], text=True)
                    .split("\n\n"))
    for line in table.splitlines():
        source, target, options = line.split()[3:6]
        kind = line.split(" - ")[1].split()[0]
        if target == "/" or target.startswith("/dev/"):
            continue
        if kind == "proc":
            flags += ["--proc", target]
        elif kind == "tmpfs" and source == "/":
            flags += ["--tmpfs", target]
        else:
            # .git/commondir exists only while the jail runs, so bubblewrap is spared that one.
            flags += ["--ro-bind-try" if options.startswith("ro") else "--bind",
                      os.devnull if source == "/null" else target, target]
    return flags + [word for line in links.splitlines() for word in ("--symlink", *line.split())]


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
