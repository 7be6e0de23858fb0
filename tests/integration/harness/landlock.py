"""What the Landlock tests share."""

import contextlib
import ctypes
import os
import subprocess

import pytest

from . import host

KEY = "io.stockade.landlock"


def _kernel_abi():
    create_ruleset, version, errata, signal_scope_fixed = 444, 1, 2, 2
    call = ctypes.CDLL(None).syscall
    abi, fixed = (max(call(create_ruleset, None, ctypes.c_size_t(0), question), 0)
                  for question in (version, errata))
    return 5 if abi == 6 and not fixed & signal_scope_fixed else abi


ABI = _kernel_abi()
# Starts a policy under which the bundle's programs run, on any kernel.
BASE = "rx:/bin" if ABI >= 3 else f"rx:/bin abi={ABI}"


def needs_abi(abi):
    return pytest.mark.skipif(ABI < abi, reason=f"needs Landlock ABI {abi}")


def processes_named(*names):
    return [pid for pid in host.live_processes()
            if host.read_process_file(pid, "comm").strip() in names]


def await_no_watcher():
    host.eventually(lambda: not processes_named("stockade-learn", "stockade-log", "stockade-spare"),
                    "the watchers to end")


@contextlib.contextmanager
def watched(bundle):
    """Gives the bundle a log folder. Afterwards its watchers must end with its containers."""
    bundle.runtime.set_operator_config({"logDir": str(bundle.runtime.folder / "logs")})
    yield bundle
    for id in bundle.runtime.ids():
        bundle.runtime("delete", "--force", id)
    await_no_watcher()


def put(bundle, *names):
    """Makes files in the root, or directories for names that end in a slash."""
    for name in names:
        path = bundle.rootfs / name.lstrip("/")
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_text("content\n")
    give_to_owner(bundle)


def give_to_owner(bundle):
    owner = os.stat(bundle.rootfs).st_uid
    subprocess.run(["chown", "-hR", f"{owner}:{owner}", bundle.rootfs], check=True)


def probing(expected):
    """The program that tries each key of `expected`."""
    return ["probe", "access", *expected]


def assert_outcomes(result, expected):
    assert dict(zip(expected, result.stdout.split())) == expected, result
