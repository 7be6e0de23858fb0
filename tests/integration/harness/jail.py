"""Runs programs under `stockade jail`, and without it for comparison."""

import json
import os
import shutil
import subprocess

import pytest

from .bundle import make_rootfs
from .host import PATIENCE, libc
from .runtime import PROBE, Result


def limited(kind, capable=False):
    """A wrapper in whose own user namespace the kernel refuses new namespaces of that kind."""
    drop = "" if capable else "setpriv --securebits +noroot"
    return ["unshare", "-Ur", "sh", "-c",
            f'echo 0 >/proc/sys/user/max_{kind}_namespaces && exec {drop} "$@"', "sh"]


def answering(call, answer):
    """A wrapper under which a system call is not made, and gets that answer from strace."""
    return ["strace", "-f", "-o", os.devnull, "-E", "LSAN_OPTIONS=detect_leaks=0",
            "-e", f"trace={call}", "-e", f"inject={call}:{answer}"]


def need_landlock(abi=1):
    create_ruleset, ask_version = 444, 1
    try:
        found = libc("syscall", create_ruleset, None, 0, ask_version)
    except OSError:
        found = 0
    if found < abi:
        pytest.skip(f"needs Landlock ABI {abi}")


def outcomes(report):
    return {layer["name"]: layer["outcome"] for layer in report["layers"]}


class Jail:
    """Has busybox and the probe at /bin, and the writable folder `shared` at /shared."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.folder = runtime.folder
        make_rootfs(self.folder / "files")
        self.bin = self.folder / "files/bin"
        self.shared = self.folder / "shared"
        self.shared.mkdir()
        self.shared.chmod(0o777)
        self.flags = ["--ro-bind", self.bin, "/bin", "--bind", self.shared, "/shared"]
        self.report_path = self.shared / "report.json"

    def words(self, program, *flags):
        program = ["/bin/sh", "-c", program] if isinstance(program, str) else program
        return ["jail", *self.flags, *flags, "--", *program]

    def __call__(self, program, *flags, **options):
        return self.runtime(*self.words(program, *flags), **options)

    def output(self, program, *flags, **options):
        return self(program, *flags, **options).stdout.strip()

    def report(self, *flags, **options):
        self(["/bin/true"], "--report", self.report_path, *flags, **options)
        return json.loads(self.report_path.read_text())

    def attempt(self, *words, flags=(), **options):
        return self.output(["/bin/probe", "attempt", *words], *flags, **options)

    def unjailed(self, *words, **options):
        """The same attempt by the same user, with no jail."""
        return self.run([self.bin / "probe", "attempt", *words], **options).stdout.strip()

    def run(self, words, env=None, **options):
        """Any program, as the jail's caller."""
        if (user := self.runtime.user) is not None:
            options.update(user=user, group=user, extra_groups=[])
        argv = [str(word) for word in [*self.runtime.wrapper, *words]]
        options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE,
                              cwd=self.folder, env={**self.runtime.env, **(env or {})}, **options)
        return Result(argv, done.returncode, done.stdout, done.stderr)

    def secret(self):
        """A file outside the binds that every user may read and write."""
        path = self.folder / "secret"
        path.write_text("secret")
        path.chmod(0o666)
        return path

    def built(self, name):
        """A copy, which the caller can reach, of a program in the build folder."""
        path = PROBE.parents[2] / name
        if not os.access(path, os.X_OK):
            pytest.skip(f"{path} is not built")
        return shutil.copy(path, self.folder)


class Project:
    """The folder ~/src/app of the runtime's user, who has a key and another project."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.home = runtime.folder
        self.path = self.home / "src/app"
        runtime.env["PATH"] = "/usr/bin:/bin"
        self.outside("mkdir -p .ssh src/app src/other; echo key >.ssh/id; echo x >src/other/file",
                     cwd=self.home)

    def words(self, script, *flags):
        program = ["bash", "-c", script] if isinstance(script, str) else script
        return ["jail", "--project", *flags, "--", *program]

    def __call__(self, script, *flags, **options):
        return self.runtime(*self.words(script, *flags), **{"cwd": self.path, **options})

    def output(self, script, *flags, **options):
        return self(script, *flags, **options).stdout.strip()

    def popen(self, script, *flags, **options):
        return self.runtime.popen(*self.words(script, *flags), cwd=self.path, **options)

    def outside(self, script, cwd=None):
        """Runs a script as the same user with no jail, and returns its output."""
        user = self.runtime.user
        ids = {} if user is None else {"user": user, "group": user, "extra_groups": []}
        return subprocess.run(["bash", "-ec", script], cwd=cwd or self.path, env=self.runtime.env,
                              stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE,
                              **ids).stdout.strip()
