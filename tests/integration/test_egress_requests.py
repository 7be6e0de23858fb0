"""Rules by method and path."""

import http.server
import random
import re

import pytest

from harness.egress import KEY, configure, events, net, receive_all
from harness.servers import git_server, make_repository, read_until, serving

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

API = "https://api.example.com"
READER = """
daemon off; master_process off; user root; pid {folder}/pid; events {{}}
http {{
  access_log off;
  {temporary_folders}
  server {{ listen 8081; location / {{ return 200 "$uri"; }} }}
  server {{ listen 8082; merge_slashes off; location / {{ return 200 "$uri"; }} }}
  # This one passes on the decoded path, so that it is decoded twice.
  server {{ listen 8083; location / {{ proxy_pass http://127.0.0.1:8081$uri; }} }}
}}
"""


def status_of(pod, *words):
    return int(pod.curl("-o", "/dev/null", "-w", "%{http_code}", "--path-as-is", *words).stdout)


def send(pod, port, request_line, fields=""):
    request = (f"{request_line} HTTP/1.1\r\nHost: api.example.com\r\n{fields}"
               "Connection: close\r\n\r\n")
    return pod.exchange("api.example.com", port, request.encode("latin-1")).decode("latin-1")


@pytest.mark.parametrize("url", [API, "http://api.example.com"])
def test_each_request_is_judged_and_logged(pod, internet, url):
    pod.start("read:api.example.com/put/* PUT:api.example.com/put/*/notes www.example.org")
    upload = ["-T", "/etc/resolv.conf"]
    assert status_of(pod, *upload, f"{url}/put/a/notes") in (201, 204)
    assert status_of(pod, f"{url}/put/a/notes?key=hush") == 200
    before = internet.requests()
    assert status_of(pod, "-X", "DELETE", f"{url}/put/a/notes") == 403
    assert status_of(pod, *upload, f"{url}/put/a/b/notes") == 403
    assert status_of(pod, "-H", "X-HTTP-Method-Override: DELETE", f"{url}/put/a/notes") == 403
    assert status_of(pod, f"{url}/put/%2e%2e/peer") == 403
    assert "add 'read:api.example.com/peer'" in pod.curl(f"{url}/peer").stdout
    assert internet.requests() == before
    # The second request on a connection is judged like the first.
    both = pod.curl("-o/dev/null", "-o/dev/null", "-w", "%{http_code} %{num_connects},",
                    f"{url}/put/a/notes", f"{url}/peer")
    assert both.stdout == "200 1,403 0,"

    assert pod.await_event(method="GET", path="/put/a/notes", status=200).items() >= {
        "verdict": "allow", "rule": "read:api.example.com/put/*", "address": net.PUBLIC}.items()
    pod.await_event(method="DELETE", path="/put/a/notes", status=403, verdict="deny")
    assert "hush" not in str(pod.events())
    # A host without such rules keeps its own TLS, and its paths stay out of the log.
    assert pod.curl("https://www.example.org").stdout.endswith("HTTP/2.0\n")
    assert "path" not in pod.await_event(name="www.example.org")


def test_a_denial_beats_a_rule_for_the_whole_host(pod, internet):
    pod.start("tcp:api.example.com:443 deny:any:api.example.com/peer")
    assert status_of(pod, f"{API}/quiet") == 200
    for path in "/peer", "//peer", "/x/../%70eer":
        assert status_of(pod, API + path) == 403
    assert "access denied" in pod.curl("-k", "--connect-to", "::api.example.com:",
                                       f"https://{net.PUBLIC}/peer", check=False).stderr


def test_the_server_gets_the_path_that_was_judged(pod, internet):
    pod.start("any:api.example.com:8080/a/*")
    internet.recorded.clear()
    send(pod, net.RECORDER_PORT, "GET http://api.example.com/b/%2E./a/@x%2fy?q=/../",
         "Upgrade: tcp\r\n")
    assert internet.recorded == (b"GET /a/@x%2fy?q=/../ HTTP/1.1\r\nHost: api.example.com\r\n"
                                 b"Connection: close\r\n\r\n")


def test_the_body_of_a_get_does_not_become_a_request(pod, internet):
    """Python's server does not read that body, and goes on to parse it."""
    methods = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            methods.append(self.command)
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

        do_GET = do_DELETE = answer

    body = "DELETE / HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n"
    head = f"GET / HTTP/1.1\r\nHost: api.example.com\r\nContent-Length: {len(body)}\r\n\r\n"
    pod.start("read:api.example.com:8090/*")
    with serving(internet, 8090, lambda peer: Handler(peer, ("", 0), None)):
        pod.exchange("api.example.com", 8090, (head + body).encode())
    assert methods == ["GET"]


def test_a_websocket_needs_more_than_read(pod, internet):
    def shout(peer):
        read_until(peer)
        peer.sendall(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n")
        peer.sendall(peer.recv(5).upper())

    pod.start("read:api.example.com:8090/* GET:api.example.com:8090/chat")
    with serving(internet, 8090, shout):
        assert "add 'GET:api.example.com:8090/x'" in send(pod, 8090, "GET /x",
                                                          "Upgrade: websocket\r\n")
        with pod.connect("api.example.com", 8090) as peer:
            peer.sendall(b"GET /chat HTTP/1.1\r\nHost: api.example.com\r\n"
                         b"Upgrade: websocket\r\n\r\nhello")
            assert receive_all(peer).endswith(b"\r\n\r\nHELLO")
    pod.await_event(path="/chat", status=101)


def test_a_secret_goes_only_where_its_grant_says(pod, internet, runtime, tmp_path_factory):
    file = tmp_path_factory.mktemp("secrets") / "token"
    file.write_text("real")
    file.chmod(0o600)
    configure(runtime, secrets={"token": {"file": str(file), "header": "Authorization",
                                          "hosts": ["read:api.example.com/repos/*"]}})
    container = pod.start("api.example.com secret=token")
    before = len(internet.requests())
    for words in "/repos/a", "/repos/a -X DELETE", "/user", "/repos/../user", "/repos/..%2Fuser":
        container.exec(f'curl -sS --path-as-is -H "Authorization: $TOKEN" {API}{words}')
    seen = [line.split()[2:] for line in internet.requests()[before:]]
    assert [(path, value == "real") for path, value in seen] == [
        ("/repos/a", True), ("/repos/a", False), ("/user", False), ("/user", False)]
    assert pod.await_event(method="GET", path="/repos/a")["secrets"] == ["token"]
    assert "secrets" not in pod.await_event(method="DELETE")


def test_audit_mode_drafts_rules_that_replay_the_run(pod, runtime):
    job = f"curl -fsS {API}/peer {API}/quiet && curl -fsS -T /etc/resolv.conf {API}/put/drafted"
    bundle = pod.bundle("mode=audit read:api.example.com/quiet")
    learned = bundle.output(job, id="learner")
    assert [(each["path"], each["verdict"]) for each in events(runtime, "learner") if "path" in each
            ] == [("/peer", "audit"), ("/quiet", "allow"), ("/put/drafted", "audit")]
    bundle.annotations[KEY] = runtime("egress", "suggest", "learner").stdout.strip()
    assert bundle.output(job) == learned
    assert "is refused" in bundle.output(f"curl -sS -X DELETE {API}/put/drafted")


def test_git_may_fetch_but_not_push(pod, internet, tmp_path):
    make_repository(tmp_path / "team/repo.git")
    repository = "api.example.com:8443/team/repo.git"
    job = (f"cd /tmp; rm -rf repo; git clone -q https://{repository}; cd repo; cat file; "
           "git push -q origin HEAD:refs/heads/new 2>&1 && echo pushed; true")
    with serving(internet, 8443, git_server(tmp_path), tls=True):
        output = pod.bundle(f"read:{repository}/info/refs "
                            f"POST:{repository}/git-upload-pack").output(job)
        assert output.startswith("from git") and "403" in output
        assert not (tmp_path / "team/repo.git/refs/heads/new").exists()
        assert pod.bundle(f"any:{repository}/*").output(job).split() == ["from", "git", "pushed"]
        assert (tmp_path / "team/repo.git/refs/heads/new").exists()


def spellings(generator):
    names = ["repos", "repos", "a", "issues", "secret", "admin", "..", "..", ".", "", "...", "a;b"]
    separators = ["/"] * 12 + ["//", "%2f", "%2F", "%252f", "\\", "%5c", ";/", "%3f/", "%23/"]
    endings = [""] * 8 + ["/", "/.", "/..", "?/../x", "#/../x", "%20", "%", "%00", "\xc0\xaf"]
    while True:
        parts = generator.choice(["repos/a", "repos/a/issues", "repos/secret/a"]).split("/")
        for _ in range(generator.randrange(4)):
            parts.insert(generator.randrange(len(parts) + 1), generator.choice(names))
        path = ""
        for part in parts:
            path += generator.choice(separators) if path else "/"
            for letter in part:
                path += generator.choices([letter, f"%{ord(letter):02x}", f"%25{ord(letter):02X}"],
                                          [20, 3, 1] if letter.isalpha() else [3, 3, 1])[0]
        prefix = generator.choice([""] * 5 + ["http://api.example.com", "HTTP://API.example.com:1"])
        yield prefix + path + generator.choice(endings)


def test_no_spelling_of_a_path_gains_anything_from_nginx(pod, internet, request):
    """nginx says how it read each path. Whatever got through must be allowed in that reading."""
    folder = internet.folder / "reader"
    folder.mkdir()
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};"
                         for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "conf").write_text(READER.format(folder=folder, temporary_folders=temporary))
    internet.start(["nginx", "-e", "stderr", "-c", folder / "conf"], lambda: internet.listens(8083))
    host = "api.example.com:8081-8083"
    pod.start(f"read:{host}/repos/* POST:{host}/repos/*/issues deny:any:{host}/repos/secret/*")
    allowed = {"GET": r"/repos/(?!secret/).*", "POST": r"/repos/(?!secret/)[^/]+/issues"}

    generator = random.Random(request.config.option.seed)
    count, passed, refused = 20_000 if request.config.option.full else 1500, 0, 0
    for _, target in zip(range(count), spellings(generator)):
        method, port = generator.choice(list(allowed)), generator.randint(8081, 8083)
        head, _, body = send(pod, port, f"{method} {target}").partition("\r\n\r\n")
        if head.startswith("HTTP/1.1 200"):
            assert re.fullmatch(allowed[method], body, re.DOTALL), (method, port, target, body)
            passed += 1
        refused += head.startswith("HTTP/1.1 403")
    print(f"of {count} spellings, {passed} passed and {refused} were refused")
    assert passed > count / 20 and refused > count / 20
