"""Calls the runtime's command line."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .host import PATIENCE

PROJECT = Path(__file__).resolve().parents[3]
FIXTURES = PROJECT / "tests/fixtures"
RUNTIME = Path(os.environ.get("STOCKADE", PROJECT / "build/bin/stockade")).absolute()
PROBE = Path(os.environ.get("STOCKADE_PROBE", PROJECT / "build/tests/probe/probe")).absolute()
SANITIZED = RUNTIME.exists() and b"__asan_init" in RUNTIME.read_bytes()

UNPRIVILEGED = 65534  # The uid and gid of the rootless tests.
SUBORDINATE_IDS = 200000  # The first of that user's 65536.


@dataclass
class Result:
    argv: list
    status: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)

    def assert_ok(self):
        assert self.status == 0, self
        return self

    def assert_refused(self, *phrases):
        """A failure, not a crash, with one line on standard error that contains each phrase."""
        assert self.status > 0, self
        assert len(self.stderr.splitlines()) == 1, self
        message = self.stderr.replace('\\"', '"')
        for phrase in phrases:
            assert phrase in message, self
        return self


class Runtime:
    """The runtime with a state folder of its own: `runtime("state", id).json()`."""

    def __init__(self, folder, program=RUNTIME, user=None):
        self.folder = folder
        self.program = program
        self.user = user
        self.root = folder / "state"
        self.flags = []  # More global flags.
        self.wrapper = []  # A command to run it under, such as strace.
        self.env = {name: value for name, value in os.environ.items()
                    if name == "PATH" or name.endswith("SAN_OPTIONS")}
        self.env.update(HOME=str(folder), XDG_RUNTIME_DIR=str(folder))

    def argv(self, *args):
        words = [*self.wrapper, self.program, "--root", self.root, *self.flags, *args]
        return [str(word) for word in words]

    def popen(self, *args, env=None, **options):
        """Starts a command. `env` adds variables; the rest is subprocess.Popen's."""
        if self.user is not None:
            options.update(user=self.user, group=self.user, extra_groups=[])
        options = {"stdin": subprocess.DEVNULL, "cwd": self.folder, **options}
        env = {**self.env, **(env or {})}
        if SANITIZED and {"strace", "inject"} & set(self.wrapper):
            env["LSAN_OPTIONS"] = "detect_leaks=0"  # The check would have to trace it too.
        return subprocess.Popen(self.argv(*args), env=env, **options)

    def __call__(self, *args, check=True, input=None, output=None, **options):
        """Runs a command, which must succeed unless `check` is false.

        Its output goes to files, since a detached container would keep a pipe open. `output`
        names the one for standard output."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with open(output, "a+b") if output else tempfile.TemporaryFile("a+b") as stdout, \
                open(f"{output}.err", "w+b") if output else tempfile.TemporaryFile() as stderr:
            process = self.popen(*args, stdout=stdout, stderr=stderr, **options)
            try:
                process.communicate(input.encode() if isinstance(input, str) else input, PATIENCE)
            finally:
                process.kill()
                process.wait()
            result = Result(process.args, process.returncode, _text(stdout), _text(stderr))
        return result.assert_ok() if check else result

    def refuses(self, *args, saying=(), **options):
        """Runs a command that must fail with one line that contains the phrase or phrases."""
        phrases = [saying] if isinstance(saying, str) else saying
        return self(*args, check=False, **options).assert_refused(*phrases)

    def set_operator_config(self, settings):
        """Writes the operator config, and names it in every later command."""
        path = self.folder / "operator.json"
        path.write_text(settings if isinstance(settings, str) else json.dumps(settings))
        path.chmod(0o644)
        if self.user is not None:
            os.chown(path, self.user, self.user)
        if "--operator-config" not in self.flags:
            self.flags += ["--operator-config", path]
        return path

    def ids(self):
        """The containers that have a state folder."""
        names = os.listdir(self.root) if self.root.is_dir() else []
        return sorted(name for name in names if not name.startswith("."))


def _text(file):
    # pread leaves alone the offset, which a container may share.
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="surrogateescape")
