"""Finds what the runtime has left behind."""

import contextlib
import os
import signal

from conformance.support.sandbox import remove_cgroup

from . import host
from .bundle import ID_PREFIX


class Watch:
    """Compares the machine with how it was when the watch was made."""

    def __init__(self, runtime, shared_host):
        self.runtime = runtime
        self.shared_host = shared_host
        self.processes = host.processes()

    def new_processes(self):
        """Without the test's own children, which are for it to end."""
        def suspect(pid):
            if self.shared_host:
                return any(ID_PREFIX in host.read_process_file(pid, name)
                           for name in ("cgroup", "cmdline"))
            return not self._descends_from_us(pid)

        return [pid for pid in host.processes() - self.processes
                if host.is_alive(pid) and suspect(pid)]

    def find(self):
        """One line for each leftover."""
        # A process that was killed takes a moment to go.
        with contextlib.suppress(AssertionError):
            host.eventually(lambda: not self.new_processes(), patience=host.PATIENCE / 10)
        places = (f"{self.runtime.root}/", f"{self.runtime.folder}/bundle")
        return [
            *(f"state {id}" for id in self.runtime.ids()),
            *(f"cgroup {path}" for path in host.cgroups_named(ID_PREFIX)),
            *(f"process {pid} {host.read_process_file(pid, 'cmdline')}"
              for pid in self.new_processes()),
            *(f"mount {each.target}" for each in host.mounts()
              if each.target.startswith(places) and each.target not in made_by_tests),
        ]

    def sweep_up(self):
        """Keeps one failure from failing the tests after it."""
        groups = host.cgroups_named(ID_PREFIX)
        for group in groups:
            if (group / "freezer.state").exists():
                (group / "freezer.state").write_text("THAWED")
        for pid in self.new_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for group in groups:
            remove_cgroup(group)

    @staticmethod
    def _descends_from_us(pid):
        while pid > 1 and pid != os.getpid():
            pid = int(host.parse_status(host.read_process_file(pid, "status")).get("PPid", 0))
        return pid == os.getpid()


# The targets of the `mount` fixture.
made_by_tests = []
