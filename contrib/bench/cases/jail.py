"""`stockade jail` against bubblewrap, with the same namespaces and binds."""

import os
import shutil

from conformance.support.shell import Word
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
    shared = [*binds, "--tmpfs", "/tmp", "--proc", "/proc", "--", "/usr/bin/true"]
    # What the jail does unasked, but for its seccomp filter, which bubblewrap goes without.
    implied = ["--unshare-ipc", "--unshare-net", "--unshare-pid", "--new-session",
               "--die-with-parent", "--cap-drop", "ALL",
               *(word for name in ("null", "zero", "urandom")
                 for word in ("--dev-bind", f"/dev/{name}", f"/dev/{name}"))]

    # No CPU time: bubblewrap exits without waiting for its children, so theirs would be left out.
    def race(title: str, *prefix: Word) -> None:
        bench.compare(title, {
            "bubblewrap": lambda: spawn(*prefix, bubblewrap, *implied, *shared),
            bench.ours.name: lambda: spawn(*prefix, stockade, "jail", "--strict", *shared)},
            cpu=False)

    race("`jail`, as root")
    race("`jail`, rootless", *NOBODY)
