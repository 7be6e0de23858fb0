"""Which open connections a change of the policy ends."""

import ssl

import pytest

from harness.egress import net, receive_all
from harness.servers import read_until, serving

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

HOST = "api.example.com:8090"
OTHERS = "tcp:www.example.org:7000 read:other.example.net/*"


def answer_without_end(peer):
    """Echoes the request's body as that of its response."""
    read_until(peer)
    peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    while data := peer.recv(1):
        peer.sendall(data)


def echoes(peer):
    try:
        peer.sendall(b"x")
        return peer.recv(1) == b"x"
    except OSError:
        return False


def change(pod, words):
    pod.container.runtime("egress", "set", pod.container.id, *words.split())


@pytest.mark.parametrize("tls", [False, True], ids=["http", "tls"])
@pytest.mark.parametrize("before, kept, after, reason", [
    (HOST, f"*.example.com:8090 deny:{net.OTHER}", "", "no rule allows this name"),
    (HOST, f"{HOST} api.example.com", f"{HOST} deny:{net.PUBLIC}:8090", "a rule denies it"),
    (HOST, f"tcp:{HOST}", f"any:{HOST}/*", "must now be"),
    (f"tcp:{HOST}", "mode=audit", HOST, "must now be inspected"),
    (f"any:{HOST}/*", f"PUT:{HOST}/a", f"read:{HOST}/*", "no rule allows this request"),
])
def test_a_connection_lasts_while_it_is_allowed(pod, internet, tls, before, kept, after, reason):
    pod.start(f"{before} {OTHERS}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with serving(internet, 8090, answer_without_end, tls), \
            pod.connect("www.example.org", net.ECHO_PORT) as bystander, \
            pod.connect("api.example.com", 8090) as plain, \
            context.wrap_socket(plain, server_hostname="api.example.com") if tls else plain as peer:
        peer.sendall(b"PUT /a HTTP/1.1\r\nHost: api.example.com\r\nContent-Length: 9\r\n\r\n")
        assert read_until(peer).startswith(b"HTTP/1.1 200 ")
        change(pod, f"{kept} {OTHERS}")
        assert echoes(peer)
        change(pod, f"{after} {OTHERS}")
        assert not echoes(peer)
        assert echoes(bystander)
    logged = pod.await_event(name="api.example.com", verdict="deny")["reason"]
    assert logged.startswith("the policy has changed: ") and reason in logged


def test_an_idle_connections_next_request_meets_the_new_rules(pod):
    pod.start(f"api.example.com {OTHERS}")
    request = b"HEAD / HTTP/1.1\r\nHost: api.example.com\r\n\r\n"
    with pod.connect("api.example.com", 80) as peer:
        peer.sendall(request)
        assert read_until(peer).startswith(b"HTTP/1.1 200 ")
        change(pod, "read:api.example.com/quiet")
        peer.sendall(request)
        assert receive_all(peer).startswith(b"HTTP/1.1 403 ")
