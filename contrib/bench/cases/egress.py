"""Egress: what the proxy costs a transfer, a new connection and memory."""

import contextlib
import json
import os
import shutil
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path

from conformance.support import internet as net
from conformance.support.shell import Word, daemon, run
from contrib.bench.bundles import Config
from contrib.bench.harness import Bench, spawn

NAME = "api.example.com"
BULK_MIB = 512
CONNECTIONS = 200
SYNTHETIC = "198.18.0.1"  # What the first name that is looked up gets.


def config_in(bench: Bench, netns: Path | None, policy: str | None) -> Config:
    config = bench.engine_config()
    config["mounts"] = [each for each in config["mounts"]
                        if each["destination"] != "/etc/resolv.conf"]
    for namespace in config["linux"]["namespaces"]:
        if namespace["type"] == "network":
            del namespace["path"]
            if netns:
                namespace["path"] = str(netns)
    if policy:
        config["annotations"]["io.stockade.egress"] = policy
    return config


def download(netns: Path) -> Callable[[], None]:
    return lambda: spawn("nsenter", f"--net={netns}", "curl", "-fsS", "--http1.1",
                         f"https://{NAME}/bulk")


def connections(netns: Path, address: str) -> Callable[[], None]:
    def job() -> None:
        with net.entered(netns):
            for _ in range(CONNECTIONS):
                with socket.socket() as peer:
                    peer.connect((address, 80))
                    peer.sendall(f"GET /quiet HTTP/1.1\r\nHost: {NAME}\r\n\r\n".encode())
                    assert peer.recv(1024).startswith(b"HTTP/1.1 200")

    return job


def traffic(bench: Bench, internet: net.Internet) -> None:
    (direct, _), (guarded, _) = internet.add_container_netns(), internet.add_container_netns()
    container, pid = bench.ours.create(bench.bundle(config_in(bench, guarded, NAME)))
    report = json.loads(run(*bench.ours.prefix, "inspect", "--format=json", container).stdout)
    proxy = next(layer["proxyPid"] for layer in report["layers"] if layer["name"] == "egress")
    memory = {"new": net.memory_of(proxy, "Pss")}

    (internet.www / "bulk").touch()
    os.truncate(internet.www / "bulk", BULK_MIB << 20)
    bench.compare(f"{BULK_MIB} MiB over TLS",
                  {"direct": download(direct), "proxied": download(guarded)},
                  min(bench.rounds, 9), cpu=False)
    bench.compare(f"{CONNECTIONS} new connections with one request each",
                  {"direct": connections(direct, net.PUBLIC),
                   "proxied": connections(guarded, SYNTHETIC)}, min(bench.rounds, 15), cpu=False)
    times = bench.rows[-1].values
    bench.record("added to a new connection", "ms",
                 {"proxied": (times["proxied"] - times["direct"]) / CONNECTIONS})
    memory["after traffic"] = net.memory_of(proxy, "Pss")
    bench.record("an idle proxy", "KiB (PSS)", memory)
    bench.ours.destroy(container, pid)


def start_mitmproxy(bench: Bench, netns: Path, stack: contextlib.ExitStack) -> list[str]:
    """Returns curl's options for it. It streams bodies, as we do."""
    def listens() -> bool:
        with net.entered(netns), socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8080)) == 0

    words: list[Word] = [
        "nsenter", f"--net={netns}", "mitmdump", "--quiet", "--listen-host=127.0.0.1",
        "--set=stream_large_bodies=1", f"--set=confdir={bench.scratch / 'mitmproxy'}",
        f"--set=ssl_verify_upstream_trusted_ca={net.BUNDLE}"]
    stack.enter_context(daemon(bench.scratch / "mitmproxy.log", words, listens))
    return ["--proxy", "127.0.0.1:8080"]


def intercepted(bench: Bench, internet: net.Internet) -> None:
    """A host with a rule by method, whose TLS the proxy ends."""
    (direct, _), (guarded, _) = internet.add_container_netns(), internet.add_container_netns()
    container, pid = bench.ours.create(bench.bundle(config_in(bench, guarded, f"read:{NAME}/*")))
    ways: dict[str, tuple[Path, list[str]]] = {"direct": (direct, [])}
    quiet = f"https://{NAME}/quiet?[1-{CONNECTIONS}]"
    with contextlib.ExitStack() as stack:
        if shutil.which("mitmdump"):
            ways["mitmproxy"] = direct, start_mitmproxy(bench, direct, stack)
        ways["stockade"] = guarded, []
        for title, words in (
                (f"{BULK_MIB} MiB, decrypted", [f"https://{NAME}/bulk"]),
                (f"{CONNECTIONS} requests on one decrypted connection", [quiet]),
                (f"{CONNECTIONS} new decrypted connections", ["-HConnection: close", quiet])):
            # Each way has its own authority, so curl verifies none of them.
            jobs = {name: partial(spawn, "nsenter", f"--net={netns}", "curl", "-fsSk", "--http1.1",
                                  *options, *words) for name, (netns, options) in ways.items()}
            bench.compare(title, jobs, min(bench.rounds, 9), cpu=False)
    bench.ours.destroy(container, pid)


def measure(bench: Bench) -> None:
    with net.Internet(bench.scratch / "internet") as internet:
        traffic(bench, internet)
        intercepted(bench, internet)
