"""Egress policies through real engines, with everyday programs and real servers."""

import importlib.util
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from conformance.support import engines
from conformance.support import internet as net
from conformance.support.engines import BUSYBOX, Ctr, Podman
from conformance.support.shell import Result, run, wait_for

KEY = "io.stockade.egress"
PATH = f"PATH={engines.SEARCH_PATH}"
QUESTION = r"\0\7\1\0\0\1\0\0\0\0\0\0\4leak\4test\0\0\1\0\1"
# job(policy, script) runs a shell script in the Debian image. Without a policy it is unconfined.
Job = Callable[[str | None, str], Result]
Configure = Callable[..., Path]

WEBSOCKET_SERVER = """
import asyncio, websockets
async def shout(peer, path=None):
    async for message in peer:
        await peer.send(message.upper())
async def serve():
    async with websockets.serve(shout, "127.0.0.1", 8765):
        await asyncio.Future()
asyncio.run(serve())
"""
WEBSOCKET_CLIENT = """PYTHONPATH=/host-python python3 -c '
import asyncio, os, websockets
async def talk(url):
    headers = {"Authorization": os.environ.get("TOKEN", "none")}
    async with websockets.connect(url, extra_headers=headers) as peer:
        await peer.send("hello")
        print(await peer.recv())
for scheme in "ws", "wss":
    asyncio.run(talk(scheme + "://api.example.com/socket"))'
"""
BYPASSES = {
    "raw address": f"curl -k https://{net.PUBLIC}",
    "IPv6": f"curl http://[{net.PUBLIC6}]",
    "UDP": f"bash -c 'echo data >/dev/udp/{net.PUBLIC}/7000'",
    "another DNS server": f"printf '{QUESTION}' | bash -c 'cat >/dev/udp/{net.OTHER_RESOLVER}/53'",
    "wrong SNI": "curl --connect-to ::api.example.com: https://other.example.net",
    "wrong Host": "curl -H 'Host: other.example.net' http://api.example.com",
    "private address": "curl http://private.example.org",
    "denied name": "curl http://other.example.net",
}


@pytest.fixture(scope="module", autouse=True)
def internet(scratch: Path) -> Iterator[net.Internet]:
    if missing := net.missing_programs():
        pytest.skip(f"needs {', '.join(missing)}")
    # Several modules use this fixture, and each needs a new folder.
    with net.Internet(scratch / f"internet-{os.urandom(4).hex()}") as world:
        yield world


@pytest.fixture(scope="module")
def rootfs(internet: net.Internet, debian: Path) -> Iterator[Path]:
    """The Debian image, trusting the test authority, with mount points that a user can make."""
    merged, upper, work = (internet.folder / name for name in ("rootfs", "upper", "work"))
    for folder in merged, upper, work:
        folder.mkdir()
    run("mount", "-t", "overlay", "overlay", merged, "-o",
        f"lowerdir={debian}/rootfs,upperdir={upper},workdir={work}")
    shutil.copy(internet.authority, merged / net.BUNDLE.relative_to("/"))
    for name in "", "etc", "run":
        os.chown(merged / name, engines.UID, engines.UID)
    if websockets := importlib.util.find_spec("websockets"):
        shutil.copytree(Path(str(websockets.origin)).parent, merged / "host-python/websockets")
    yield merged
    run("umount", "--lazy", merged)


def add_ipv6(network_file: Path) -> None:
    network = json.loads(network_file.read_text())
    addressing = network["plugins"][0]["ipam"]
    addressing["ranges"].append([{"subnet": "fd88::/64"}])
    addressing["routes"].append({"dst": "::/0"})
    network_file.write_text(json.dumps(network))


@pytest.fixture(params=["podman", pytest.param("rootless_podman", marks=pytest.mark.lane), "ctr"])
def job(request: pytest.FixtureRequest, internet: net.Internet, rootfs: Path) -> Job:
    engine: Podman | Ctr = request.getfixturevalue(request.param)
    if isinstance(engine, Ctr):
        netns, _ = internet.add_container_netns()
        words = ["--with-ns", f"network:{netns}", "--rootfs", "--env", PATH, "--mount",
                 "type=bind,src=/etc/resolv.conf,dst=/etc/resolv.conf,options=rbind:ro",
                 "--mount", "type=tmpfs,src=tmpfs,dst=/tmp", str(rootfs), "job"]
    else:
        if not engine.rootless:
            add_ipv6(Path("/etc/cni/net.d/podman.conflist"))
        words = ["--mount", "type=tmpfs,dst=/tmp", "--rootfs", str(rootfs)]

    def start(policy: str | None, script: str) -> Result:
        annotation = ["--annotation", f"{KEY}={policy}"] if policy else []
        return engine.run(*annotation, *words, "sh", "-ec", f"cd /tmp; export HOME=/tmp; {script}")

    return start


@pytest.fixture(scope="module")
def repositories(internet: net.Internet, rootfs: Path) -> None:
    """One of git and one of apt, which nginx serves."""
    run("chroot", rootfs, "sh", "-ec", """
        mkdir -p /srv/work /srv/out/apt /srv/deb/DEBIAN; cd /srv/work
        git init -q; echo from git >file; git add file
        git -c user.name=n -c user.email=n@example.com commit -qm first
        git clone -q --bare . ../out/repo.git; git -C ../out/repo.git update-server-info
        cd /srv; echo from apt >deb/file
        printf 'Package: greeting\\nVersion: 1\\nArchitecture: all\\n' >deb/DEBIAN/control
        printf 'Maintainer: n\\nDescription: d\\n' >>deb/DEBIAN/control
        dpkg-deb -b deb out/apt/g.deb; cd out/apt
        { cat ../../deb/DEBIAN/control; echo Filename: g.deb; echo Size: $(stat -c%s g.deb)
          echo SHA256: $(sha256sum g.deb | cut -c-64); } >Packages""")
    shutil.copytree(rootfs / "srv/out", internet.www, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def websocket(internet: net.Internet) -> None:
    if not importlib.util.find_spec("websockets"):
        pytest.skip("needs python3-websockets")
    internet.start(["/usr/bin/python3", "-c", WEBSOCKET_SERVER],
                   lambda: internet.listens(8765, "127.0.0.1"))


@pytest.fixture(scope="module")
def postgresql(internet: net.Internet) -> None:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not programs:
        pytest.skip("needs postgresql")
    data = internet.folder / "postgresql"
    data.mkdir()
    shutil.chown(data, "nobody")
    nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    run(*nobody, programs, "--no-sync", "--auth=trust", "--username=test", data, cwd="/")
    with open(data / "pg_hba.conf", "a") as rules:
        print("host all all all trust", file=rules)
    internet.start([*nobody, programs.with_name("postgres"), "-D", data, "-k", data, "-h", "*"],
                   lambda: b"ready" in b"".join(map(Path.read_bytes, data.glob("postmaster.pid"))))


# These two go first: the daemon of the `ctr` fixture keeps the socket for the rest of the file.
def test_the_proxy_outlives_containerd(internet: net.Internet, runtime: Path, rootfs: Path,
                                       tmp_path: Path) -> None:
    ctr, (netns, _) = Ctr(runtime), internet.add_container_netns()
    with engines.containerd(tmp_path):
        ctr.run("--detach", "--annotation", f"{KEY}=api.example.com", "--with-ns",
                f"network:{netns}", "--env", PATH, "--rootfs", rootfs, "lasting", "sleep", "3600")
    with engines.containerd(tmp_path):
        assert ctr("task", "exec", "--exec-id=1", "lasting", "curl", "-sS",
                   "https://api.example.com").stdout.startswith("api.")
        proxy = ctr.runtime("inspect", "lasting").stdout.split("proxy PID ")[1].split()[0]
        ctr.remove_all()
        wait_for("the proxy to end", lambda: not Path("/proc", proxy).exists())


def test_a_floor_covers_dockers_own_resolver(internet: net.Internet, docker: Path, runtime: Path,
                                             busybox_layer: Path, operator_config: Configure,
                                             tmp_path: Path) -> None:
    """Docker wires the namespace after create, and forwards DNS from 127.0.0.11."""
    def fetch(host: str) -> str:
        return client("run", "--rm", "--network=own", BUSYBOX, "sh", "-ec",
                      f"grep -q 127.0.0.11 /etc/resolv.conf; wget -qO- {host} || true").stdout

    with engines.dockerd(docker, runtime, tmp_path, busybox_layer) as client:
        client("network", "create", "own")
        assert fetch("other.example.net").startswith("other.")
        operator_config({"floor": {"egress": "api.example.com"}})
        assert fetch("api.example.com").startswith("api.")
        before = internet.arrivals(), internet.questions()
        assert fetch("other.example.net") == fetch(net.PUBLIC) == ""
        assert (internet.arrivals(), internet.questions()) == before

        operator_config({})
        client("run", "-d", "--name=web", "--network=own", BUSYBOX, "httpd", "-f", "-h", "/etc")
        subnet = client("network", "inspect", "-f", "{{(index .IPAM.Config 0).Subnet}}", "own")
        operator_config({"floor": {"egress": f"web private:{subnet.stdout.strip()}"}})
        wait_for("another container to answer to its name", lambda: "root:" in fetch("web/passwd"))
        address = client("inspect", "-f", "{{.NetworkSettings.Networks.own.IPAddress}}", "web")
        assert fetch(f"{address.stdout.strip()}/passwd") == ""
        client("rm", "--force", "web")
        client("network", "rm", "own")


@pytest.mark.usefixtures("repositories")
def test_curl_git_apt_and_python(job: Job) -> None:
    assert job("api.example.com *.example.org:443", """
        curl -sS https://api.example.com
        git clone -q https://www.example.org/repo.git; cat repo/file
        mkdir -p lists/partial; echo 'deb [trusted=yes] http://api.example.com/apt ./' >list
        set -- -qq -o Dir::Etc::SourceList=/tmp/list -o Dir::Etc::SourceParts=/none \\
          -o Dir::State::Lists=/tmp/lists -o Dir::Cache=/tmp -o APT::Sandbox::User=root
        apt-get "$@" update; apt-get "$@" download greeting; dpkg-deb -x greeting*.deb .; cat file
        python3 -c 'import urllib.request as r; print(r.urlopen("https://www.example.org").read())'
    """).stdout.splitlines() == ["api.example.com over HTTP/2.0", "from git", "from apt",
                                 r"b'www.example.org over HTTP/1.1\n'"]


@pytest.mark.usefixtures("websocket")
def test_a_websocket(job: Job) -> None:
    assert job("api.example.com", WEBSOCKET_CLIENT).stdout.split() == ["HELLO", "HELLO"]


@pytest.mark.usefixtures("postgresql")
def test_psql(job: Job) -> None:
    query = "psql -h api.example.com -U test postgres -tAc 'select 6 * 7'"
    assert job("tcp:api.example.com:5432", query).stdout.strip() == "42"
    assert job("api.example.com:5432", f"{query} || echo refused").stdout.strip() == "refused"


def test_no_bypass_reaches_a_server(job: Job, internet: net.Internet) -> None:
    arrivals, questions = internet.arrivals(), len(internet.questions())
    job("api.example.com *.example.org", "".join(f"{each} || true\n" for each in BYPASSES.values()))
    assert internet.arrivals() == arrivals
    assert set(internet.questions()[questions:]) == {"private.example.org"}
    for name, attempt in BYPASSES.items():
        arrivals = internet.arrivals()
        job(None, attempt)
        assert internet.arrivals() > arrivals, f"{name} fails even without a policy"


@pytest.mark.usefixtures("repositories", "websocket")
def test_a_secret(job: Job, internet: net.Internet, operator_config: Configure,
                  tmp_path: Path) -> None:
    value = os.urandom(8).hex()
    (tmp_path / "token").write_text(value)
    settings = {"secrets": {"token": {"file": str(tmp_path / "token"), "header": "Authorization",
                                      "hosts": ["api.example.com"]}}}
    operator_config(settings)
    if (home := Path("/var/lib") / engines.USER).exists():
        operator_config(settings, folder=home / ".config/stockade")
    before = len(internet.requests())
    output = job("api.example.com secret=token", f"""
        curl -sS -H "Authorization: $TOKEN" https://api.example.com/?curl
        git -c "http.extraHeader=Authorization: $TOKEN" clone -q https://api.example.com/repo.git
        {WEBSOCKET_CLIENT}
        env; cat /proc/[0-9]*/environ; grep -rhsI '' /dev/stockade /run /tmp || true""").stdout
    assert "TOKEN=stockade-placeholder-" in output and value not in output
    wait_for("nginx to log the WebSocket",
             lambda: "https api.example.com /socket" in str(internet.requests()[before:]))
    seen = internet.requests()[before:]
    assert len(seen) > 4 and all(line.endswith(value) == line.startswith("https") for line in seen)


def test_a_podman_pod_and_a_killed_proxy(podman: Podman, internet: net.Internet) -> None:
    podman("run", "-d", "--name=first", "--annotation", f"{KEY}=api.example.com", BUSYBOX,
           "httpd", "-f", "-p", "8000", "-h", "/etc")
    address = podman("inspect", "-f", "{{.NetworkSettings.IPAddress}}", "first").stdout.strip()
    wait_for("httpd", lambda: internet.listens(8000, address))
    assert "root:" in internet.run("curl", "-sS", f"http://{address}:8000/passwd").stdout
    joined = ["--network=container:first", BUSYBOX, "wget", "-qO-"]
    assert podman.run(*joined, "api.example.com").stdout.startswith("api.")
    assert podman.run(*joined, "other.example.net", check=False).returncode == 1

    podman("restart", "--time=0", "first")
    assert podman("exec", "first", "wget", "-qO-", "api.example.com").stdout.startswith("api.")
    container = podman.container_id("first")
    report = podman.runtime("inspect", container).stdout
    proxy = report.split("proxy PID ")[1].split()[0]
    # Its parent would restart it.
    run("kill", "-KILL", run("ps", "-o", "ppid=", "-p", proxy).stdout.strip())
    wait_for("the proxy to exit", lambda: "has died" in podman.runtime("inspect", container).stdout)
    arrivals = internet.arrivals()
    for target in "api.example.com", net.PUBLIC:
        assert podman("exec", "first", "wget", "-qO-", target, check=False).returncode == 1
    assert internet.arrivals() == arrivals
    podman("rm", "--force", "--time=0", "first")
    assert "other.example.net" in podman.runtime("egress", "log", container[:12]).stdout


def test_rootless_podman_without_a_network(rootless_podman: Podman,
                                           operator_config: Configure) -> None:
    operator_config({"egress": {"hostUpstream": True}},
                    folder=Path("/var/lib") / engines.USER / ".config/stockade")
    fetch = ["--network=none", "--annotation", f"{KEY}=upstream=host api.example.com", BUSYBOX,
             "wget", "-qO-"]
    assert rootless_podman.run(*fetch, "api.example.com").stdout.startswith("api.")
    assert "403" in rootless_podman.run(*fetch, net.PUBLIC, check=False).stderr
