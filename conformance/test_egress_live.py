"""One long-lived container under a real engine, whose policy and token change while it runs."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from conformance.support import internet as net
from conformance.support.engines import Ctr, Podman
from conformance.support.shell import Result, run, wait_for
from conformance.test_egress import KEY, PATH, Configure, internet, rootfs

__all__ = ["internet", "rootfs"]  # Fixtures.

FORGE = "api.example.com:8443"
POLICY = (f"read:{FORGE}/repos/* read:{FORGE}/repo.git/info/refs "
          f"POST:{FORGE}/repo.git/git-upload-pack www.example.org secret=token")
# Serves git's smart protocol and a small API to whoever has the token in the file `valid`. It
# would carry out a push or a DELETE.
SERVER = """
import base64, http.server, os, pathlib, ssl, subprocess, sys
folder, keys = map(pathlib.Path, sys.argv[1:])

class Forge(http.server.BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = (folder / "valid").read_bytes()
        path, _, query = self.path.partition("?")
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:" + token).decode():
            answer = b"401 No\\r\\nWWW-Authenticate: Basic realm=forge\\r\\n\\r\\n"
        elif path.startswith("/repos/"):
            with open(folder / "served", "a") as served:
                print(self.command, file=served)
            answer = b"200 OK\\r\\n\\r\\ndone"
        else:
            answer = b"200 OK\\r\\n" + subprocess.check_output(
                ["git", "http-backend"], input=body, env=dict(
                    PATH=os.environ["PATH"], GIT_PROJECT_ROOT=folder, GIT_HTTP_EXPORT_ALL="1",
                    REMOTE_USER="me", REQUEST_METHOD=self.command, PATH_INFO=path,
                    QUERY_STRING=query, CONTENT_TYPE=self.headers.get("Content-Type", "")))
        self.wfile.write(b"HTTP/1.0 " + answer)
    do_GET = do_POST = do_DELETE = serve

server = http.server.ThreadingHTTPServer(("", 8443), Forge)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(keys / "server.crt", keys / "server.key")
server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
server.serve_forever()
"""
GIT = "git -c user.name=n -c user.email=n@example.com"


@pytest.fixture
def forge(internet: net.Internet) -> Iterator[Path]:
    folder = internet.folder / "forge"
    folder.mkdir()
    run("sh", "-ec", f"git init -q -b main work; cd work; {GIT} commit -q --allow-empty -m first;"
        "git clone -q --bare . ../repo.git", cwd=folder)
    internet.start(["/usr/bin/python3", "-c", SERVER, folder, internet.folder],
                   lambda: internet.listens(8443))
    yield folder


def test_an_agent_that_outlives_its_policy_and_its_token(
        podman: Podman, runtime: Path, rootfs: Path, forge: Path,
        operator_config: Configure) -> None:
    token = forge / "token"

    def issue_token() -> None:
        value = os.urandom(8).hex()
        (forge / "valid").write_text(value)
        token.touch(0o600)
        token.write_text(value + "\n")

    def agent(script: str) -> Result:
        return podman("exec", "-w", "/tmp", "-e", "HOME=/tmp", "-e", "GIT_TERMINAL_PROMPT=0",
                      "agent", "sh", "-ec", script, check=False)

    def api(method: str = "GET") -> str:
        return agent(f'curl -so /dev/null -w "%{{http_code}}" -u "me:$TOKEN" -X {method} '
                     f"https://{FORGE}/repos/one").stdout

    def reaches(host: str) -> bool:
        return agent(f"curl -fsS https://{host}").stdout.startswith(host)

    def commits() -> str:
        return run("git", "-C", forge / "repo.git", "rev-list", "--count", "main").stdout.strip()

    issue_token()
    operator_config({"secrets": {"token": {"file": str(token), "header": "Authorization",
                                           "hosts": [FORGE]}}})
    podman("run", "-d", "--name=agent", "--annotation", f"{KEY}={POLICY}", "--mount",
           "type=tmpfs,dst=/tmp", "--rootfs", rootfs, "sleep", "3600")
    short_id = podman.container_id("agent")[:12]

    def processes() -> list[int]:
        report = json.loads(run(runtime, "inspect", "--format=json", short_id).stdout)
        return [report["pid"], *(layer["proxyPid"] for layer in report["layers"]
                                 if layer["name"] == "egress")]

    at_first = processes()
    # git stores the placeholder in the remote's URL.
    assert agent(f'git clone -q "https://me:$TOKEN@{FORGE}/repo.git"').returncode == 0
    push = agent(f"cd repo; {GIT} commit -q --allow-empty -m second; git push")
    assert push.returncode != 0 and "403" in push.stderr and commits() == "1"
    assert (api(), api("DELETE")) == ("200", "403")
    assert (forge / "served").read_text() == "GET\n"

    assert reaches("www.example.org") and not reaches("other.example.net")
    run(runtime, "egress", "allow", short_id, "other.example.net")
    run(runtime, "egress", "deny", short_id, "www.example.org")
    assert reaches("other.example.net") and not reaches("www.example.org")

    issue_token()
    wait_for("the new token", lambda: api() == "200")
    assert agent("git -C repo fetch -q").returncode == 0
    # Only the policy stood in the way of the push.
    run(runtime, "egress", "allow", short_id, f"POST:{FORGE}/repo.git/git-receive-pack")
    assert agent("git -C repo push -q").returncode == 0 and commits() == "2"

    token.unlink()
    wait_for("the revocation", lambda: api() == "401")
    assert agent("git -C repo fetch -q").returncode != 0
    assert processes() == at_first
    lines = run(runtime, "egress", "log", "--format=json", short_id).stdout.splitlines()
    assert [line["kind"] for line in map(json.loads, lines) if "port" not in line
            and line["kind"] != "dns"] == ["policy", "policy", "secret", "policy", "secret"]
    podman("rm", "--force", "--time=0", "agent")


def test_containerds_containers_need_no_root(ctr: Ctr, runtime: Path, internet: net.Internet,
                                             rootfs: Path) -> None:
    netns, _ = internet.add_container_netns()
    ctr.run("--detach", "--annotation", f"{KEY}=none", "--annotation", "nerdctl/name=worker",
            "--with-ns", f"network:{netns}", "--env", PATH, "--rootfs", rootfs, "job",
            "sleep", "3600")
    run(runtime, "egress", "set", "job", "api.example.com")
    assert ctr("task", "exec", "--exec-id=1", "job", "curl", "-sS",
               "https://api.example.com").stdout.startswith("api.")
    assert "api.example.com (changed)" in run(runtime, "inspect", "job").stdout
    assert "worker" in run(runtime, "egress", "log", "--all").stdout
    assert 'stockade_egress_proxy_up{id="job",name="worker"' in run(runtime, "metrics").stdout
    ctr.remove_all()
