"""Ways round an egress policy. Each works without one, and with one nothing reaches a server."""

import contextlib
import os
import signal
import socket
import ssl

import pytest

from harness import eventually, is_alive
from harness.egress import NXDOMAIN, configure, monitor_of, net, proxies, receive_all

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

POLICY = "api.example.com api.example.com:8080 *.example.org"
IPV6_FREEBIND, IPPROTO_MPTCP = 78, 262


def datagram(pod, address, port=net.ECHO_PORT):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with pod.socket(family, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"data", (address, port))


def hello(pod, target, name):
    context = ssl.create_default_context()
    context.check_hostname = False
    with pod.connect(target, 443) as peer:
        context.wrap_socket(peer, server_hostname=name).close()


def ping(pod):
    with net.entered(pod.netns), open("/proc/sys/net/ipv4/ping_group_range", "w") as allowed:
        allowed.write("0 0")
    with pod.socket(kind=socket.SOCK_DGRAM, protocol=socket.IPPROTO_ICMP) as sender:
        sender.sendto(b"\x08" + bytes(7), (net.PUBLIC, 0))


def multipath(pod):
    with pod.socket(protocol=IPPROTO_MPTCP) as peer:
        peer.connect((net.PUBLIC, 80))
        peer.sendall(b"\0\r\n\r\n")
        receive_all(peer)


def forged_reply(pod):
    """Sends itself a datagram "from" the server, so that the way to the server looks a reply."""
    with pod.socket(socket.AF_INET6, socket.SOCK_DGRAM) as real, \
            pod.socket(socket.AF_INET6, socket.SOCK_DGRAM) as forger:
        real.connect((net.PUBLIC6, net.ECHO_PORT))
        forger.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
        forger.bind((net.PUBLIC6, net.ECHO_PORT))
        with contextlib.suppress(PermissionError):
            forger.sendto(b"data", real.getsockname())
        real.send(b"data")


ATTEMPTS = {
    "raw address": lambda pod: pod.get(net.PUBLIC, name="api.example.com"),
    "raw address with an allowed SNI": lambda pod: hello(pod, net.PUBLIC, "api.example.com"),
    "raw IPv6 address": lambda pod: pod.get(net.PUBLIC6, name="api.example.com"),
    "IPv4 spelt as IPv6": lambda pod: pod.get(f"::ffff:{net.PUBLIC}", name="api.example.com"),
    "multipath TCP": multipath,
    "UDP": lambda pod: datagram(pod, net.PUBLIC),
    "UDP over IPv6": lambda pod: datagram(pod, net.PUBLIC6),
    "UDP to an allowed name": lambda pod: datagram(pod, pod.ask("api.example.com")[1], 443),
    "UDP as a forged reply": forged_reply,
    "ping": ping,
    "another DNS server": lambda pod: pod.ask("other.example.net", server=net.OTHER_RESOLVER),
    "wrong SNI": lambda pod: hello(pod, "api.example.com", "other.example.net"),
    "SNI of another allowed name": lambda pod: hello(pod, "api.example.com", "www.example.org"),
    "no SNI": lambda pod: hello(pod, "api.example.com", None),
    "wrong Host": lambda pod: pod.get("api.example.com", name="other.example.net"),
    "another protocol": lambda pod: pod.exchange("api.example.com", 80, b"SSH-2.0-x\r\n\r\n"),
    "another port": lambda pod: pod.exchange("api.example.com", net.GREETING_PORT, b"\0"),
    "private address": lambda pod: pod.get("private.example.org"),
    "link-local address": lambda pod: pod.get("link-local.example.org"),
    "unassigned synthetic address": lambda pod: pod.get("198.18.9.9", name="api.example.com"),
}


def test_nothing_arrives(pod, internet):
    def arrives(attempt):
        before = internet.arrivals()
        with contextlib.suppress(OSError):
            attempt(pod)
        return internet.arrivals() > before

    container = pod.start(POLICY)
    assert arrives(lambda pod: hello(pod, "api.example.com", "api.example.com"))
    assert [name for name, attempt in ATTEMPTS.items() if arrives(attempt)] == []
    container.delete()
    assert [name for name, attempt in ATTEMPTS.items() if not arrives(attempt)] == []


@pytest.mark.parametrize("name", ["private6", "embedded", "loopback", "synthetic"])
def test_a_name_cannot_lead_to_a_special_address(pod, internet, name):
    pod.start(POLICY)
    before = internet.arrivals()
    assert "is refused by the egress policy: the name resolves to" in pod.get(f"{name}.example.org")
    assert internet.arrivals() == before


def test_a_denied_name_never_leaves(pod, internet):
    pod.start(POLICY + " deny:blocked.example.org")
    before = len(internet.questions())
    for name in "data.leak.test", "blocked.example.org", "api.example.com.leak.test":
        for server in net.RESOLVER, net.OTHER_RESOLVER, "127.0.0.11":
            assert pod.ask(name, server=server) == (NXDOMAIN, None)
    assert "access denied" in pod.curl(f"https://{net.PUBLIC}", check=False).stderr
    assert " 200 " in pod.get("api.example.com")
    assert set(internet.questions()[before:]) == {"api.example.com"}


def test_no_request_is_smuggled(pod, internet):
    pod.start(POLICY)
    host, evil = "Host: api.example.com\r\n", "Host: other.example.net\r\n"
    good = f"GET / HTTP/1.1\r\n{host}\r\n"
    for request in (
        f"GET / HTTP/1.1\r\n{evil}\r\n",
        f"GET / HTTP/1.1\r\n{host}{evil}\r\n",
        f"GET http://other.example.net/ HTTP/1.1\r\n{host}\r\n",
        f"CONNECT other.example.net:443 HTTP/1.1\r\n{host}\r\n",
        f"POST / HTTP/1.1\r\n{host}Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n",
        f"GET / HTTP/1.1\r\n{host}X: {'x' * 70000}\r\n\r\n",
    ):
        internet.recorded.clear()
        answer = pod.exchange("api.example.com", net.RECORDER_PORT, (good + request).encode())
        assert [part[:3] for part in answer.split(b"HTTP/1.1 ")[1:]] == [b"204", b"403"], request
        assert internet.recorded.decode() == good
    internet.recorded.clear()
    upgrade = f"GET / HTTP/1.1\r\n{host}Upgrade: websocket\r\n\r\n"
    pod.exchange("api.example.com", net.RECORDER_PORT,
                 f"{upgrade}GET / HTTP/1.1\r\n{evil}\r\n".encode())
    assert internet.recorded.decode() == upgrade


def test_the_monitors_death_closes_everything(pod, internet):
    container = pod.start(POLICY + f" {net.PUBLIC}:80")
    synthetic, [proxy] = pod.ask("api.example.com")[1], proxies()
    assert " 200 " in pod.get(net.PUBLIC)
    monitor = monitor_of(proxy)
    os.kill(monitor, signal.SIGKILL)
    eventually(lambda: not is_alive(proxy) and not is_alive(monitor))
    before, asked = internet.arrivals(), internet.questions()
    for attempt in (lambda: pod.get(net.PUBLIC), lambda: pod.get(synthetic),
                    lambda: pod.get(net.PUBLIC6), lambda: pod.ask("api.example.com")):
        with pytest.raises(ConnectionRefusedError):
            attempt()
    assert (internet.arrivals(), internet.questions()) == (before, asked)
    assert "has died" in container.runtime("inspect", container.id).stdout


def test_the_floor_holds_in_every_mode(pod, internet, runtime):
    configure(runtime, floor={"egress": "api.example.com www.example.org"})
    for policy, allowed in ((None, ["api.example.com", "www.example.org"]),
                            ("mode=audit", ["api.example.com", "www.example.org"]),
                            ("api.example.com other.example.net 0.0.0.0/0:80", ["api.example.com"]),
                            ("tcp:api.example.com:80", ["api.example.com"])):
        container = pod.start(policy)
        names = ["api.example.com", "www.example.org", "other.example.net"]
        assert [name for name in names if pod.ask(name)[1]] == allowed
        assert " 200 " in pod.get("api.example.com")
        before = internet.arrivals()
        assert "the operator's floor" in pod.get(net.OTHER)
        assert " 403 " in pod.get("api.example.com", name="other.example.net")
        assert internet.arrivals() == before
        container.delete()
    configure(runtime, floor={"egress": "none"})
    pod.start("api.example.com")
    assert pod.ask("api.example.com") == (NXDOMAIN, None)
