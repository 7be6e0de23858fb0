"""Programs in the place of QEMU or virtiofsd, which show what the host does with a hostile guest
without booting one."""

import struct

REQUEST, REPLY, EXITED, LAYER = 4, 10, 12, 16
CREATE, PREPARE, START, SIGNAL_ALL, UPDATE, INSPECT, LIST = 0, 1, 2, 4, 5, 6, 7

# It answers the monitor as QEMU would, and has the guest's end of the link.
QEMU = """
import os, socket, struct, sys, time
fds = {word.split(",")[1]: int(word.split("=")[2]) for word in sys.argv if word[:7] == "socket,"}
for command in range(2):
    os.read(fds["id=monitor"], 100)
    os.write(fds["id=monitor"], b'{"return": {}}')
link = open(fds["id=link"], "rb")
"""
SERVE = f"""
while True:
    kind, operation, _, session, _, size = struct.unpack("=BBHIII", link.read(16))
    link.read(size)
    for frame in answers.get(operation, [done]) if kind == {REQUEST} else []:
        os.write(link.fileno(), frame[:4] + struct.pack("=I", session) + frame[8:])
"""


def frame(kind, payload=b"", value=0, size=None, index=0):
    return struct.pack("=BBHIII", kind, index, 0x5301, 0, value, size or len(payload)) + payload


def write_program(folder, script):
    program = folder / "impostor/bin/program"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/usr/bin/python3 -S\n{script}")
    program.chmod(0o755)
    return str(program)


def sending(folder, expression, first=""):
    """A QEMU that runs `first`, and whose guest then sends the value of `expression`."""
    return write_program(
        folder, f"{QEMU}{first}\nos.write(link.fileno(), {expression})\ntime.sleep(999)\n")


def answering(folder, answers=None):
    """A QEMU whose guest sends these frames for an operation, and success for any other."""
    return write_program(folder, f"{QEMU}answers, done = {(answers or {}, frame(REPLY))!r}{SERVE}")
