"""Fixtures of the egress tests, which run in the namespaces of conformance/support/internet.py."""

import json
import os
import socket
import struct
import sys
from pathlib import Path

import pytest

from . import host
from .bundle import bind
from .runtime import PROJECT

sys.path.append(str(PROJECT))

from conformance.support import internet as net  # noqa: E402

KEY = "io.stockade.egress"
A, AAAA, TXT = 1, 28, 16
NXDOMAIN = 3


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    if missing := net.missing_programs():
        pytest.skip(f"needs {', '.join(missing)}")
    with net.Internet(tmp_path_factory.mktemp("internet")) as world:
        yield world


@pytest.fixture
def offline(internet, runtime):
    """Every egress test uses it: it runs inside `internet`, and keeps its logs to itself."""
    configure(runtime)


@pytest.fixture
def pod(internet, make_bundle):
    return Pod(internet, make_bundle)


def configure(runtime, **settings):
    runtime.set_operator_config({"logDir": str(runtime.folder / "logs"), **settings})


def lend_host_programs(bundle):
    """The host's curl, Python and so on, read-only, with the host's certificates."""
    bundle.mounts.extend([bind("/usr", "/usr", "ro"), bind(net.BUNDLE, net.BUNDLE, "ro")])
    bundle.process["env"] = ["PATH=/bin:/usr/bin"]
    (bundle.rootfs / "etc/ssl/certs").mkdir(parents=True)
    (bundle.rootfs / "etc/ssl/certs/ca-certificates.crt").write_text(net.BUNDLE.read_text())
    for name in "lib", "lib64":
        (bundle.rootfs / name).symlink_to(f"usr/{name}")


def proxies():
    return [pid for pid in host.live_processes()
            if host.read_process_file(pid, "comm").strip() == "stockade-egress"
            and host.process_status(pid)["Seccomp"] == "2"]


def monitor_of(proxy):
    return int(host.process_status(proxy)["PPid"])


def events(runtime, id):
    lines = runtime("egress", "log", "--format", "json", id).stdout.splitlines()
    return [json.loads(line) for line in lines]


def question(name, kind=A):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def receive_all(peer):
    """Up to the end of the stream, or a reset."""
    received = b""
    try:
        while data := peer.recv(1 << 16):
            received += data
    except ConnectionResetError:
        pass
    return received


class Pod:
    """A network namespace as CNI prepares it. Tests put containers in it, and sockets."""

    def __init__(self, internet, make_bundle):
        self.netns, self.address = internet.add_container_netns()
        self.make_bundle = make_bundle
        self.resolv_conf = f"nameserver {net.RESOLVER}\n"

    def bundle(self, policy=None):
        bundle = self.make_bundle()
        bundle.set_namespace("network", self.netns)
        if policy is not None:
            bundle.annotations[KEY] = policy
        (bundle.path / "resolv.conf").write_text(self.resolv_conf)
        bundle.mounts.append(bind(bundle.path / "resolv.conf", "/etc/resolv.conf", "ro"))
        lend_host_programs(bundle)
        return bundle

    def start(self, policy=None):
        self.container = self.bundle(policy).start()
        return self.container

    def socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        with net.entered(self.netns):
            made = socket.socket(family, kind, protocol)
        made.settimeout(host.PATIENCE)
        return made

    def ask(self, name, kind=A, server=net.RESOLVER):
        """The status of the reply, and the address in it if there is one."""
        family = socket.AF_INET6 if ":" in server else socket.AF_INET
        with self.socket(family, socket.SOCK_DGRAM) as client:
            client.connect((server, 53))
            client.send(question(name, kind))
            reply = client.recv(512)
        if reply[7] == 0:
            return reply[3] & 15, None
        family, size = (socket.AF_INET, 4) if kind == A else (socket.AF_INET6, 16)
        return reply[3] & 15, socket.inet_ntop(family, reply[-size:])

    def connect(self, target, port):
        address = self.ask(target)[1] if target[-1].isalpha() and ":" not in target else target
        peer = self.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        peer.connect((address, port))
        return peer

    def exchange(self, target, port, data):
        """Sends `data`, and returns all that comes back before the connection ends."""
        with self.connect(target, port) as peer:
            peer.sendall(data)
            return receive_all(peer)

    def get(self, target, port=80, name=None):
        request = f"GET / HTTP/1.1\r\nHost: {name or target}\r\nConnection: close\r\n\r\n"
        return self.exchange(target, port, request.encode()).decode()

    def curl(self, *words, check=True):
        return self.container.exec(["curl", "-sS", *words], check=check)

    def events(self):
        return events(self.container.runtime, self.container.id)

    def await_event(self, **fields):
        """The first event of the audit log that has these fields."""
        def matching():
            return [event for event in self.events() if fields.items() <= event.items()]

        host.eventually(matching, f"an event with {fields}")
        return matching()[0]

    def tables(self):
        with net.entered(self.netns):
            return net.run("nft", "list", "tables").stdout.split()[2::3]

    def descriptors_of_proxy(self):
        [proxy] = proxies()
        return list(Path(f"/proc/{proxy}/fd").iterdir())
