"""`stockade jail` from an interactive shell: its own terminal, job control and resizing."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios

import pytest

from harness import host


class Shell:
    """An interactive bash on a new terminal, in which `$jail` starts a project jail."""

    def __init__(self, project):
        self.master, peer = os.openpty()
        self.resize(24, 200)
        self.name = os.ttyname(peer)
        self.unread = ""
        runtime = project.runtime
        ids = {} if runtime.user is None else {"user": runtime.user, "group": runtime.user}
        env = {**runtime.env, "PS1": "outer> ", "TERM": "dumb", "TOKEN": "caller-secret",
               "jail": " ".join(runtime.argv("jail", "--project", "--env", "PS1=inner>"))}
        self.process = subprocess.Popen(["setsid", "--ctty", "bash", "--norc", "--noediting", "-b"],
                                        stdin=peer, stdout=peer, stderr=peer, cwd=project.path,
                                        env=env, **ids)
        os.close(peer)
        self.expect("outer> ")

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def is_raw(self):
        return not termios.tcgetattr(self.master)[3] & termios.ICANON

    def expect(self, pattern):
        """Waits for the pattern, and returns the output up to its end."""
        while not (match := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], host.PATIENCE)[0], (pattern, self.unread)
            self.unread += os.read(self.master, 65536).decode()
        seen, self.unread = self.unread[:match.end()], self.unread[match.end():]
        return seen

    def type(self, keys, until):
        os.write(self.master, keys.encode())
        return self.expect(until)

    def enter_jail(self):
        self.type("$jail -- bash --norc --noediting\n", "inner>")


@pytest.fixture
def shell(project):
    before = host.live_processes()
    shell = Shell(project)
    yield shell
    os.close(shell.master)
    shell.process.wait(host.PATIENCE)
    host.eventually(lambda: host.live_processes() <= before, "the jail's end after the hang-up")


def test_a_shell_has_its_own_terminal_with_job_control(shell):
    shell.enter_jail()
    outer_device = os.stat(shell.name).st_dev
    shell.type("echo tty=$(stat -Lc %d /dev/stdin) >/dev/tty\n", rf"tty=(?!{outer_device}\r)\d+\r")
    shell.type("sh -c 'echo started-$0; read x; echo got-$x' 1\n", "started-1")
    shell.type("\x1a", "(?s)Stopped.*inner>")
    shell.type("fg\n", "read x")
    shell.type("more\n", "(?s)got-more.*inner>")
    shell.type("sh -c 'echo started-$0; exec sleep 3600' 2\n", "started-2")
    shell.type("\x03", "inner>")
    shell.type("exit 7\n", "outer> ")
    assert not shell.is_raw()
    shell.type("echo status=$?\n", "status=7")


def test_the_size_and_the_keys_follow_the_callers(shell):
    shell.type("stty erase ^H\n", "outer> ")
    shell.enter_jail()
    shell.type("stty -a\n", r"(?s)rows 24; columns 200;.* erase = \^H.*inner>")
    shell.type("sh -c 'trap \"stty size; exit\" WINCH; echo up-$0; while sleep .1; do :; done' 1\n",
               "up-1")
    shell.resize(50, 120)
    shell.expect("50 120")


def test_ctrl_z_suspends_a_plain_program_to_the_callers_shell(shell):
    shell.type("$jail -- sh -c 'echo started-$0; read x; echo got-$x; exec sleep 3600' 1\n",
               "started-1")
    host.eventually(shell.is_raw)
    shell.type("\x1a", "(?s)Stopped.*outer> ")
    assert not shell.is_raw()
    shell.type("fg\n", "read x")
    host.eventually(shell.is_raw)
    shell.type("more\n", "got-more")
    shell.type("\x03", "outer> ")
    shell.type("echo status=$?\n", "status=130")


def test_a_background_jail_leaves_the_keyboard_alone(shell):
    shell.type("$jail -- sh -c 'echo started-$0; read x; echo got-$x' 1 &\n", "started-1")
    assert not shell.is_raw()
    shell.type("echo outer-$((1 + 1))\n", "outer-2")
    shell.type("fg\n", "read x")
    host.eventually(shell.is_raw)
    shell.type("more\n", "got-more")


def test_a_disowned_jail_outlives_its_shell(shell, project):
    shell.type("$jail -- sh -c 'echo started-$0; until [ -e go ]; do sleep .1; done; sleep .5;"
               " touch finished' 1 & disown\n", "started-1")
    os.write(shell.master, b"exit\n")
    shell.process.wait(host.PATIENCE)
    (project.path / "go").touch()
    host.eventually((project.path / "finished").exists)


def test_redirections_are_kept(shell, project):
    shell.type("$jail -- sh -c 'test -t 1 && echo error >&2' 2>errors; echo status=$?\n",
               "status=0")
    assert (project.path / "errors").read_text() == "error\n"
    shell.type("$jail -- printf 'a\\nb' >output; echo status=$?\n", "status=0")
    assert (project.path / "output").read_bytes() == b"a\nb"


def test_the_jail_cannot_type_or_read_the_callers_variables(shell):
    shell.enter_jail()
    shell.type("python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\"x\")'\n",
               "(?s)Operation not permitted.*inner>")
    seen = shell.type("cat /proc/[0-9]*/environ; ls /dev/pts\n", r"\b0\s+ptmx")
    assert "caller-secret" not in seen and "Permission denied" in seen


def test_a_program_that_cannot_start_is_reported(shell, project):
    project.outside("echo '#!/no/such' >script; chmod +x script")
    shell.type("$jail -- ./script; echo status=$?\n", "(?s)interpreter '/no/such'.*status=125")
    assert not shell.is_raw()
