"""Servers in front of a real registry, which record requests and can misbehave."""

import contextlib
import http.client
import select
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def ask_registry(self, without=()):
        """Returns the arguments for answer()."""
        upstream = http.client.HTTPConnection(self.server.upstream)
        headers = {name: value for name, value in self.headers.items()
                   if name not in ("Transfer-Encoding", *without)}
        upstream.request(self.command, self.path, self.body, headers)
        response = upstream.getresponse()
        return response.status, dict(response.getheaders()), response.read()

    def answer(self, status, headers=None, body=b"", cut_at=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None
        return True

    def serve(self):
        self.body = self.read_body()
        self.server.requests.append((self.command, self.path, self.headers, len(self.body)))
        if not self.server.interfere(self):
            self.answer(*self.ask_registry())

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = serve

    @property
    def is_download(self):
        return self.command == "GET" and "/blobs/sha256:" in self.path

    def log_message(self, *_):
        pass


class Front(ThreadingHTTPServer):
    """`interfere(exchange)` returns true if it has answered in the registry's place."""
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.upstream = upstream
        self.host = f"127.0.0.1:{self.server_port}"
        self.requests = []
        self.interfere = lambda exchange: False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients try TLS first, and some are killed."""

    def take(self, method, part=""):
        """Returns the (path, headers, size) of such requests, and forgets all requests."""
        found = [each[1:] for each in self.requests if each[0] == method and part in each[1]]
        self.requests.clear()
        return found


class FlakyRelay(socketserver.ThreadingTCPServer):
    """Closes its first connection, and passes the bytes of the others on."""
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream = upstream.split(":")
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self.connections += 1
        if self.connections == 1:
            return
        with socket.create_connection(self.upstream) as server, contextlib.suppress(OSError):
            other = {client: server, server: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
