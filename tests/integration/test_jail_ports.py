"""`stockade jail --publish` and `--host-port`."""

import hashlib
import random
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import host

# Answers each connection with the digest of all that it sent, until its input ends.
SERVER = """
import hashlib, socket, socketserver, sys, threading
class Digest(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(hashlib.sha256(self.rfile.read()).digest())
socketserver.TCPServer.address_family = socket.AF_INET6 if ':' in sys.argv[1] else socket.AF_INET
socketserver.TCPServer.request_queue_size = 128
server = socketserver.ThreadingTCPServer((sys.argv[1], 8000), Digest)
threading.Thread(target=server.serve_forever, daemon=True).start()
print('up', flush=True)
sys.stdin.read()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), host.PATIENCE) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(host.PATIENCE)
        yield listener


@pytest.mark.parametrize("address, flags", [("127.0.0.1", []), ("::1", []),
                                            ("0.0.0.0", ["--egress", "none"])])
def test_a_published_port_reaches_the_server_inside(project, address, flags):
    port = free_port()
    before = host.live_processes()
    with project.popen(["python3", "-c", SERVER, address], "--publish", f"{port}:8000", *flags,
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        bodies = list(map(random.Random(1).randbytes, [0, 8 << 20] + [9] * 30))
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda body: exchange(port, body), bodies))
        assert answers == [hashlib.sha256(body).digest() for body in bodies]
        listening = subprocess.check_output(["ss", "-Hltn", f"sport = {port}"], text=True)
        assert {line.split()[3] for line in listening.splitlines()} == {f"127.0.0.1:{port}",
                                                                        f"[::1]:{port}"}
    assert process.returncode == 0 and host.live_processes() <= before


def test_without_a_server_the_client_is_reset_and_a_kill_frees_the_port(jail):
    port = free_port()
    before = host.live_processes()
    with jail.runtime.popen(*jail.words("echo up; read x", "--publish", port),
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        with pytest.raises(ConnectionResetError):
            with socket.create_connection(("127.0.0.1", port), host.PATIENCE) as client:
                client.recv(1)
        process.kill()
    host.eventually(lambda: host.live_processes() <= before, "the relay's end")


@pytest.mark.parametrize("egress", [[], ["--egress", "none"]])
def test_only_the_chosen_port_of_the_host_is_reached(jail, server, egress):
    port = server.getsockname()[1]
    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = ["--host-port", port, *egress]
        assert jail.attempt("tcp", other.getsockname()[1], flags=flags) == "ECONNREFUSED"
    assert jail.attempt("tcp", port, flags=egress) == "ECONNREFUSED"
    assert jail.attempt("tcp", port, flags=flags) == "ok"
    server.accept()[0].close()


def test_what_the_program_sent_last_is_delivered(project, server):
    received = []

    def receive():
        with server.accept()[0] as connection:
            received.append(len(connection.makefile("rb").read()))

    reader = threading.Thread(target=receive)
    reader.start()
    project("head -c 4000000 /dev/zero >/dev/tcp/localhost/5432",
            "--host-port", f"{server.getsockname()[1]}:5432")
    reader.join()
    assert received == [4000000]


def test_an_egress_rule_for_loopback_opens_that_port(jail, server):
    port = server.getsockname()[1]
    rule = f"127.0.0.1:{port}"
    assert jail.attempt("tcp", port, flags=["--egress", rule]) == "ok"
    server.accept()[0].close()
    probe = ["/bin/probe", "attempt", "tcp", port]
    assert "127.0.0.1:PORT" in jail(probe, "--egress", f"localhost:{port}").stderr
    jail.runtime.set_operator_config({"floor": {"egress": "example.com"}})
    result = jail(probe, "--egress", rule)
    assert result.stdout == "ECONNREFUSED\n" and "stays closed" in result.stderr


def test_a_private_range_opens_no_port_of_loopback(jail, server):
    port = server.getsockname()[1]
    rule = f"127.0.0.1:{port}"
    assert jail.attempt("tcp", port, flags=["--egress", f"private:{rule}"]) == "ECONNREFUSED"
    jail.runtime.set_operator_config({"floor": {"egress": "private:127.0.0.0/8"}})
    assert jail.attempt("tcp", port, flags=["--egress", rule]) == "ECONNREFUSED"
    jail.runtime.set_operator_config({"floor": {"egress": rule}})
    assert jail.attempt("tcp", port, flags=["--egress", rule]) == "ok"


@pytest.mark.parametrize("flags, phrase", [
    (["--publish", "0"], "from 1 to 65535"),
    (["--publish", "65536"], "from 1 to 65535"),
    (["--publish", "0.0.0.0:80:80"], "HOST_PORT:JAIL_PORT"),
    (["--host-port", "http"], "--host-port"),
    (["--publish", "8000", "--share-net"], "--share-net"),
    (["--publish", "8000:80", "--host-port", "8000"], "both use port 8000"),
    (["--host-port", "1:80", "--host-port", "2:80"], "address already in use"),
])
def test_bad_ports_are_refused(root_jail, flags, phrase):
    assert root_jail(["/bin/true"], *flags, check=False).assert_refused(phrase).status == 125


def test_a_port_in_use_is_refused(jail, server):
    port = server.getsockname()[1]
    jail(["/bin/true"], "--publish", port, check=False).assert_refused(
        "--publish", f"127.0.0.1:{port}", "address already in use")
