"""A proxy that dies is restarted, and nothing gets out meanwhile."""

import json
import os
import signal
import subprocess

import pytest

from harness import eventually, is_alive
from harness.egress import configure, monitor_of, net, proxies

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")


def kill_proxy(number=signal.SIGKILL):
    [proxy] = eventually(proxies)
    os.kill(proxy, number)
    eventually(lambda: not is_alive(proxy))


@pytest.mark.parametrize("number, cause", [(signal.SIGKILL, "signal SIGKILL"),
                                           (signal.SIGTERM, "exit status 0")])
def test_a_restart_is_logged_and_keeps_the_policy(pod, number, cause):
    pod.start("api.example.com")
    for _ in range(3):
        assert pod.ask("api.example.com")[1]  # One that is killed as it starts is logged otherwise.
        kill_proxy(number)
    assert " 200 " in pod.get("api.example.com")
    assert " 403 " in pod.get(net.OTHER)
    pod.await_event(address=net.OTHER)
    restarts = [event["reason"] for event in pod.events() if event["kind"] == "restart"]
    assert restarts == [f"the proxy ended with {cause}"] * 3


def test_events_and_inspect_show_it(pod, runtime, background):
    container = pod.start("api.example.com")
    follower = background(runtime.popen("events", "--interval=20ms", container.id,
                                        stdout=subprocess.PIPE))
    stream = map(json.loads, follower.stdout)
    assert next(stream)["type"] == "stats"
    notices = (event["data"] for event in stream if event["type"] == "egress")
    kill_proxy()
    assert next(notices)["reason"] == "the proxy ended with signal SIGKILL"
    runtime("egress", "set", container.id, "none")
    assert next(notices)["policy"] == "none"
    [layer] = [each for each in runtime("inspect", "--format=json", container.id).json()["layers"]
               if each["name"] == "egress"]
    assert (layer["restarts"], [layer["proxyPid"]]) == (1, proxies())
    assert "restarts: 1" in layer["detail"] and "SIGKILL" in layer["lastExit"]
    os.kill(monitor_of(*proxies()), signal.SIGKILL)
    assert next(notices)["kind"] == "died"


def test_a_client_may_keep_an_address_across_a_restart(pod):
    pod.start("*.example.org")
    address = pod.ask("www.example.org")[1]
    kill_proxy()
    assert pod.ask("a.b.example.org")[1] != address
    assert "www.example.org over" in pod.get(address, name="www.example.org")


def test_nothing_gets_out_while_the_proxy_is_down(pod, internet):
    pod.start(f"{net.PUBLIC}:80")
    monitor = monitor_of(*proxies())
    os.kill(monitor, signal.SIGSTOP)
    try:
        kill_proxy()
        before = internet.arrivals()
        waiting = [pod.connect(address, 80) for address in (net.PUBLIC, net.OTHER)]
        for peer in waiting:
            peer.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert internet.arrivals() == before
    finally:
        os.kill(monitor, signal.SIGCONT)
    with waiting[0] as allowed, waiting[1] as denied:
        assert (allowed.recv(12), denied.recv(12)) == (b"HTTP/1.1 200", b"HTTP/1.1 403")


def test_connections_that_a_kill_cut_off_are_counted(pod):
    pod.start("tcp:api.example.com:7000")
    with pod.connect("api.example.com", net.ECHO_PORT) as peer:
        peer.sendall(b"x")
        assert peer.recv(1) == b"x"
        kill_proxy()
        assert pod.await_event(kind="skipped")["skipped"] == 1


def test_the_authority_and_the_secret_outlive_a_restart(pod, internet, runtime, tmp_path):
    (tmp_path / "token").write_text("real")
    configure(runtime, secrets={"token": {"file": str(tmp_path / "token"),
                                          "hosts": ["api.example.com"],
                                          "header": "Authorization"}})
    container = pod.start("api.example.com secret=token")
    kill_proxy()
    container.exec('curl -fsS -H "Authorization: $TOKEN" https://api.example.com')
    assert internet.requests()[-1] == "https api.example.com / real"
