"""Running programs and waiting for them."""

import contextlib
import fcntl
import os
import select
import shlex
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Word = str | int | Path
Result = subprocess.CompletedProcess[str]

IN_LANE = "STOCKADE_LANE" in os.environ
# Only a hang should reach this, also on a loaded machine or under emulation.
PATIENCE = 600 if IN_LANE else 180


def run(*words: Word, check: bool = True, input: str = "", **options: Any) -> Result:
    """Runs a program to its end. Unless `check` is off, a failure raises, with the output."""
    argv = [str(word) for word in words]
    options.setdefault("timeout", PATIENCE)
    result = subprocess.run(argv, input=input, capture_output=True, text=True, errors="replace",
                            **options)
    if check and result.returncode != 0:
        raise AssertionError(f"{shlex.join(argv)}: status {result.returncode}\n"
                             f"{result.stdout}{result.stderr}")
    return result


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    """The first true value of `probe`."""
    deadline = time.monotonic() + seconds
    pause = 0.05
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
    return value


@contextlib.contextmanager
def daemon(log: Path, words: Sequence[Word], ready: Callable[[], object],
           env: Mapping[str, str] | None = None) -> Iterator[None]:
    """Runs a server for the length of the block, which begins once `ready` is true."""
    with open(log, "w") as output:
        process = subprocess.Popen([str(word) for word in words], stdin=subprocess.DEVNULL,
                                   stdout=output, stderr=output, env=env)

    def started() -> object:
        assert process.poll() is None, f"{words[0]} ended:\n{log.read_text()[-3000:]}"
        return ready()

    try:
        wait_for(f"{words[0]} (see {log})", started)
        yield
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        process.wait()


class Terminal:
    """A program on a terminal of 31 rows and 97 columns, as a person would use it."""

    def __init__(self, *words: Word) -> None:
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 31, 97, 0, 0))
        self.process = subprocess.Popen(["setsid", "--ctty", "--wait", *map(str, words)],
                                        stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.unread = ""

    def type(self, text: str) -> None:
        os.write(self.master, text.encode())

    def expect(self, text: str) -> None:
        """Reads the screen up to `text`."""
        while text not in self.unread:
            assert self._read(), f"no {text!r} in {self.unread!r}"
        self.unread = self.unread.split(text, 1)[1]

    def finish(self) -> int:
        while self._read():
            pass
        os.close(self.master)
        return self.process.wait(PATIENCE)

    def _read(self) -> bool:
        if not select.select([self.master], [], [], PATIENCE)[0]:
            return False
        try:
            self.unread += os.read(self.master, 4096).decode(errors="replace")
        except OSError:  # EIO: the other side has closed.
            return False
        return True
