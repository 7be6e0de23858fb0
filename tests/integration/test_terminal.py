"""Terminals: handed over a console socket, or relayed in the foreground."""

import fcntl
import os
import select
import signal
import socket
import struct
import termios

import pytest

from harness import host
from harness.bundle import new_id

DESCRIBE = "tty; stty size; stat -c %u $(tty); : </dev/tty && echo END; exec sleep 3600"


def read_until(master, end):
    seen = ""
    while end not in seen:
        assert select.select([master], [], [], host.PATIENCE)[0], seen
        seen += os.read(master, 65536).decode()
    return seen


@pytest.fixture
def listener(tmp_path):
    """A listening socket's path, and a function that receives a descriptor from it."""
    received = []
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "socket"))
        (tmp_path / "socket").chmod(0o777)
        server.listen()
        server.settimeout(host.PATIENCE)

        def receive():
            with server.accept()[0] as connection:
                [descriptor] = socket.recv_fds(connection, 4096, 2)[1]
            received.append(descriptor)
            return descriptor

        yield tmp_path / "socket", receive
    for descriptor in received:
        os.close(descriptor)


@pytest.mark.parametrize("user_namespace", [False, True])
def test_create_hands_over_a_terminal_of_the_container(bundle, listener, user_namespace):
    path, receive = listener
    if user_namespace:
        bundle.use_user_namespace()
    bundle.process.update(terminal=True, consoleSize={"height": 31, "width": 117},
                          user={"uid": 1000, "gid": 1000})
    container = bundle.start(DESCRIBE, "--console-socket", path)
    assert read_until(receive(), "END").split() == ["/dev/pts/0", "31", "117", "1000", "END"]
    assert container.exec("stat -c %t:%T /dev/console").stdout == "88:0\n"


def test_exec_hands_over_a_terminal_and_leaves_the_console_alone(bundle, listener):
    path, receive = listener
    container = bundle.start()
    container.exec_process(DESCRIBE, "--detach", "--console-socket", path, terminal=True,
                           consoleSize={"height": 5, "width": 6})
    assert read_until(receive(), "END").split() == ["/dev/pts/0", "5", "6", "0", "END"]
    assert "console" not in container.exec("ls /dev").stdout


def test_a_detached_terminal_and_a_console_socket_need_each_other(bundle, listener, tmp_path):
    bundle.refused("console", flags=["--console-socket", listener[0]])
    bundle.process["terminal"] = True
    bundle.refused("console")
    bundle.refused("missing", flags=["--console-socket", tmp_path / "missing"])


def test_console_size_is_ignored_without_a_terminal(bundle):
    bundle.process["consoleSize"] = {"height": 31, "width": 117}
    assert bundle.output("tty; true") == "not a tty"


def test_a_pidfd_is_handed_over(bundle, listener):
    path, receive = listener
    container = bundle.start(None, "--pidfd-socket", path)
    signal.pidfd_send_signal(receive(), signal.SIGKILL)
    assert container.wait() == ""


def resize(terminal, rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


@pytest.fixture(params=["run", "exec"])
def interactive(request, bundle, runtime, background):
    """Starts a script in the foreground of a terminal of 24 by 80."""
    master, slave = os.openpty()
    resize(master, 24, 80)

    def start(script):
        if request.param == "run":
            bundle.process["terminal"] = True
            words = ["run", "-b", bundle.write(script), new_id()]
        else:
            words = ["exec", "--tty", bundle.start().id, "sh", "-c", script]
        return background(runtime.popen(
            *words, stdin=slave, stdout=slave, stderr=slave, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)))

    yield master, start
    os.close(master)
    os.close(slave)


def test_the_foreground_terminal_is_raw_follows_resizes_and_is_restored(interactive):
    master, start = interactive
    before = termios.tcgetattr(master)
    process = start("trap 'stty size' WINCH; trap 'exit 9' INT; read word; echo got $word; "
                    "stty size; while :; do sleep 1 & wait; done")
    host.eventually(lambda: not termios.tcgetattr(master)[3] & termios.ICANON)
    os.write(master, b"typed\r")
    assert "got typed" in read_until(master, "24 80")
    resize(master, 50, 132)
    read_until(master, "50 132")
    os.write(master, b"\x03")
    assert process.wait(host.PATIENCE) == 9
    assert termios.tcgetattr(master) == before


def test_all_output_arrives_before_the_exit(interactive):
    master, start = interactive
    process = start("seq 20000; echo END")
    assert read_until(master, "END").split() == [*map(str, range(1, 20001)), "END"]
    assert process.wait(host.PATIENCE) == 0


def test_a_foreground_terminal_works_with_piped_input(bundle):
    bundle.process["terminal"] = True
    assert "got typed" in bundle.output("read word; echo got $word", input="typed\n")


def test_the_foreground_outlasts_a_console_that_is_closed_and_reopened(bundle):
    bundle.process["terminal"] = True
    seen = bundle.output("exec <&- >&- 2>&-; sleep 0.3; exec >/dev/console; seq 50000")
    assert seen.split()[-1] == "50000"


def test_captured_output_of_a_terminal_has_the_programs_own_line_ends(bundle):
    program = ["printf", "one\\ntwo\\r\\n"]
    assert bundle.start().exec(program, "--tty").stdout == "one\ntwo\r\n"
    bundle.process["terminal"] = True
    assert bundle.run(program).stdout == "one\ntwo\r\n"
