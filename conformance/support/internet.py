"""A small Internet for the egress tests, with real servers and no way out.

    container ---- machine ---- internet

All three are new network namespaces. The calling thread lives in `machine` meanwhile, so that is
the host which the runtime and the engines see. Every address that a test aims at is assigned in
one of them. It changes /etc, and so needs a private one.
"""

import contextlib
import itertools
import json
import os
import resource
import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from conformance.support.kernel import libc
from conformance.support.shell import Result, Word, daemon, run

PUBLIC, OTHER, PUBLIC6 = "203.0.113.10", "203.0.113.11", "2001:db8::10"
PRIVATE, LINK_LOCAL, PRIVATE6 = "10.9.0.10", "169.254.9.10", "fd00:9::10"
EMBEDDED = "64:ff9b::a09:a"  # PRIVATE, as NAT64 spells it.
RESOLVER, OTHER_RESOLVER = "203.0.113.53", "203.0.113.54"
MACHINE = "198.51.100.1"
ECHO_PORT, GREETING_PORT, RECORDER_PORT = 7000, 2222, 8080
RECORDS = {
    "api.example.com": PUBLIC, "www.example.org": PUBLIC, "a.b.example.org": PUBLIC,
    "example.org": PUBLIC, "blocked.example.org": PUBLIC, "other.example.net": OTHER,
    "uncertified.example.com": PUBLIC, "six.example.com": PUBLIC6,
    "private.example.org": PRIVATE, "link-local.example.org": LINK_LOCAL,
    "private6.example.org": PRIVATE6, "embedded.example.org": EMBEDDED,
    "loopback.example.org": "127.0.0.1", "synthetic.example.org": "198.18.0.1",
    "machine.example.org": MACHINE, "db.team.svc.cluster.local": PRIVATE,
}
CERTIFIED = ["api.example.com", "*.example.org", "other.example.net", "six.example.com"]
BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
CLONE_NEWNET = 0x40000000
_serial = itertools.count(1)

NGINX = """
daemon off; master_process off; user root; pid {folder}/nginx.pid; worker_rlimit_nofile 8192;
events {{ worker_connections 8000; }}
http {{
  log_format plain escape=none '$scheme $host $request_uri $http_authorization';
  access_log {folder}/access.log plain;
  {temporary_folders}
  ssl_certificate {folder}/server.crt; ssl_certificate_key {folder}/server.key;
  ssl_protocols TLSv1.2 TLSv1.3;
  client_max_body_size 0;
  server {{
    listen 80 backlog=4096; listen [::]:80; listen 443 ssl http2; listen [::]:443 ssl http2;
    root {folder}/www;
    location = / {{ return 200 "$host over $server_protocol\\n"; }}
    location = /peer {{ return 200 "$remote_addr\\n"; }}
    location = /quiet {{ access_log off; return 200 "ok"; }}
    location /put/ {{ dav_methods PUT; create_full_put_path on; }}
    location = /chunked {{ ssi on; ssi_types *; return 200 "in chunks"; }}
    location /socket {{
      proxy_pass http://127.0.0.1:8765; proxy_http_version 1.1;
      proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
    }}
  }}
}}
"""
# Everything that arrives, but for neighbour discovery and questions to the proper resolver.
COUNTER = f"""
table inet watch {{
  counter arrivals {{}}
  chain first {{
    type filter hook prerouting priority -400
    iif lo return
    icmpv6 type {{ 130-137, 143 }} return
    ip daddr {RESOLVER} udp dport 53 return
    meta l4proto tcp tcp flags & syn == 0 return
    counter name arrivals
  }}
}}
"""


def missing_programs() -> list[str]:
    return [name for name in ("nginx", "dnsmasq", "nft", "openssl", "ip") if not shutil.which(name)]


def allow_many_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def memory_of(pid: int, figure: str = "Anonymous") -> int:
    """In KiB."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split(f"\n{figure}:")[1].split()[0])


@contextlib.contextmanager
def entered(netns: Path | None) -> Iterator[None]:
    """Moves this thread into a network namespace, or into a new one, for the block."""
    with open("/proc/thread-self/ns/net") as home:
        if netns is None:
            libc("unshare", CLONE_NEWNET)
        else:
            with open(netns) as there:
                libc("setns", there.fileno(), CLONE_NEWNET)
        try:
            yield
        finally:
            libc("setns", home.fileno(), CLONE_NEWNET)


def _ip(*commands: str) -> None:
    run("ip", "-batch", "-", input="\n".join(commands) + "\n")


def _set_up_namespace() -> None:
    for name in "all", "default":
        Path(f"/proc/sys/net/ipv6/conf/{name}/accept_dad").write_text("0")
    _ip("link set lo up")


class Internet:
    def __init__(self, folder: Path) -> None:
        assert not missing_programs(), f"not installed: {missing_programs()}"
        self.folder = folder
        self.www = folder / "www"
        self.authority = folder / "ca.crt"  # The machine trusts it too.
        self.recorded = bytearray()  # All that RECORDER_PORT has been sent.
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Internet":
        with contextlib.ExitStack() as self._stack:
            self.www.mkdir(parents=True)
            self._stack.enter_context(entered(None))
            _set_up_namespace()
            self._connect()
            self._certify()
            self._replace(Path("/etc/resolv.conf"), f"nameserver {RESOLVER}\n")
            self._replace(BUNDLE, self.authority.read_text())
            self._start_servers()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def run(self, *words: Word, input: str = "") -> Result:
        """Runs a program among the servers."""
        with entered(self.netns):
            return run(*words, input=input)

    def start(self, words: list[Word], ready: Callable[[], object]) -> None:
        """Starts a further server, which lasts as long as the others."""
        with entered(self.netns):
            log = self.folder / f"server{next(_serial)}.log"
            self._stack.enter_context(daemon(log, words, ready))

    def listens(self, port: int, address: str = PUBLIC) -> bool:
        with entered(self.netns), socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    def arrivals(self) -> int:
        """How many connections and datagrams have reached any server."""
        listing = self.run("nft", "--json", "list", "counter", "inet", "watch", "arrivals").stdout
        return int(json.loads(listing)["nftables"][1]["counter"]["packets"])

    def questions(self) -> list[str]:
        """The names that the resolvers have been asked for, in order."""
        lines = (self.folder / "dns.log").read_text().splitlines()
        return [line.split("] ")[-1].split()[0].lower() for line in lines if " query[" in line]

    def requests(self) -> list[str]:
        """nginx's log: scheme, host, path and Authorization."""
        return [line.strip() for line in (self.folder / "access.log").read_text().splitlines()]

    def add_container_netns(self) -> tuple[Path, str]:
        """A namespace as CNI prepares it, and its IPv4 address."""
        netns, number = self._new_namespace(), next(_serial)
        v4, v6 = f"10.{77 + number // 256}.{number % 256}.", f"fd77:{number}::"
        _ip(f"link add pod{number} type veth peer name eth0 netns {netns}",
            f"address add {v4}1/24 dev pod{number}", f"address add {v6}1/64 dev pod{number} nodad",
            f"link set pod{number} up")
        with entered(netns):
            _ip(f"address add {v4}2/24 dev eth0", f"address add {v6}2/64 dev eth0 nodad",
                "link set eth0 up", f"route add default via {v4}1", f"route add default via {v6}1")
        return netns, v4 + "2"

    def _new_namespace(self) -> Path:
        netns = self.folder / f"netns{next(_serial)}"
        netns.touch()
        run("unshare", f"--net={netns}", "true")
        self._stack.callback(run, "umount", "--lazy", netns)
        with entered(netns):
            _set_up_namespace()
        return netns

    def _connect(self) -> None:
        self.netns = self._new_namespace()
        for setting in "ipv4/ip_forward", "ipv6/conf/all/forwarding":
            Path("/proc/sys/net", setting).write_text("1")
        _ip(f"link add uplink type veth peer name eth0 netns {self.netns}",
            f"address add {MACHINE}/24 dev uplink", "address add 2001:db8:1::1/64 dev uplink nodad",
            "link set uplink up", "route add default via 198.51.100.2",
            "route add default via 2001:db8:1::2")
        addresses = (PUBLIC, OTHER, PUBLIC6, PRIVATE, LINK_LOCAL, PRIVATE6, EMBEDDED, RESOLVER,
                     OTHER_RESOLVER)
        with entered(self.netns):
            _ip("address add 198.51.100.2/24 dev eth0",
                "address add 2001:db8:1::2/64 dev eth0 nodad", "link set eth0 up",
                f"route add default via {MACHINE}", "route add default via 2001:db8:1::1",
                *(f"address add {address} dev lo" for address in addresses),
                # The proxy's synthetic addresses too, so that one which leaked would be counted.
                "route add local 198.18.0.0/15 dev lo", "route add local 2001:2::/96 dev lo")
            run("nft", "-f", "-", input=COUNTER)

    def _certify(self) -> None:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()
        run(*request, "-subj", "/CN=Test authority", "-keyout", "ca.key", "-out", "ca.crt",
            cwd=self.folder)
        run(*request, "-subj", "/CN=Test server", "-keyout", "server.key", "-out", "server.crt",
            "-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE",
            "-addext", "subjectAltName=" + ",".join(f"DNS:{name}" for name in CERTIFIED),
            cwd=self.folder)

    def _replace(self, file: Path, content: str) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(file):
            self._stack.callback(file.rename(f"{file}.saved").rename, file)
        file.write_text(content)

    def _start_servers(self) -> None:
        temporary = " ".join(f"{kind}_temp_path {self.folder}/{kind};"
                             for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        config = self.folder / "nginx.conf"
        config.write_text(NGINX.format(folder=self.folder, temporary_folders=temporary))
        self.start(["nginx", "-e", "stderr", "-c", config], lambda: self.listens(443))
        self.start(["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=",
                    "--no-resolv", "--no-hosts", "--user=root", "--local=/#/", "--log-queries",
                    f"--log-facility={self.folder}/dns.log", "--bind-interfaces",
                    f"--listen-address={RESOLVER},{OTHER_RESOLVER}",
                    *(f"--host-record={name},{address}" for name, address in RECORDS.items())],
                   lambda: self.listens(53, RESOLVER))
        self._serve(ECHO_PORT, self._echo)
        self._serve(GREETING_PORT, lambda peer: peer.sendall(b"hello first\n"))
        self._serve(RECORDER_PORT, self._record)

    def _serve(self, port: int, handle: Callable[[socket.socket], None]) -> None:
        with entered(self.netns):
            listener = socket.create_server(("::", port), family=socket.AF_INET6,
                                            dualstack_ipv6=True)
        self._stack.enter_context(listener)
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)

        def handle_one(peer: socket.socket) -> None:
            with peer, contextlib.suppress(OSError):
                handle(peer)

        def accept() -> None:
            with contextlib.suppress(OSError):
                while peer := listener.accept()[0]:
                    threading.Thread(target=handle_one, args=[peer], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    @staticmethod
    def _echo(peer: socket.socket) -> None:
        while data := peer.recv(1 << 16):
            peer.sendall(data)

    def _record(self, peer: socket.socket) -> None:
        while data := peer.recv(1 << 16):
            self.recorded += data
            if data.endswith(b"\r\n\r\n"):
                peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            if b"Connection: close" in data:
                return
