"""Real networks: internal names, irregular servers and clients, and dead addresses."""

import socket
import threading
import time

import pytest

from conformance.support.shell import daemon
from harness.egress import AAAA, NXDOMAIN, net, receive_all
from harness.servers import dns_server, firewall, read_until, serving

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

OK = "HTTP/1.1 200 "
HOST = b"Host: api.example.com\r\n"
GET = b"GET / HTTP/1.1\r\n" + HOST + b"\r\n"
PORT = 8090
# Each of these may be followed by another response on the same connection.
IRREGULAR_RESPONSES = [
    b"HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nhi",
    b"HTTP/1.1 200 OK\nContent-Length: 2\n\nhi",
    b"HTTP/1.1 200 OK\r\nA B : \x01\r\n folded\r\nConnection: a b\r\nContent-Length: 2\r\n\r\nhi",
    b"HTTP/1.1 200 OK\r\nX: " + b"x" * 90_000 + b"\r\nContent-Length: 2\r\n\r\nhi",
    b"HTTP/1.1 103 Hints\r\n\r\nHTTP/2 200 \r\nContent-Length: 2, 2\r\n\r\nhi",
    b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"2 \nhi\n0\nA: b\n\n",
    b"ICY 200 OK\r\n\r\nhi",
    b"no header at all",
]


def test_a_private_range_is_open_to_allowed_names_only(pod, internet):
    container = pod.start("private.example.org")
    assert "add 'private:10.9.0.0/24'" in pod.get("private.example.org")
    container.delete()
    pod.start("private.example.org private6.example.org private:10.9.0.0/24")
    assert pod.get("private.example.org").startswith(OK)
    before = internet.arrivals()
    assert "add '10.9.0.10:80'" in pod.get(net.PRIVATE, name="private.example.org")
    assert "add 'private:[fd00:9::]/64'" in pod.get("private6.example.org")
    assert internet.arrivals() == before


def test_a_denial_gives_the_word_that_would_allow_it(pod):
    pod.start("api.example.com api.example.com:7000")
    pod.ask("other.example.net")
    assert pod.await_event(kind="dns")["reason"].endswith("add 'other.example.net'")
    assert "add 'api.example.com:81'" in pod.get("api.example.com", 81)
    pod.exchange("api.example.com", net.ECHO_PORT, b"\0")
    assert pod.await_event(port=7000)["reason"].endswith("add 'tcp:api.example.com:7000'")


def test_a_resolver_like_dockers_names_other_containers(pod, internet, tmp_path):
    """It listens on another port behind DNAT, and forwards from inside the namespace."""
    pod.resolv_conf = "nameserver 127.0.0.11\noptions ndots:0\n"
    dnsmasq = ["nsenter", f"--net={pod.netns}", "dnsmasq", "--keep-in-foreground", "--pid-file=",
               "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--user=root", "--port=5353",
               "--bind-interfaces", "--listen-address=127.0.0.11", f"--server={net.RESOLVER}",
               f"--host-record=db,db.team,unlisted,{net.PRIVATE}",
               f"--host-record=www.example.org,{net.OTHER}"]
    dnat = """chain out {
        type nat hook output priority -100
        ip daddr 127.0.0.11 udp dport 53 dnat ip to 127.0.0.11:5353
    }"""

    def listens():
        with pod.socket() as probe:
            return probe.connect_ex(("127.0.0.11", 5353)) == 0

    with firewall(pod.netns, dnat), daemon(tmp_path / "dnsmasq.log", dnsmasq, listens):
        pod.start("db db.team api.example.com www.example.org private:10.9.0.0/24")
        for name in "db", "db.team", "api.example.com", "www.example.org":
            assert pod.curl(f"http://{name}").stdout.startswith(name)
        assert pod.ask("unlisted", server="127.0.0.11") == (NXDOMAIN, None)
        # It cannot lead a name to a public address of its choice.
        assert pod.await_event(name="www.example.org")["address"] == net.PUBLIC


def test_any_response_reaches_the_client_unchanged(pod, internet):
    def serve(peer):
        while read_until(peer):
            peer.sendall(response)

    pod.start(f"api.example.com:{PORT}")
    with serving(internet, PORT, serve):
        for response in IRREGULAR_RESPONSES:
            with pod.connect("api.example.com", PORT) as peer, peer.makefile("rb") as reader:
                for _ in range(2):
                    peer.sendall(GET)
                    assert reader.read(len(response)) == response
                # Requests are still judged.
                peer.sendall(GET.replace(b"api", b"www"))
                assert reader.read().startswith(b"HTTP/1.1 403 ")


def test_what_a_server_should_accept_is_passed_on_in_plain_form(pod, internet):
    pod.start("api.example.com:8080")
    chunked = b"PUT / HTTP/1.1\r\n" + HOST + b"Transfer-Encoding: chunked\r\n\r\n"
    for sent, received in (
            (b"\r\n" + GET + b"\r\n" + GET, GET * 2),
            (GET.replace(b"\r", b""), GET),
            (b"GET http://api.example.com HTTP/1.1\r\n" + HOST + b"\r\n", GET),
            (b"GET / HTTP/1.0\r\n\r\n", b"GET / HTTP/1.0\r\nHost: api.example.com:8080\r\n\r\n"),
            (chunked + b"2;a=b\r\nhi\r\n0\r\nDigest: 1\r\nHost: x\r\n\r\n",
             chunked + b"2\r\nhi\r\n0\r\nDigest: 1\r\n\r\n")):
        internet.recorded.clear()
        with pod.connect("api.example.com", net.RECORDER_PORT) as peer:
            peer.sendall(sent)
            peer.shutdown(socket.SHUT_WR)
            assert receive_all(peer).startswith(b"HTTP/1.1 204 "), sent
        assert internet.recorded == received


def test_an_upgrade_carries_any_bytes_and_a_half_close(pod, internet):
    def serve(peer):
        if b"Upgrade: tcp" in read_until(peer):
            peer.sendall(b"HTTP/1.1 101 UPGRADED\r\n\r\n")
            peer.sendall(receive_all(peer).upper())

    pod.start(f"api.example.com:{PORT}")
    with serving(internet, PORT, serve), pod.connect("api.example.com", PORT) as peer:
        peer.sendall(b"POST /attach HTTP/1.1\r\n" + HOST + b"Upgrade: tcp\r\n\r\n")
        assert read_until(peer).startswith(b"HTTP/1.1 101 ")
        peer.sendall(b"\r\n\0raw")
        peer.shutdown(socket.SHUT_WR)
        assert receive_all(peer) == b"\r\n\0RAW"


def test_an_early_answer_reaches_a_client_that_is_still_sending(pod, internet):
    def serve(peer):
        read_until(peer)
        peer.sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")

    container = pod.start(f"api.example.com:{PORT}")
    with serving(internet, PORT, serve):
        assert container.exec("truncate -s 50M /tmp/data; curl -s -H Expect: -w %{http_code} "
                              f"-T /tmp/data http://api.example.com:{PORT}/").stdout == "413"


def test_a_slow_answer_reaches_a_client_that_has_finished_sending(pod, internet):
    def serve(peer):
        receive_all(peer)
        time.sleep(2.2)  # The proxy looks for clients that have gone once a second.
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\nlate")

    pod.start(f"api.example.com:{PORT}")
    with serving(internet, PORT, serve), pod.connect("api.example.com", PORT) as peer:
        peer.sendall(GET)
        peer.shutdown(socket.SHUT_WR)
        assert receive_all(peer).endswith(b"late")


def test_a_reset_is_passed_on_so_that_the_client_can_try_again(pod, internet):
    def serve(peer):
        read_until(peer)
        peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
        peer.recv(1)  # Closing with the rest of that request unread resets the connection.

    pod.start(f"api.example.com:{PORT}")
    with serving(internet, PORT, serve), pod.connect("api.example.com", PORT) as peer:
        peer.sendall(GET)
        assert read_until(peer).startswith(b"HTTP/1.1 204 ")
        peer.sendall(GET)
        with pytest.raises(ConnectionResetError):
            peer.recv(1)


def use_own_dns(pod, internet, answer):
    pod.resolv_conf = f"nameserver {net.OTHER}\n"
    return dns_server(internet.netns, net.OTHER, answer)


def test_a_query_that_gets_no_reply_does_not_delay_the_connection(pod, internet):
    asked = []

    def answer(name, family):
        asked.append(family)
        return [net.PUBLIC] if family == socket.AF_INET else None

    with use_own_dns(pod, internet, answer):
        pod.start("api.example.com")
        assert pod.get("api.example.com").startswith(OK)
        # Had the proxy waited for the timeout, it would have asked a second time.
        assert asked.count(socket.AF_INET6) == 1


def test_a_late_answer_is_used_if_the_first_leads_nowhere(pod, internet):
    def answer(name, family):
        time.sleep(0.3 if family == socket.AF_INET else 0)
        return [net.PUBLIC if family == socket.AF_INET else net.PUBLIC6]

    with net.entered(pod.netns):
        net.run("ip", "-6", "route", "del", "default")
    with use_own_dns(pod, internet, answer):
        pod.start("api.example.com api.example.com:81")
        assert pod.get("api.example.com").startswith(OK)
        # The missing IPv6 route is not the error that matters.
        assert "connection refused" in pod.get("api.example.com", 81)


def test_a_late_answer_is_used_if_the_first_address_refuses(pod, internet):
    def answer(name, family):
        time.sleep(0.3 if family == socket.AF_INET else 0)
        return [net.PUBLIC if family == socket.AF_INET else net.PUBLIC6]

    closed = """chain in {
        type filter hook input priority 0
        meta nfproto ipv6 tcp dport 80 reject with tcp reset
    }"""
    with use_own_dns(pod, internet, answer), firewall(internet.netns, closed):
        pod.start("api.example.com")
        assert pod.get("api.example.com").startswith(OK)


def test_a_dead_address_is_passed_over_and_remembered(pod, internet):
    def answer(name, family):
        return [net.OTHER, net.PUBLIC] if family == socket.AF_INET else []

    dead = "chain in { type filter hook input priority 0; ip daddr %s tcp dport 80 drop; }"
    with use_own_dns(pod, internet, answer), firewall(internet.netns, dead % net.OTHER):
        pod.start("api.example.com")
        assert pod.get("api.example.com").startswith(OK)
        before = internet.arrivals()
        assert pod.get("api.example.com").startswith(OK)
        assert internet.arrivals() == before + 1


def test_a_slow_server_is_not_given_up_for_an_unreachable_address(pod, internet):
    def answer(name, family):
        return [net.PUBLIC if family == socket.AF_INET else net.PUBLIC6]

    with net.entered(pod.netns):
        net.run("ip", "-6", "route", "del", "default")
    answers = []
    client = threading.Thread(target=lambda: answers.append(pod.get("api.example.com")))
    with use_own_dns(pod, internet, answer):
        pod.start("api.example.com")
        with firewall(internet.netns,
                      "chain in { type filter hook input priority 0; tcp dport 80 drop; }"):
            client.start()
            time.sleep(1)
        client.join()
    assert answers[0].startswith(OK)


def test_the_clients_address_family_is_tried_first(pod, internet):
    def answer(name, family):
        return [net.PUBLIC if family == socket.AF_INET else net.PUBLIC6]

    with use_own_dns(pod, internet, answer):
        pod.start("*.example.org")
        pod.get("four.example.org")
        pod.get(pod.ask("six.example.org", AAAA)[1], name="six.example.org")
    assert pod.await_event(name="four.example.org")["address"] == net.PUBLIC
    assert pod.await_event(name="six.example.org")["address"] == net.PUBLIC6


@pytest.mark.long
def test_a_connection_may_be_opened_ahead_of_its_use(pod):
    pod.start("api.example.com")
    with pod.connect("api.example.com", 80) as peer:
        time.sleep(11)
        peer.sendall(GET)
        assert peer.recv(100).startswith(OK.encode())
