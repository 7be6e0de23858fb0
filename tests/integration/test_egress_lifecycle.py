"""An egress policy through a container's life: set-up, pods, the proxy's jail, and clean-up."""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest

from harness import UNPRIVILEGED, eventually, host, is_alive, process_status
from harness.egress import KEY, configure, events, lend_host_programs, net, proxies
from harness.formats import adopt_cgroups, filled, identity

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

NET_RAW = 1 << 13
FETCH = "curl -sS https://api.example.com"
FETCHED = "api.example.com over HTTP/2.0"


def test_bad_policies_name_their_cause(bundle):
    for policy, phrase in {
        "https://user:word@api.example.com/v1?x=1": "write 'api.example.com:443'",
        "api.example.com:99999": "from 1 to 65535",
        "mode=audti": "'enforce' or 'audit'",
        "upstream=host": "needs egress.hostUpstream",
        "secret=token": "grants no such secret",
        "profile=web": "web",
        '{"allow": ["10.0.0.0/8"]}': "allow[0]: '10.0.0.0/8': needs a port",
    }.items():
        bundle.annotations[KEY] = policy
        assert "word@" not in bundle.refused(KEY, phrase).stderr
        result = bundle.runtime("validate", bundle.path, check=False)
        assert result.status != 0 and phrase in result.stdout + result.stderr


def test_profiles_and_json(pod, runtime):
    configure(runtime, profiles={"web": {"egress": "api.example.com"}})
    for policy in "profile=web www.example.org", '{"allow": ["api.example.com:443"]}':
        assert pod.bundle(policy).output(FETCH) == FETCHED


@pytest.mark.parametrize("capability", ["NET_ADMIN", "SYS_ADMIN", "SYS_MODULE", "BPF"])
def test_capabilities_that_could_lift_the_rules_are_refused(pod, capability):
    container = pod.start("none")
    assert f"CAP_{capability}" in container.exec("true", "--cap", f"CAP_{capability}",
                                                 check=False).stderr
    joiner = pod.bundle()
    joiner.grant(capability)
    joiner.refused(f"CAP_{capability}")
    container.delete()
    joiner.run("true")


def test_namespaces_that_cannot_be_guarded_are_refused(make_bundle):
    for kind, file, phrase in ("network", "net", "host's network"), ("pid", "pid", "host's PID"):
        bundle = make_bundle()
        bundle.annotations[KEY] = "none"
        bundle.drop_namespace(kind)
        bundle.refused(phrase)
        bundle.set_namespace(kind, f"/proc/{os.getpid()}/ns/{file}")
        bundle.refused(phrase)


def test_root_outside_the_owning_user_namespace_is_refused(make_bundle):
    first, second = make_bundle(), make_bundle()
    first.use_user_namespace()
    first.annotations[KEY] = "none"
    second.set_namespace("network", f"/proc/{first.start().pid}/ns/net")
    second.refused("outside the user namespace")


def test_raw_sockets_and_vsock_are_taken_away(pod, runtime):
    probe = ("import socket\nfor kind in (socket.AF_PACKET, socket.SOCK_RAW), (socket.AF_VSOCK,):\n"
             "  try: socket.socket(*kind); print('made')\n  except OSError as e: print(e.errno)")
    bundle = pod.bundle("none")
    bundle.grant("NET_RAW", "CHOWN")
    container = bundle.start()
    assert int(process_status(container.pid)["CapBnd"], 16) == 1
    assert container.exec(["python3", "-c", probe], "--cap", "CAP_NET_RAW").stdout == "1\n97\n"
    io_uring_setup = ["probe", "syscall", 425, 0, 0]
    assert container.exec(io_uring_setup).stdout.strip() == "ENOSYS"
    assert "CAP_NET_RAW is dropped" in runtime("inspect", container.id).stdout
    container.delete()
    del bundle.annotations[KEY]
    assert int(process_status(bundle.start().pid)["CapBnd"], 16) == NET_RAW | 1


def test_the_proxy_is_jailed_and_holds_nothing_of_the_engine(pod):
    container = pod.start("api.example.com")
    assert pod.curl("https://api.example.com").stdout.strip() == FETCHED
    [proxy] = proxies()
    status = process_status(proxy)
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")] == [NET_RAW] * 3
    assert (status["NoNewPrivs"], set(status["Uid"].split())) == ("1", {"65534"})
    assert os.listdir(f"/proc/{proxy}/root") == []
    assert os.getsid(proxy) == proxy
    assert os.stat(f"/proc/{proxy}/ns/net").st_ino == pod.netns.stat().st_ino
    for kind in "mnt", "ipc", "uts":
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}")
                    for pid in (proxy, container.pid, "self")}) == 3
    assert [os.readlink(f"/proc/{proxy}/fd/{fd}") for fd in range(3)] == ["/dev/null"] * 3
    files = [each for each in map(os.readlink, pod.descriptors_of_proxy()) if each[0] == "/"]
    assert all(target == "/dev/null" or ".egress.jsonl" in target for target in files)
    assert all(group.name == f"{container.id}-egress" for group in host.cgroups_of(proxy).values()
               if container.id in str(group))
    assert f"{container.id}-egress" in host.read_process_file(proxy, "cgroup")


def test_a_pod_shares_one_policy_until_its_last_container(pod, internet, runtime):
    first = pod.start("api.example.com www.example.org")
    joiner = pod.bundle()
    joiner.set_namespace("network", f"/proc/{first.pid}/ns/net")  # Gone before the joiner is.
    server = joiner.start(["httpd", "-fv", "-p", "8000", "-h", "/etc"])
    same = pod.start("WWW.example.org api.example.com.")
    pod.bundle("api.example.com").refused(first.id, "another egress policy")
    [proxy] = proxies()
    eventually(lambda: pod.curl("http://127.0.0.1:8000/passwd", check=False).status == 0)
    for address in "[::1]", pod.address:
        assert "root:" in pod.curl(f"http://{address}:8000/passwd").stdout
    assert "root:" in internet.run("curl", "-sS", "--interface", net.OTHER,
                                   f"http://{pod.address}:8000/passwd").stdout
    assert net.OTHER in server.errors()

    first.delete()
    assert server.exec(FETCH).stdout.strip() == FETCHED
    assert "Could not resolve" in server.exec("curl other.example.net", check=False).stderr
    same.delete()
    assert is_alive(proxy) and pod.tables() == ["stockade"]
    server.delete()
    assert not is_alive(proxy) and pod.tables() == []
    assert os.listdir(runtime.root / ".egress") == []
    assert events(runtime, server.id) == events(runtime, first.id) != []
    assert " 200 " in pod.get("other.example.net")


def test_inbound_udp_is_answered(pod, internet):
    pod.start("none")
    with net.entered(internet.netns):
        client = socket.socket(type=socket.SOCK_DGRAM)
    with client, pod.socket(kind=socket.SOCK_DGRAM) as server:
        client.settimeout(host.PATIENCE)
        server.bind((pod.address, 9000))
        client.sendto(b"ping", (pod.address, 9000))
        server.sendto(b"pong", server.recvfrom(4)[1])
        assert client.recv(4) == b"pong"


def test_a_namespace_in_use_needs_the_operator(pod, runtime):
    earlier = pod.start()
    pod.bundle("none").refused(earlier.id, "egress.sharedNetns")
    assert earlier.exec(FETCH).stdout.strip() == FETCHED
    configure(runtime, egress={"sharedNetns": True})
    pod.start("none")
    assert earlier.exec(FETCH, check=False).status != 0


def test_start_and_exec_refuse_once_the_firewall_is_gone(pod, runtime):
    running = pod.start("none")
    created = pod.bundle().create()
    with net.entered(pod.netns):
        net.run("nft", "flush", "ruleset")
    runtime.refuses("start", created.id, saying="firewall has been removed")
    running.exec("true", check=False).assert_refused("firewall has been removed")
    pod.bundle().refused("is not in place")


def test_rules_precede_a_hook_that_brings_the_network(bundle, tmp_path):
    """As under Docker, whose resolver is 127.0.0.11."""
    lend_host_programs(bundle)
    bundle.annotations[KEY] = "api.example.com"
    (bundle.rootfs / "etc/resolv.conf").write_text("nameserver 127.0.0.11\n")
    script = tmp_path / "wire"
    script.write_text("""pid=$(jq .pid); inside="nsenter -t $pid -n"
        $inside nft list table inet stockade >/dev/null
        ip link add docker type veth peer name eth0 netns $pid
        ip address add 10.76.0.1/24 dev docker; ip link set docker up
        $inside ip address add 10.76.0.2/24 dev eth0; $inside ip link set eth0 up
        $inside ip route add default via 10.76.0.1""")
    bundle.config["hooks"] = {"prestart": [{"path": "/bin/sh", "args": ["sh", "-e", str(script)],
                                            "env": [f"PATH={os.environ['PATH']}"]}]}
    assert bundle.output(FETCH) == FETCHED


def test_a_failed_create_leaves_no_proxy_and_no_rules(pod):
    bundle = pod.bundle("none")
    bundle.process["args"] = ["no-such-program"]
    bundle.refused("not found")
    assert proxies() == [] and pod.tables() == []


@pytest.mark.parametrize("rootless", [False, True], ids=["root", "rootless"])
def test_upstream_host_needs_no_engine(request, internet, rootless):
    bundle = request.getfixturevalue("rootless_bundle" if rootless else "bundle")
    lend_host_programs(bundle)
    grant = {"egress": {"hostUpstream": True}}
    configure(bundle.runtime, **grant)
    bundle.annotations[KEY] = "api.example.com"
    assert bundle.run(FETCH, check=False).status != 0

    bundle.annotations[KEY] = (f"upstream=host api.example.com *.example.org 10.9.0.0/24:80 "
                               f"{net.MACHINE}:80 [{net.PUBLIC6}]:80")
    container = bundle.start("sleep 3600")
    [proxy] = proxies()
    assert int(process_status(proxy)["CapPrm"], 16) == 0
    assert set(process_status(proxy)["Uid"].split()) == {str(UNPRIVILEGED)}
    assert container.exec(FETCH).stdout.strip() == FETCHED
    assert container.exec("curl -6 -sS http://api.example.com/peer").stdout.strip() == net.MACHINE
    assert "over HTTP" in container.exec(f"curl -sS http://[{net.PUBLIC6}]").stdout
    before = internet.arrivals()
    for target in "private.example.org", net.PRIVATE, "machine.example.org", net.MACHINE:
        assert "needs the operator's rule" in container.exec(f"curl -sS http://{target}").stdout
    assert "is refused" in container.exec(f"curl -sS http://{net.OTHER}").stdout
    assert internet.arrivals() == before
    container.delete()

    configure(bundle.runtime, floor={"egress": "*.example.org 10.9.0.0/16:80"}, **grant)
    assert bundle.output("curl -sS http://private.example.org").startswith("private.")


def test_upstream_host_leaves_a_lasting_namespace_as_it_was(pod, runtime):
    def view():
        with net.entered(pod.netns):
            return (net.run("ip", "address", "show", "lo").stdout,
                    net.run("ip", "route", "show", "table", "all", "dev", "lo").stdout)

    configure(runtime, egress={"hostUpstream": True})
    before = view()
    assert pod.bundle("upstream=host api.example.com").output(FETCH) == FETCHED
    assert view() == before and pod.tables() == []


def test_ipv6_may_be_turned_off(pod):
    with net.entered(pod.netns):
        Path("/proc/sys/net/ipv6/conf/all/disable_ipv6").write_text("1")
    assert pod.bundle("api.example.com").output(FETCH) == FETCHED


@pytest.mark.parametrize("rootless", [False, True], ids=["root", "rootless"])
def test_the_jail_command(request, internet, runtime, rootless):
    if rootless:
        runtime = request.getfixturevalue("rootless_runtime")
    (runtime.folder / "token").write_text("real")
    configure(runtime, secrets={"token": {"file": str(runtime.folder / "token"),
                                          "hosts": ["api.example.com"], "header": "Authorization"}})
    folders = [each for each in ("/usr", "/lib", "/lib64", "/etc/ssl") if os.path.exists(each)]
    jail = ["jail", *(word for each in folders for word in ("--ro-bind", each, each))]

    def run(policy, script, **options):
        return runtime(*jail, "--egress", policy, "--", "/usr/bin/sh", "-c", script, **options)

    assert run("api.example.com", FETCH).stdout.strip() == FETCHED
    assert "Could not resolve" in run("example.org", FETCH, check=False).stderr
    assert "over HTTP" in run(f"{net.PRIVATE}:80", f"curl -sS {net.PRIVATE}").stdout
    run("api.example.com secret=token", f'{FETCH} -H "Authorization: $TOKEN"')
    assert internet.requests()[-1] == "https api.example.com / real"
    advice = run("mode=audit", FETCH).stderr.split("run: stockade ")[1].split()
    assert runtime(*advice).stdout == "api.example.com:443\n"
    assert proxies() == [] and list(runtime.folder.glob("logs/*.crt")) == []
    runtime.refuses(*jail, "--egress", "none", "--share-net", "true", saying="exclude each other")

    killed = runtime.popen(*jail, "--egress", "none", "--", "/usr/bin/sleep", "3600")
    eventually(proxies)
    killed.kill()
    killed.wait()
    eventually(lambda: not proxies())


def test_doctor_tries_the_proxy(runtime, rootless_runtime, tmp_path):
    def row(caller):
        lines = caller("doctor", check=False).stdout.splitlines()
        return next(line for line in lines if "egress" in line.split()[:2])

    assert "the proxy starts" in row(runtime) and "the proxy starts" in row(rootless_runtime)
    runtime.program = shutil.copy(runtime.program, tmp_path)
    assert "stockade-egress is in neither" in row(runtime)


@pytest.mark.parametrize("limit", [None, 64 << 20])
def test_the_proxy_is_no_way_round_a_memory_limit(pod, limit):
    bundle = pod.bundle("api.example.com")
    bundle.linux.setdefault("resources", {})["memory"] = {"limit": limit}
    bundle.start()
    [proxy] = proxies()
    groups = host.cgroups_of(proxy)
    file = (groups["memory"] / "memory.limit_in_bytes" if host.cgroup_mode() != "v2"
            else groups[""] / "memory.max")
    assert (file.exists() and file.read_text() == f"{512 << 20}\n") == bool(limit)


def test_the_records_and_the_log_of_format_1(pod, runtime):
    first = pod.start("api.example.com")
    [proxy] = proxies()
    log, inode = runtime.folder / "logs/old.egress.jsonl", os.stat(pod.netns).st_ino
    facts = {"id": first.id, "netns": pod.netns, "inode": inode, "log": log,
             "cgroups": adopt_cgroups(proxy), "proxy": json.dumps(identity(proxy)),
             "init": json.dumps(identity(first.pid))}
    log.write_text(filled("egress/log.jsonl"))
    (runtime.root / first.id / "egress.json").write_text(filled("egress/egress.json", **facts))
    (runtime.root / f".egress/{inode}.json").write_text(filled("egress/netns.json", **facts))

    assert runtime("egress", "log", "--format", "json", first.id).stdout == log.read_text()
    assert runtime("egress", "suggest", first.id).stdout.split() == [
        "[2001:db8::1]:22", "api.example.com:443", "secret=token"]
    assert "api.example.com" in runtime("inspect", first.id).stdout
    assert first.exec("echo $TOKEN").stdout == "stockade-placeholder-1\n"
    pod.bundle("other.example.com").refused("another egress policy")
    assert pod.bundle().output(FETCH) == FETCHED
    first.delete()
    assert proxies() == pod.tables() == []


def test_delete_removes_the_cgroup_that_a_record_of_format_1_names(pod, make_bundle, runtime):
    guarded, other = pod.start("api.example.com"), make_bundle().start()
    cgroups = adopt_cgroups(other.pid)
    record = filled("egress/egress-cgroup.json", cgroups=cgroups)
    (runtime.root / guarded.id / "egress-cgroup.json").write_text(record)
    guarded.delete()
    assert [each for each in json.loads(cgroups) if Path(each["path"]).exists()] == []
