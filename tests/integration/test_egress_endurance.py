"""A proxy that runs for weeks: its slots, its table of names and its memory."""

import contextlib
import itertools
import os
import re
import signal
import socket
import ssl
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import SANITIZED, eventually
from harness.egress import net, proxies, question
from harness.servers import dns_server, listener, serving

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

OK = "HTTP/1.1 200 "
HUNG_PORT = 8091
MIB = 1 << 20


def request_for(path, name="api.example.com"):
    return f"GET {path} HTTP/1.1\r\nHost: {name}\r\n\r\n".encode()


def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def memory_with_buffers(pod):
    """The proxy's bytes: its own, and what the kernel has queued on its sockets."""
    with net.entered(pod.netns):
        sockets = net.run("ss", "-tmHn", "not", "dst", "198.18.0.0/15").stdout
    queued = re.findall(r"skmem:\(r(\d+),rb\d+,t\d+,tb\d+,f(\d+),w(\d+)", sockets)
    [proxy] = proxies()
    return net.memory_of(proxy, "Rss") * 1024 + sum(int(size) for each in queued for size in each)


@pytest.fixture
def bulk(internet):
    """The path of a large file. nginx's own buffers are kept small, to spare the machine."""
    net.allow_many_files()
    with open(internet.www / "bulk", "wb") as file:
        file.truncate(1 << 30)
    setting = Path("/proc/sys/net/ipv4/tcp_wmem")
    with net.entered(internet.netns):
        usual = setting.read_text()
        setting.write_text("4096 16384 131072")
    yield "/bulk"
    with net.entered(internet.netns):
        setting.write_text(usual)


@pytest.mark.parametrize("policy", [f"api.example.com:{HUNG_PORT}",
                                    f"tcp:api.example.com:{HUNG_PORT}"])
def test_clients_that_gave_up_on_a_hung_server_leave_room(pod, internet, runtime, policy):
    runtime.wrapper = ["prlimit", "--nofile=164:164"]  # Room for 50 connections.
    pod.start(f"api.example.com {policy}")
    with listener(internet, HUNG_PORT) as server, contextlib.ExitStack() as hung:
        server.settimeout(30)
        for _ in range(150):
            with pod.connect("api.example.com", HUNG_PORT) as peer:
                peer.sendall(request_for("/"))
                hung.enter_context(server.accept()[0])
        assert pod.get("api.example.com").startswith(OK)


@pytest.mark.parametrize("leave", [
    reset, pytest.param(socket.socket.close, marks=pytest.mark.long)])
def test_a_connection_whose_client_has_gone_is_closed(pod, internet, leave):
    """After a plain close that takes a minute, since it looks like a half-close until then."""
    pod.start(f"tcp:api.example.com:{HUNG_PORT}")
    idle = len(pod.descriptors_of_proxy())
    with listener(internet, HUNG_PORT) as server:
        peer = pod.connect("api.example.com", HUNG_PORT)
        with server.accept()[0] as hung:
            peer.shutdown(socket.SHUT_WR)
            assert hung.recv(1) == b""
            leave(peer)
            eventually(lambda: len(pod.descriptors_of_proxy()) == idle, "the slot to be free", 150)


@pytest.mark.parametrize("search", ["", "search example.org\n"], ids=["local", "asked upstream"])
def test_a_burst_of_lookups_loses_none(pod, internet, search):
    def answer(name, family):
        return [net.PUBLIC] if family == socket.AF_INET else []

    pod.resolv_conf = f"nameserver {net.OTHER}\n{search}"
    pod.start("*.example.org")
    [proxy] = proxies()
    with dns_server(internet.netns, net.OTHER, answer), \
            pod.socket(kind=socket.SOCK_DGRAM) as client:
        client.setsockopt(socket.SOL_SOCKET, 33, 4 * MIB)  # SO_RCVBUFFORCE
        client.connect((net.OTHER, 53))
        os.kill(proxy, signal.SIGSTOP)  # As if it were busy.
        for number in range(1000):
            client.send(question(f"n{number}.example.org"))
        os.kill(proxy, signal.SIGCONT)
        replies = [client.recv(512) for _ in range(1000)]
    assert {(reply[3] & 15, reply[7]) for reply in replies} == {(0, 1)}
    assert len({reply[-4:] for reply in replies}) == 1000


def test_a_restarted_proxy_knows_the_addresses_that_clients_have_cached(pod):
    pod.start("*.example.org")
    cached = {name: pod.ask(name)[1] for name in ("a.b.example.org", "www.example.org")}
    [proxy] = proxies()
    os.kill(proxy, signal.SIGKILL)
    pod.await_event(kind="restart")
    assert pod.ask("new.example.org")[1] not in cached.values()
    for name, address in cached.items():
        assert pod.get(address, name=name).startswith(OK)


@pytest.mark.long
def test_synthetic_addresses_are_reused_safely(pod, internet):
    pod.start("api.example.com *.example.org")
    listed, stale = pod.ask("api.example.com")[1], pod.ask("www.example.org")[1]
    addresses = set()
    with pod.socket(kind=socket.SOCK_DGRAM) as client:
        client.connect((net.RESOLVER, 53))
        for start in range(0, 140_000, 100):
            for number in range(start, start + 100):
                client.send(question(f"n{number}.example.org"))
            replies = [client.recv(512) for _ in range(100)]
            assert all(reply[7] == 1 for reply in replies)
            addresses.update(socket.inet_ntoa(reply[-4:]) for reply in replies)
    assert stale in addresses and listed not in addresses
    before = internet.arrivals()
    assert " 403 " in pod.get(stale, name="www.example.org")
    assert internet.arrivals() == before
    assert pod.get(listed, name="api.example.com").startswith(OK)
    assert pod.get("www.example.org").startswith(OK)


def stall_download(pod, address, port, path, first_bytes):
    peer = pod.socket()
    if first_bytes < MIB:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    peer.connect((address, port))
    if port == 443:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        peer = context.wrap_socket(peer, server_hostname="api.example.com")
    peer.sendall(request_for(path))
    while first_bytes > 0:
        data = peer.recv(MIB)
        assert data
        first_bytes -= len(data)
    return peer


@pytest.mark.parametrize("count, port, policy", [
    (200, 80, "api.example.com"),
    pytest.param(4095, 80, "api.example.com", marks=pytest.mark.long),
    pytest.param(4095, 443, "api.example.com", marks=pytest.mark.long),
    pytest.param(4095, 443, "read:api.example.com/*", marks=pytest.mark.long)])
def test_stalled_downloads_stay_under_the_cap_on_memory(pod, bulk, count, port, policy):
    if SANITIZED:
        pytest.skip("ASan holds on to freed memory")
    pod.start(policy)
    address = pod.ask("api.example.com")[1]
    with contextlib.ExitStack() as stalled:
        for number in range(count):
            # The kernel grows the buffers of a download that is fast at first.
            first_bytes = 4 * MIB if number < 100 else 300_000 if number % 10 == 0 else 1
            stalled.enter_context(stall_download(pod, address, port, bulk, first_bytes))
        readings = [0, memory_with_buffers(pod)]
        while readings[-1] > readings[-2] * 1.01:
            time.sleep(0.5)
            readings.append(memory_with_buffers(pod))
        print(f"{count} stalled downloads: {max(readings) / MIB:.0f} MiB")
        assert len(pod.descriptors_of_proxy()) > 2 * count
        assert max(readings) < (512 if count > 200 else 128) * MIB
        stall_download(pod, address, port, bulk, 8 * MIB).close()


@pytest.mark.long
def test_ten_minutes_of_trouble_leave_it_healthy(pod, internet, bulk):
    """Hung servers, slow readers and new names throughout, and kills in the first third."""
    seconds = 600
    pod.start(f"api.example.com api.example.com:{HUNG_PORT} read:www.example.org/* *.example.org")
    address, stopped, serial = pod.ask("api.example.com")[1], threading.Event(), itertools.count()
    done = {}

    def abandon_a_hung_server():
        with pod.connect(address, HUNG_PORT) as peer:
            peer.sendall(request_for("/"))
            time.sleep(0.02)

    def read_slowly():
        with contextlib.ExitStack() as stack:
            peers = [stack.enter_context(stall_download(pod, address, port, bulk, 1))
                     for port in (80, 443) * 20]
            for _ in range(20):
                stopped.wait(0.25)
                for peer in peers:
                    peer.recv(8192)

    def look_up_new_names():
        with pod.socket(kind=socket.SOCK_DGRAM) as client:
            client.settimeout(2)
            client.connect((net.RESOLVER, 53))
            for _ in range(50):
                client.send(question(f"n{next(serial)}.example.org"))
                client.recv(512)
        pod.get(f"n{next(serial)}.example.org")
        stopped.wait(0.1)

    def decrypt():
        pod.curl("-f", "https://www.example.org/quiet", check=False)
        stopped.wait(1)

    def repeat(trouble):
        while not stopped.is_set():
            # A kill ends what was under way.
            with contextlib.suppress(OSError, AssertionError, TypeError):
                trouble()
                done[trouble.__name__] = done.get(trouble.__name__, 0) + 1

    def hang(peer):
        stopped.wait(90)

    threads = [threading.Thread(target=repeat, args=[each])
               for each in (abandon_a_hung_server, read_slowly, look_up_new_names, decrypt)]
    started, memory, kills = time.monotonic(), [], 0
    with serving(internet, HUNG_PORT, hang):
        for thread in threads:
            thread.start()
        try:
            while (elapsed := time.monotonic() - started) < seconds:
                assert pod.get("api.example.com").startswith(OK)
                [proxy] = proxies()
                memory.append(net.memory_of(proxy))
                if elapsed < seconds / 3 and elapsed > 20 * (kills + 1):
                    os.kill(proxy, signal.SIGKILL)
                    eventually(lambda: proxies() not in ([], [proxy]), "a new proxy")
                    kills += 1
                time.sleep(1)
        finally:
            stopped.set()
            for thread in threads:
                thread.join()
    assert pod.curl("https://www.example.org").stdout.startswith("www.")
    tenth = len(memory) // 10
    peaks = [max(memory[index * tenth:(index + 1) * tenth]) for index in range(10)]
    print(f"{kills} kills, {len(memory)} healthy requests, {done}; peak KiB by tenth: {peaks}")
    assert len(done) == 4 and next(serial) > 65_536 and proxies() == [proxy]
    assert SANITIZED or peaks[-1] <= peaks[5] * 1.15
