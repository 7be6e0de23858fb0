"""A network whose only way out is squid, and where no outside name resolves."""

import base64
import hashlib
import io
import json
import os
import shutil
import socket
import tarfile
import zipfile
from pathlib import Path

import pytest

from conformance.support.shell import daemon
from harness import eventually
from harness.egress import configure, net, proxies, receive_all
from harness.servers import dns_server, firewall, make_repository, read_until

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline", "use_squid")

NAME, LOGIN = "proxy.example.org", "builder:pass:word"
URL = f"http://{NAME}:3128"
VARIABLES = " ".join(f"{name}={URL}" for name in ("HTTPS_PROXY", "https_proxy", "http_proxy"))
POLICY = "api.example.com *.example.org:443"
SQUID = """
http_port 3128
https_port 3129 tls-cert={folder}/server.crt tls-key={folder}/server.key
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
auth_param basic children 1 startup=1
acl known proxy_auth REQUIRED
acl tunnel_ports port 443 2222
acl unwanted dstdomain blocked.example.org
http_access deny !known
http_access deny CONNECT !tunnel_ports
http_access deny unwanted
http_access allow all
dns_nameservers {resolver}
logformat plain %rm %ru %un
access_log stdio:{folder}/access.log plain
cache_log {folder}/cache.log
cache deny all
cache_effective_user nobody
pid_filename none
pinger_enable off
shutdown_lifetime 0 seconds
max_filedescriptors 1024
visible_hostname squid
email_err_data off
"""
CLIENTS = {
    "curl": "curl -fsS https://api.example.com http://api.example.com | grep -c api.example.com",
    "git": "git clone -q https://www.example.org/repo.git; cat repo/file",
    "pip": "/usr/bin/python3 -m pip -q --disable-pip-version-check download "
           "--index-url https://www.example.org/simple greeting; ls *.whl",
    "npm": "/usr/bin/env NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt npm install "
           "--silent --no-audit --registry https://www.example.org/npm/ greeting; ls node_modules",
    "apt": """mkdir -p lists/partial; echo 'deb [trusted=yes] http://api.example.com/apt ./' >list
        set -- -qq -o Dir::Etc::SourceList=/tmp/list -o Dir::State::Lists=/tmp/lists \\
          -o Dir::Cache=/tmp -o APT::Sandbox::User=root -o Dir::State::Status=/dev/null
        apt-get "$@" update; apt-get "$@" download greeting; ls *.deb""",
}
PRINTS = {"curl": "2", "git": "from git", "pip": "greeting-1-py3-none-any.whl", "npm": "greeting",
          "apt": "greeting_1_all.deb"}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture(scope="module")
def packages(internet):
    """A package called greeting for each client, as static files."""
    www = internet.www
    make_repository(www / "repo.git")

    wheel = PRINTS["pip"]
    put(www / "simple/greeting/index.html", f'<a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(www / "simple/greeting" / wheel, "w") as archive:
        archive.writestr("greeting-1.dist-info/METADATA",
                         "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        archive.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")

    manifest = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(www / "greeting.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(json.dumps(manifest))
        archive.addfile(entry, io.BytesIO(json.dumps(manifest).encode()))
    manifest["dist"] = {"tarball": "https://www.example.org/greeting.tgz"}
    put(www / "npm/greeting", json.dumps({"name": "greeting", "dist-tags": {"latest": "1.0.0"},
                                          "versions": {"1.0.0": manifest}}))

    deb = b"apt checks only the size and the digest of what it downloads"
    put(www / "apt/g.deb", deb)
    put(www / "apt/Packages", "Package: greeting\nVersion: 1\nArchitecture: all\nFilename: g.deb\n"
                              f"Size: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n")


@pytest.fixture(scope="module")
def squid(internet):
    """Runs on the machine, which forwards nothing. Gives a function that reads its log."""
    if not shutil.which("squid"):
        pytest.skip("needs squid")
    folder = Path("/run/squid-test")  # The session's /run is its own, and open to squid's user.
    user, password = LOGIN.split(":", 1)
    put(folder / "passwords", f"{user}:{net.run('openssl', 'passwd', '-apr1', password).stdout}")
    for name in "server.crt", "server.key":
        put(folder / name, (internet.folder / name).read_bytes())
    put(folder / "conf", SQUID.format(folder=folder, resolver=net.RESOLVER))
    shutil.chown(folder, "nobody")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((net.MACHINE, 3129)) == 0

    def only_the_proxy(name, family):
        return [net.MACHINE] if (name, family) == (NAME, socket.AF_INET) else []

    here = f"/proc/{os.getpid()}/ns/net"
    no_way_out = """chain out {
        type filter hook forward priority 0
        ip daddr != %s ct direction original reject
        meta nfproto ipv6 reject
    }""" % net.PRIVATE
    words = ["squid", "-N", "-n", f"test{os.urandom(4).hex()}", "-f", folder / "conf"]
    with firewall(here, no_way_out), dns_server(here, net.MACHINE, only_the_proxy), \
            daemon(folder / "output", words, listens):
        yield lambda: (folder / "access.log").read_text().splitlines()


@pytest.fixture
def use_squid(offline, squid, runtime, pod, tmp_path_factory):
    """Gives a function that changes the settings."""
    credentials = tmp_path_factory.mktemp("secrets") / "proxy"
    credentials.touch(0o600)
    pod.resolv_conf = f"nameserver {net.MACHINE}\n"

    def change(login=LOGIN, secrets=None, **settings):
        credentials.write_text(login + "\r\n")
        configure(runtime, secrets=secrets,
                  egress={"proxy": URL, "proxyCredentials": str(credentials), **settings})

    change()
    return change


def test_nothing_gets_out_without_the_setting(pod, runtime):
    configure(runtime)
    assert pod.bundle().run(f"curl -sS http://{net.PUBLIC}", check=False).status == 7
    assert "cannot be reached" in pod.bundle(POLICY).output("curl -sS http://api.example.com")


@pytest.mark.usefixtures("packages")
@pytest.mark.parametrize("variables", ["", VARIABLES], ids=["plain", "HTTPS_PROXY"])
@pytest.mark.parametrize("client", ["curl", "git", "pip", "apt",
                                    pytest.param("npm", marks=pytest.mark.long)])
def test_everyday_clients_work(pod, squid, client, variables):
    if not shutil.which("apt-get" if client == "apt" else client):
        pytest.skip(f"needs {client}")
    before = len(squid())
    bundle = pod.bundle(POLICY)
    bundle.process["env"] += ["HOME=/tmp", "PIP_CERT=" + str(net.BUNDLE), *variables.split()]
    for folder in "apt.conf.d", "preferences.d", "sources.list.d":
        (bundle.rootfs / "etc/apt" / folder).mkdir(parents=True)
    assert bundle.output(f"set -e; cd /tmp; {CLIENTS[client]}") == PRINTS[client]
    eventually(lambda: any(line.endswith(" builder") for line in squid()[before:]), "squid's log")


@pytest.mark.parametrize("words", [[], ["-x", URL], ["-px", URL], ["-x", f"{net.MACHINE}:3128"]],
                         ids=["plain", "HTTPS_PROXY", "tunnel", "by address"])
def test_no_denied_host_reaches_squid(pod, squid, words):
    pod.start(f"{POLICY} tcp:{NAME}:3128")
    before = len(squid())
    for url in ("https://other.example.net", "http://other.example.net", f"https://{net.OTHER}",
                "http://www.example.org", "-H Host:other.example.net -p http://api.example.com",
                "--connect-to ::api.example.com: https://other.example.net"):
        assert pod.curl("-f", *words, *url.split(), check=False).status != 0, url
    assert pod.curl(*words, "https://api.example.com").stdout.startswith("api.")
    eventually(lambda: squid()[before:], "squid's log")
    assert squid()[before:] == ["CONNECT api.example.com:443 builder"]
    event = pod.await_event(name="api.example.com", verdict="allow")
    assert (event["kind"], event["via"], event.get("address")) == ("tls", f"{NAME}:3128", None)
    pod.await_event(name="other.example.net", verdict="deny")


def test_one_connection_to_the_proxy_serves_several_hosts(pod, squid):
    pod.start("api.example.com www.example.org")
    hosts = ["api.example.com", "api.example.com", "www.example.org", "other.example.net"]
    requests = "".join(f"GET http://{host}/ HTTP/1.1\r\nHost: wrong\r\n\r\n" for host in hosts)
    answers = pod.exchange(NAME, 3128, requests.encode()).decode().split("\r\n\r\n")[1:]
    assert [answer.split()[0] for answer in answers] == [*hosts[:3], "stockade:"]
    for name, verdict in zip(hosts[1:], ["allow", "allow", "deny"]):
        pod.await_event(kind="http", name=name, verdict=verdict)


def test_secrets_and_request_rules_apply_behind_the_variable(pod, internet, use_squid, tmp_path):
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_text("real")
    use_squid(secrets={"token": {"file": str(tmp_path / "token"), "header": "Authorization",
                                 "hosts": ["api.example.com"]}})
    container = pod.start("read:api.example.com/* secret=token")
    curl = f'curl -sS -x {URL} -H "Authorization: $TOKEN"'
    before = len(internet.requests())
    container.exec(f"{curl} https://api.example.com/tunnel http://api.example.com/plain")
    # busybox's wget asks a proxy for an https:// URL like this.
    container.exec(f"{curl} --request-target https://api.example.com/url http://api.example.com")
    assert "is refused" in container.exec(f"{curl} -X DELETE https://api.example.com/x").stdout
    assert [(line.split()[2], line.endswith(" real")) for line in internet.requests()[before:]] == [
        ("/tunnel", True), ("/plain", False), ("/url", True)]
    assert pod.await_event(path="/tunnel")["secrets"] == ["token"]


def test_other_protocols_are_tunnelled(pod):
    pod.start("tcp:api.example.com:2222")
    assert pod.exchange("api.example.com", net.GREETING_PORT, b"") == b"hello first\n"
    with pod.connect(NAME, 3128) as peer:
        peer.sendall(b"CONNECT api.example.com:2222 HTTP/1.0\r\n\r\n")
        assert read_until(peer).startswith(b"HTTP/1.1 200 ")
        assert receive_all(peer) == b"hello first\n"


def test_an_https_proxy_is_verified(pod, use_squid):
    use_squid(proxy=f"https://{NAME}:3129")
    assert pod.bundle(POLICY).output(CLIENTS["curl"]) == "2"
    use_squid(proxy=f"https://{NAME}:3128")
    assert f"the company's proxy {NAME}:3128: TLS" in pod.bundle(POLICY).output(
        "curl -sS http://api.example.com")


def test_no_proxy_names_what_is_dialled_directly(pod, squid, use_squid):
    use_squid(noProxy="localhost,10.9.0.0/16")
    pod.start(f"{net.PRIVATE}:80 {net.PUBLIC}:80")
    assert pod.curl(f"http://{net.PRIVATE}/peer").stdout.strip() == pod.address
    assert pod.curl("-x", URL, f"http://{net.PRIVATE}/peer").stdout.strip() == pod.address
    assert pod.curl("-x", URL, f"http://{net.PUBLIC}/peer").stdout.strip() == net.MACHINE


def test_the_credentials_stay_out_of_the_container(pod, runtime):
    container = pod.start("*.example.org")
    seen = container.exec("""curl -sSi http://blocked.example.org http://missing.example.org
        curl -sSi -X TRACE -H 'Max-Forwards: 0' http://www.example.org; env""").stdout
    assert "ERR_ACCESS_DENIED" in seen and "TRACE is not passed on" in seen
    seen += runtime("inspect", container.id).stdout + str(pod.events())
    assert "pass:word" not in seen and base64.b64encode(LOGIN.encode()).decode()[:20] not in seen


def test_the_proxys_refusal_is_explained(pod, use_squid):
    container = pod.start(POLICY)
    assert pod.curl("https://blocked.example.org", check=False).status != 0
    pod.await_event(name="blocked.example.org", error="the company's proxy answered 403")
    container.delete()
    use_squid(login="builder:wrong")
    pod.start(POLICY)
    answer = pod.get("api.example.com")
    assert answer.startswith("HTTP/1.1 502") and "407; check egress.proxyCredentials" in answer


def test_rewritten_credentials_are_used_without_a_restart(pod, use_squid):
    use_squid(login="builder:wrong")
    pod.start(POLICY)
    running = proxies()
    assert " 502 " in pod.get("api.example.com")
    use_squid()
    eventually(lambda: " 200 " in pod.get("api.example.com"))
    assert proxies() == running


def test_a_docker_neighbour_with_the_proxys_name_is_not_dialled(pod):
    def neighbours(name, family):
        return [net.PRIVATE] if name in (NAME, "db") and family == socket.AF_INET else []

    pod.resolv_conf = f"nameserver 127.0.0.11\nnameserver {net.MACHINE}\n"
    with dns_server(pod.netns, "127.0.0.11", neighbours, port=5353), firewall(pod.netns, """
            chain out {
                type nat hook output priority -100
                ip daddr 127.0.0.11 udp dport 53 dnat ip to 127.0.0.11:5353
            }"""):
        pod.start(f"{POLICY} db private:{net.PRIVATE}")
        assert pod.curl("http://db/peer").stdout.strip() == pod.address
        assert pod.curl("http://api.example.com/peer").stdout.strip() == net.MACHINE


def test_a_bad_setting_fails_create(pod, use_squid):
    bundle = pod.bundle(POLICY)
    for settings, phrases in (
            ({"proxy": "http://me:hush@proxy.test"}, ["egress.proxy", "proxyCredentials"]),
            ({"proxy": "http://127.0.0.1:3128"}, ["egress.proxy", "loopback"]),
            ({"noProxy": ["a..b"]}, ["egress.noProxy", "a..b"]),
            ({"login": "hush"}, ["egress.proxyCredentials", "USER:PASSWORD"])):
        use_squid(**settings)
        assert "hush" not in bundle.refused(*phrases).stderr
