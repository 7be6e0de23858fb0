"""Further servers for the egress tests. Each lasts for a `with` block."""

import contextlib
import http.server
import os
import socket
import ssl
import subprocess
import threading

from .egress import net


def listener(internet, port, backlog=4096):
    with net.entered(internet.netns):
        return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True,
                                    backlog=backlog)


@contextlib.contextmanager
def serving(internet, port, handle, tls=False):
    """Calls `handle(socket)` in a thread for each connection to `port`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(internet.folder / "server.crt", internet.folder / "server.key")

    def handle_one(peer):
        with peer, contextlib.suppress(OSError):
            with context.wrap_socket(peer, server_side=True) if tls else peer as stream:
                handle(stream)

    def accept(server):
        with contextlib.suppress(OSError):
            while peer := server.accept()[0]:
                threading.Thread(target=handle_one, args=[peer], daemon=True).start()

    with listener(internet, port) as server:
        threading.Thread(target=accept, args=[server], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown(socket.SHUT_RDWR)


def read_until(peer, end=b"\r\n\r\n"):
    """Up to and including `end`, or all that comes if the stream ends first."""
    data = b""
    while not data.endswith(end) and (byte := peer.recv(1)):
        data += byte
    return data


def git_server(folder):
    """A handler for `serving`: git's own HTTP server, which lets anyone fetch and push."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            output = subprocess.run(["git", "http-backend"], input=body, capture_output=True, env={
                "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(folder), "PATH_INFO": path,
                "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "test", "QUERY_STRING": query,
                "REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or "",
                "GIT_PROTOCOL": self.headers["Git-Protocol"] or ""}).stdout
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + output)

        do_POST = do_GET

    return lambda peer: Handler(peer, ("client", 0), None)


def make_repository(path):
    """A bare one, whose one commit has `file`. A plain web server can serve it too."""
    net.run("sh", "-ec", """
        git init -q "$0.work"; cd "$0.work"; echo from git >file; git add file
        git -c user.name=n -c user.email=n@example.com commit -qm first
        git clone -q --bare . "$0"; git -C "$0" update-server-info""", path)


@contextlib.contextmanager
def dns_server(netns, address, answer, port=53):
    """`answer(name, family)` gives a list of addresses, or None for a query that gets no reply."""
    with net.entered(netns):
        server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)

    def serve():
        with contextlib.suppress(OSError):
            while (received := server.recvfrom(512))[0]:
                query, peer = received
                end, labels, at = query.index(b"\0", 12) + 5, [], 12
                while query[at]:
                    labels.append(query[at + 1:at + 1 + query[at]].decode())
                    at += 1 + query[at]
                family = socket.AF_INET if query[end - 3] == 1 else socket.AF_INET6
                if (addresses := answer(".".join(labels).lower(), family)) is None:
                    continue
                reply = query[:2] + bytes([0x81, 0x80, 0, 1, 0, len(addresses), 0, 0, 0, 0])
                reply += query[12:end]
                for packed in (socket.inet_pton(family, each) for each in addresses):
                    reply += b"\xc0\x0c" + query[end - 4:end] + bytes([0, 0, 0, 60, 0, len(packed)])
                    reply += packed
                server.sendto(reply, peer)

    with server:
        server.bind((address, port))
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)  # It wakes the thread although it fails.
            thread.join()


@contextlib.contextmanager
def firewall(netns, chains):
    """The nftables chains, in a table of their own."""
    with net.entered(netns):
        net.run("nft", "-f", "-", input=f"table inet test {{\n{chains}\n}}\n")
    try:
        yield
    finally:
        with net.entered(netns):
            net.run("nft", "delete", "table", "inet", "test")
