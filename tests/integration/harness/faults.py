"""Runs a command of the runtime with one fault, through the probe's `inject`."""

import errno
from collections import Counter, namedtuple

from . import syscalls
from .runtime import PROBE, SANITIZED

# `process` is a place in the family tree, such as "0.2". `kind` is an errno's name or a kill.
Fault = namedtuple("Fault", "process syscall occurrence kind")
NO_FAULT = Fault("none", "read", 0, "kill")

# EPERM is there because fallbacks start from it, and must keep the restriction.
ERRORS = ["EIO", "EPERM"]
# These cannot fail when their arguments are valid, and glibc relies on that.
INFALLIBLE = {"brk", "exit", "exit_group", "getegid", "geteuid", "getgid", "getpid", "getppid",
              "gettid", "getuid", "rt_sigprocmask", "rt_sigreturn", "set_tid_address", "umask"}
if SANITIZED:
    # ASan's allocator ends the program when one of these fails, so none of our code would run.
    INFALLIBLE |= {"mmap", "munmap"}


class Injector:
    def __init__(self, runtime):
        self.runtime = runtime
        self.log = runtime.folder / "inject.log"

    def run(self, fault, *words, **options):
        kind = getattr(errno, fault.kind, fault.kind)
        self.runtime.wrapper = [PROBE, "inject", self.log, fault.process,
                                syscalls.number(fault.syscall), fault.occurrence, kind]
        try:
            return self.runtime(*words, check=False, **options)
        finally:
            self.runtime.wrapper = []

    def fired(self):
        return " fired\n" in self.log.read_text()

    def possible_faults(self):
        """All faults of the last command. A companion program that outlives it counts only
        until then; the container's process counts until it becomes the program."""
        faults, seen, companions, ended = [], Counter(), set(), False
        for process, event in map(str.split, self.log.read_text().splitlines()):
            ended = ended or (process, event) == ("0", "exit")
            if event == "exec":
                companions.add(process)
            if not event.isdigit() or (name := syscalls.name(int(event))).isdigit():
                continue
            if ended and any(f"{process}.".startswith(f"{each}.") for each in companions - {"0"}):
                continue
            seen[process, name] += 1
            kinds = ["kill-program"] * (not ended) + ["kill"] * (process != "0") \
                + ERRORS * (name not in INFALLIBLE)
            faults += [Fault(process, name, seen[process, name], kind) for kind in kinds]
        return faults
