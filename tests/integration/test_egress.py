"""What an egress policy lets through, and what it records."""

import contextlib
import hashlib
import random
import socket
import ssl
import subprocess
import threading

import pytest

from harness import SANITIZED, eventually
from harness.egress import (AAAA, KEY, NXDOMAIN, TXT, configure, events, net, proxies, question,
                            receive_all)

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

OK = "HTTP/1.1 200 "
FORBIDDEN = "HTTP/1.1 403 "


def test_unmodified_programs_reach_allowed_hosts(pod):
    container = pod.start("API.Example.com. *.example.org:443 six.example.com")
    assert pod.curl("https://api.example.com").stdout == "api.example.com over HTTP/2.0\n"
    assert pod.curl("http://API.EXAMPLE.COM./").stdout == "api.example.com over HTTP/1.1\n"
    assert pod.curl("--tls-max", "1.2", "https://www.example.org").stdout.startswith("www.")
    assert pod.curl("-6", "https://api.example.com").stdout.startswith("api.")
    assert pod.curl("-4", "https://six.example.com").stdout.startswith("six.")
    assert container.exec(["wget", "-qO-", "http://api.example.com/peer"]).stdout.strip() \
        == pod.address
    event = pod.await_event(kind="tls", name="www.example.org")
    assert event.items() >= {"version": 1, "container": container.id, "address": net.PUBLIC,
                             "port": 443, "verdict": "allow", "rule": "*.example.org:443"}.items()
    assert event["sent"] > 0 and event["received"] > 0


def test_names_ports_and_denials(pod, internet):
    pod.start("*.example.org api.example.com:8000-8100 deny:blocked.example.org "
              "deny:www.example.org:80")
    assert pod.get("a.b.example.org").startswith(OK)
    for name in "example.org", "blocked.example.org", "notexample.org", "example.org.test":
        assert pod.ask(name) == (NXDOMAIN, None)
    assert pod.ask("www.example.org", TXT) == (0, None)
    assert pod.ask("WWW.example.ORG") == pod.ask("www.example.org") != pod.ask("a.b.example.org")
    assert pod.get("api.example.com", net.RECORDER_PORT).startswith("HTTP/1.1 204")
    before = internet.arrivals()
    for name in "www.example.org", "api.example.com":
        answer = pod.get(name)
        assert answer.startswith(FORBIDDEN) and f"{name}:80 is refused" in answer
    assert internet.arrivals() == before
    pod.await_event(name="www.example.org", verdict="deny", rule="deny:www.example.org:80")


def test_address_ranges_and_opaque_protocols(pod):
    pod.start("10.9.0.0/16:7000 [2001:db8::]/32:7000 203.0.113.0/24:7000 deny:203.0.113.11 "
              "tcp:api.example.com:2222 tcp:private.example.org:7000")
    for target in net.PRIVATE, net.PUBLIC6, net.PUBLIC, "private.example.org":
        with pod.connect(target, net.ECHO_PORT) as peer:
            peer.sendall(b"\0any bytes")
            peer.shutdown(socket.SHUT_WR)
            assert receive_all(peer) == b"\0any bytes"
    assert pod.exchange("api.example.com", net.GREETING_PORT, b"") == b"hello first\n"
    assert pod.exchange(net.OTHER, net.ECHO_PORT, b"\0") == b""
    pod.await_event(address=net.OTHER, verdict="deny", rule="deny:203.0.113.11")


def test_bytes_survive_back_pressure_on_connections_that_share_the_pipe(pod):
    pod.start(f"{net.PUBLIC}:7000")
    matches = []

    def echo(seed):
        data = random.Random(seed).randbytes(12 << 20)
        with pod.connect(net.PUBLIC, net.ECHO_PORT) as peer:
            sender = threading.Thread(
                target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR)))
            sender.start()
            matches.append(peer.makefile("rb").read() == data)
            sender.join()

    threads = [threading.Thread(target=echo, args=[seed]) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert matches == [True] * 3


def test_urgent_data_does_not_stall_a_connection(pod):
    pod.start(f"{net.PUBLIC}:7000")
    with pod.connect(net.PUBLIC, net.ECHO_PORT) as peer:
        peer.send(b"before!", socket.MSG_OOB)
        peer.sendall(b" after")
        peer.shutdown(socket.SHUT_WR)
        assert receive_all(peer) == b"before after"


def test_http_bodies_pipelines_and_keep_alive(pod, internet):
    container = pod.start("api.example.com")
    data = random.Random(1).randbytes(3 << 20)
    (container.bundle.rootfs / "tmp/data").write_bytes(data)
    url = "http://api.example.com"
    pod.curl("-fT", "/tmp/data", "-H", "Expect: 100-continue", f"{url}/put/length")
    pod.curl("-fT", "/tmp/data", "-H", "Transfer-Encoding: chunked", f"{url}/put/chunks")
    for name in "length", "chunks":
        assert (internet.www / "put" / name).read_bytes() == data
    digest = container.exec(f"curl -sS {url}/put/length | sha256sum").stdout.split()[0]
    assert digest == hashlib.sha256(data).hexdigest()
    assert pod.curl("-0", f"{url}/chunked").stdout == "in chunks"

    requests = ["HEAD /put/length", "GET /chunked", "GET /missing", "GET http://api.example.com/"]
    pipeline = "HTTP/1.1\r\nHost: api.example.com\r\n\r\n".join(f"{r} " for r in requests)
    answer = pod.exchange("api.example.com", 80, pipeline.encode()
                          + b"HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n")
    assert [part[:3] for part in answer.split(b"HTTP/1.1 ")[1:]] == [b"200", b"200", b"404", b"200"]


def test_a_hello_in_many_records_and_packets_passes(pod):
    pod.start("api.example.com")
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    session = ssl.create_default_context().wrap_bio(incoming, outgoing, False, "api.example.com")
    with contextlib.suppress(ssl.SSLWantReadError):
        session.do_handshake()
    hello = outgoing.read()[5:]
    with pod.connect("api.example.com", 443) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(hello), 40):
            piece = hello[start:start + 40]
            peer.sendall(b"\x16\x03\x01" + len(piece).to_bytes(2, "big") + piece)
        server_hello = b"\x16\x03\x03"
        assert peer.recv(3) == server_hello


def test_dns_over_tcp_and_ipv6(pod):
    pod.start("api.example.com")
    synthetic = pod.ask("api.example.com")[1]
    assert pod.ask("api.example.com", server=net.PUBLIC6) == (0, synthetic)
    assert pod.get(pod.ask("api.example.com", AAAA)[1], name="api.example.com").startswith(OK)
    query = question("api.example.com")
    with pod.connect(net.RESOLVER, 53) as peer:
        peer.sendall((len(query).to_bytes(2, "big") + query) * 2)
        peer.shutdown(socket.SHUT_WR)
        assert receive_all(peer).count(socket.inet_aton(synthetic)) == 2


def test_a_host_that_is_down_gets_a_502(pod):
    pod.start("api.example.com:81 gone.example.com")
    assert "502 Bad Gateway" in (answer := pod.get("api.example.com", 81))
    assert "connection refused" in answer
    assert "no such host" in pod.get("gone.example.com")


@pytest.mark.parametrize("policy", ["db.team.svc.cluster.local", "*.cluster.local", "db"])
def test_cluster_names_and_search_domains(pod, internet, policy):
    pod.resolv_conf += "search team.svc.cluster.local svc.cluster.local\noptions ndots:5\n"
    pod.start(f"{policy} api.example.com 10.9.0.0/24:80")
    assert pod.curl("http://db").stdout == "db over HTTP/1.1\n"
    assert pod.curl("https://api.example.com").stdout.startswith("api.")
    assert [event for event in pod.events() if event["verdict"] != "allow"] == []
    assert pod.get("api.example.com", name="db").startswith(FORBIDDEN)


def test_a_search_domain_does_not_vouch_for_a_strangers_name(pod, internet):
    pod.resolv_conf += "search example.org svc.cluster.local\n"
    pod.start("*.example.org *.cluster.local 10.9.0.0/24:80")
    assert pod.get("db.team.svc.cluster.local", name="db.team").startswith(OK)
    assert pod.get("www.example.org", name="www").startswith(OK)
    before = internet.arrivals()
    assert pod.get("a.b.example.org", name="a.b").startswith(FORBIDDEN)
    assert internet.arrivals() == before


def test_the_resolver_is_the_operators_then_the_engines_never_the_images(pod, runtime):
    dead = f"nameserver {net.PUBLIC}\n"
    bundle = pod.bundle("api.example.com")
    (bundle.path / "resolv.conf").write_text(dead)
    program = "curl -sS http://api.example.com"
    assert "cannot be reached: resolve" in bundle.output(program)
    configure(runtime, egress={"resolvers": [net.OTHER_RESOLVER + ":53"]})
    assert bundle.output(program).startswith("api.")
    configure(runtime)
    bundle.mounts[:] = [each for each in bundle.mounts if "resolv" not in each["destination"]]
    (bundle.rootfs / "etc/resolv.conf").write_text(dead)
    assert bundle.output(program).startswith("api.")


def test_a_clusters_floor_of_names_needs_the_operators_resolver(pod, runtime):
    cluster = {"engine": "containerd", "floor": {"egress": "api.example.com"}}
    bundle = pod.bundle("api.example.com")
    configure(runtime, **cluster)
    bundle.refused("egress.resolvers", "floor.egress")
    configure(runtime, **cluster, egress={"resolvers": [net.OTHER_RESOLVER]})
    assert bundle.output("curl -sS http://api.example.com").startswith("api.")


def test_audit_mode_drafts_a_policy_that_replays_the_run(pod, runtime):
    job = (f"curl -fsS https://api.example.com http://private.example.org http://{net.OTHER} "
           "&& nc www.example.org 2222 -e sh -c 'cat >&3' 3>&1")
    bundle = pod.bundle("mode=audit")
    learned = bundle.run(job, id="learner").stdout
    assert "hello first" in learned
    assert {event["verdict"] for event in events(runtime, "learner")} == {"audit"}
    draft = runtime("egress", "suggest", "learner").stdout.strip()
    assert draft == ("203.0.113.11:80 api.example.com:443 private.example.org:80 "
                     "private:10.9.0.0/24 tcp:www.example.org:2222")
    bundle.annotations[KEY] = draft
    assert bundle.run(job).stdout == learned


def test_the_log_as_a_table_is_followed_until_delete(pod, runtime, background):
    container = pod.start("api.example.com tcp:api.example.com:7000")
    follower = background(runtime.popen("egress", "log", "--follow", container.id,
                                        stdout=subprocess.PIPE, text=True))
    assert follower.stdout.readline().split()[:4] == ["TIME", "VERDICT", "KIND", "DESTINATION"]
    pod.ask("bad\x1b[2Jname.test")
    assert (row := follower.stdout.readline()).split()[1:3] == ["deny", "dns"]
    assert "\x1b" not in row
    pod.curl("-H", "X-Note: hush", "http://api.example.com/?key=hush")
    assert follower.stdout.readline().split()[1:5] == ["allow", "http", "api.example.com:80",
                                                       net.PUBLIC]
    with pod.connect("api.example.com", net.ECHO_PORT):
        assert "still open" in follower.stdout.readline()
        container.delete()
    assert "api.example.com:7000" in follower.stdout.read()
    assert follower.wait() == 0
    assert "hush" not in str(events(runtime, container.id))
    runtime.refuses("egress", "log", "nobody", saying="holds no egress log")


def test_the_log_is_bounded_and_counts_what_it_skips(pod, runtime):
    configure(runtime, logMaxBytes=8192)
    container = pod.start("none")
    # Many at a time, or a slow machine would never reach the rate at which the log skips.
    with pod.socket(kind=socket.SOCK_DGRAM) as client:
        client.connect((net.RESOLVER, 53))
        for _ in range(20):
            for number in range(50):
                client.send(question(f"n{number}.test"))
            assert {client.recv(512)[3] & 15 for _ in range(50)} == {NXDOMAIN}
    assert pod.await_event(kind="skipped")["skipped"] > 0
    container.delete()
    sizes = [file.stat().st_size for file in (runtime.folder / "logs").iterdir()]
    assert len(sizes) == 2 and 4096 < sum(sizes) <= 8192
    times = [event["time"] for event in events(runtime, container.id)]
    assert times == sorted(set(times))


def test_silent_clients_give_way_at_the_cap(pod, runtime):
    runtime.wrapper = ["prlimit", "--nofile=164:164"]  # Room for 50 connections.
    pod.start("api.example.com tcp:api.example.com:7000")
    with contextlib.ExitStack() as held:
        for number in range(80):
            held.enter_context(pod.connect("api.example.com", 80)).sendall(b"GET /"[:number % 6])
        assert pod.get("api.example.com").startswith(OK)
        for _ in range(50):
            peer = held.enter_context(pod.connect("api.example.com", net.ECHO_PORT))
            peer.sendall(b"x")
            assert peer.recv(1) == b"x"
        with contextlib.suppress(ConnectionError):
            assert pod.get("api.example.com") == ""
        pod.await_event(reason="too many connections")


@pytest.mark.long
def test_a_handshake_that_drags_on_is_ended(pod):
    pod.start("api.example.com")
    assert b"timed out" in pod.exchange("api.example.com", 80, b"GET / HTTP/1.1\r\n")
    alert = b"\x15"
    assert pod.exchange("api.example.com", 443, b"\x16\x03\x01").startswith(alert)


def test_no_connection_is_lost_and_nothing_grows(pod, request):
    at_once, in_all = 1000, 100_000 if request.config.option.full else 3000
    net.allow_many_files()
    pod.start("api.example.com")
    [proxy] = proxies()
    address, idle = pod.ask("api.example.com")[1], len(pod.descriptors_of_proxy())
    ask, memory = b"GET /quiet HTTP/1.1\r\nHost: api.example.com\r\n", []
    for _ in range(in_all // at_once):
        peers = []
        for _ in range(at_once):
            peers.append(pod.connect(address, 80))
            peers[-1].sendall(ask + b"\r\n")
        assert all(peer.recv(1024).startswith(OK.encode()) for peer in peers)
        assert len(pod.descriptors_of_proxy()) >= idle + 2 * at_once
        # The server closes first. Otherwise TIME_WAIT would use up the client's ports.
        for peer in peers:
            peer.sendall(ask + b"Connection: close\r\n\r\n")
        for peer in peers:
            with peer:
                assert OK.encode() in receive_all(peer)
        eventually(lambda: len(pod.descriptors_of_proxy()) == idle, "the descriptors to close")
        memory.append(net.memory_of(proxy))
    print(f"KiB after each {at_once}: {memory[0]}, {memory[1]} ... {memory[-1]}")
    if not SANITIZED:  # ASan keeps freed memory.
        assert memory[-1] <= memory[1] * 1.25
