"""What the integration tests share. The fixtures are in conftest.py."""

from .bundle import Bundle, Container, bind, tmpfs
from .host import cgroup_mode, eventually, is_alive, process_status
from .runtime import FIXTURES, PROBE, PROJECT, RUNTIME, SANITIZED, UNPRIVILEGED, Result, Runtime

__all__ = ["FIXTURES", "PROBE", "PROJECT", "RUNTIME", "SANITIZED", "UNPRIVILEGED", "Bundle",
           "Container", "Result", "Runtime", "bind", "cgroup_mode", "eventually", "is_alive",
           "process_status", "tmpfs"]
