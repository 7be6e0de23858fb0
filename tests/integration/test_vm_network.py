"""A guest's network, and an egress policy that its root cannot get past."""

import json
import select
import shutil
import socket

import pytest
from harness import RUNTIME, bind, eventually, host, impostor, tmpfs
from harness.bundle import make_rootfs
from harness.egress import configure, lend_host_programs, net
from harness.formats import filled, identity
from harness.vm import ALL_CAPABILITIES, KEY, SMALL, grant, helpers, layers

pytest_plugins = ["harness.egress", "harness.vm"]

SERVE = "mkdir /www; echo served > /www/index.html; httpd -p 8080 -h /www; echo up; sleep 3600"
OTHER_ADDRESS, OTHER_ADDRESS6 = "10.200.0.9", "fd77:ffff::9"
# For each argument "SOURCE,TARGET,PORT" it sends a datagram and a TCP SYN as raw frames.
FRAMES = """
import ipaddress, socket, struct, sys
def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    while total >> 16:
        total = (total & 0xffff) + (total >> 16)
    return struct.pack("!H", total ^ 0xffff)
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
mac = link.getsockname()[4]
for word in sys.argv[1:]:
    *addresses, port = word.split(",")
    ends = b"".join(ipaddress.ip_address(each).packed for each in addresses)
    datagram = struct.pack("!4H", 999, int(port), 8, 0)
    syn = struct.pack("!HHIIHHHH", 999, int(port), 1, 0, 0x5002, 99, 0, 0)
    for protocol, body, at in (17, datagram, 6), (6, syn, 16):
        pseudo = ends + struct.pack("!HH", protocol, len(body))
        body = body[:at] + checksum(pseudo + body) + body[at + 2:]
        if len(ends) == 32:
            head = struct.pack("!HIHBB", 0x86dd, 6 << 28, len(body), protocol, 64)
        else:
            head = struct.pack("!HBBHIBB", 0x800, 0x45, 0, 20 + len(body), 0, 64, protocol)
            head += checksum(head[2:] + ends)
        link.send(mac + mac + head + ends + body)
"""
# Counts the packets that reach the namespace's own sockets at this port, after every firewall.
OWN_PORT = 9000
WATCH = f"""table inet watch {{
    counter arrivals {{}}
    chain last {{ type filter hook input priority 500; th dport {OWN_PORT} counter name arrivals; }}
}}"""


@pytest.fixture
def guest(pod, runtime, guest_kernel):
    """Makes a bundle for a VM in the pod's namespace, whose root has every capability."""
    grant(runtime, guest_kernel)

    def make(policy=None):
        bundle = pod.bundle(policy)
        bundle.annotations[KEY] = SMALL
        bundle.grant(*ALL_CAPABILITIES)
        return bundle

    return make


def fetch(peer):
    with peer:
        peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return peer.makefile().read().split("\n\n")[-1]


def ipv6_of(pod):
    with net.entered(pod.netns):
        return net.run("ip", "-6", "-br", "addr", "show", "eth0").stdout.split()[2].split("/")[0]


def forwarding(pod):
    with net.entered(pod.netns):
        return net.run("sysctl", "-n", "net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding").stdout


def assert_serves(pod):
    for address in pod.address, ipv6_of(pod):
        assert fetch(socket.create_connection((address, 8080), host.PATIENCE)) == "served\n"


def send_frames(container, pod):
    """To three servers, from the guest's own address and from another."""
    routes = [(source, target) for source in (pod.address, OTHER_ADDRESS)
              for target in (net.OTHER, net.PRIVATE)]
    routes += [(source, net.PRIVATE6) for source in (ipv6_of(pod), OTHER_ADDRESS6)]
    container.exec(["python3", "-Sc", FRAMES, *(f"{one},{other},7000" for one, other in routes)])


def frames_that_reach_the_namespace(container, pod, before="list tables"):
    """Of those to its loopback and to the tap's addresses. `before` is a command for nft."""
    routes = [(source, target) for source in (pod.address, "127.0.0.1")
              for target in ("127.0.0.1", "127.0.0.11", "169.254.83.1")]
    routes += [(ipv6_of(pod), target) for target in ("::1", "fd53:746f:636b::1")]
    with net.entered(pod.netns):
        net.run("nft", "-f", "-", input=WATCH)
        net.run("nft", before)
    container.exec(["python3", "-Sc", FRAMES,
                    *(f"{one},{other},{OWN_PORT}" for one, other in routes)])
    # The tap keeps the order, so every frame has been handled once this is answered.
    assert_serves(pod)
    with net.entered(pod.netns):
        listing = net.run("nft", "list", "counter", "inet", "watch", "arrivals").stdout
        net.run("nft", "delete", "table", "inet", "watch")
    return int(listing.split("packets")[1].split()[0])


@pytest.mark.parametrize("guest_kernel", [
    "kernel", pytest.param("kernel_6_1", marks=pytest.mark.long)], indirect=True)
def test_the_guests_root_gets_nothing_past_an_egress_policy(guest, pod, internet, runtime,
                                                            guest_kernel, tmp_path):
    (tmp_path / "token").write_text("real-value\n")
    grant(runtime, guest_kernel, {"secrets": {"token": {
        "file": str(tmp_path / "token"), "header": "Authorization", "hosts": ["api.example.com"]}}})
    container = pod.container = guest("api.example.com six.example.com secret=token").start(SERVE)
    container.await_output("up")
    assert_serves(pod)
    # As port forwarders do, from inside the namespace.
    for address in "127.0.0.1", pod.address, ipv6_of(pod):
        assert fetch(pod.connect(address, 8080)) == "served\n"
    assert container.exec("wget -qO- http://api.example.com").stdout.startswith("api.example.com")
    assert "198.18." in container.exec("nslookup -type=a api.example.com 127.0.0.1").stdout
    container.exec('curl -sS -H "Authorization: $TOKEN" https://api.example.com -6 '
                   "http://six.example.com")
    assert internet.requests()[-2] == "https api.example.com / real-value"
    assert container.exec("echo $TOKEN").stdout.startswith("stockade-placeholder-")
    assert internet.requests()[-1].startswith("http six.example.com /")

    before = internet.arrivals()
    send_frames(container, pod)
    assert frames_that_reach_the_namespace(container, pod) == 0
    attempts = (f"wget -T 2 -qO- http://{net.OTHER}; wget -T 2 -qO- http://[{net.PUBLIC6}];"
                f"ping -c 1 -W 1 {net.OTHER}; ping -c 1 -W 1 {net.PUBLIC6};")
    result = container.exec(
        f"/usr/sbin/nft flush ruleset; echo hello | nc {net.OTHER} 7000; {attempts}"
        f"ip addr flush dev eth0; ip addr add {OTHER_ADDRESS}/24 dev eth0;"
        "ip route add default dev eth0;"
        f"wget -T 2 -qO- http://{net.OTHER}; ping -c 1 -W 1 {net.OTHER}", check=False)
    assert "hello" not in result.stdout
    assert "over HTTP" not in result.stdout and " 0% packet loss" not in result.stdout
    assert "nft" not in result.stderr
    assert internet.arrivals() == before
    assert pod.await_event(port=7000)["verdict"] == "deny"
    container.delete()
    assert pod.tables() == []


@pytest.mark.long
def test_without_a_policy_the_guest_has_the_namespaces_network(guest, pod, internet):
    with net.entered(pod.netns):
        net.run("sysctl", "net.ipv4.ip_forward=0")
    container = guest().start(SERVE.replace("echo up", "httpd -p 127.0.0.1:81 -h /www; echo up"))
    container.await_output("up")
    assert_serves(pod)
    assert pod.address in container.exec("ip addr show eth0").stdout
    seen = container.exec(f"wget -qO- http://api.example.com/peer http://[{net.PUBLIC6}]/peer")
    assert seen.stdout.split() == [pod.address, ipv6_of(pod)]
    # An ICMP error is understood only if the address that it quotes has been translated.
    trace = container.exec(
        f"traceroute -n -q 1 -m 4 {net.PUBLIC}; traceroute6 -n -q 1 -m 4 {net.PUBLIC6}")
    assert f"  {net.PUBLIC} " in trace.stdout and f"  {net.PUBLIC6} " in trace.stdout
    for family, address in (socket.AF_INET, pod.address), (socket.AF_INET6, ipv6_of(pod)):
        with socket.socket(family, socket.SOCK_DGRAM) as sender:
            sender.settimeout(host.PATIENCE)
            sender.connect((address, 7))
            sender.send(b"to a closed port")
            pytest.raises(ConnectionRefusedError, sender.recv, 1)

    # The alias of the guest's loopback address does not leave the namespace either.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.settimeout(host.PATIENCE)
        server.bind((net.MACHINE, 0))
        route = f"127.0.0.1,{net.MACHINE},{server.getsockname()[1]}"
        container.exec(["python3", "-Sc", FRAMES, route])
        assert server.recvfrom(1)[1][0] == pod.address

    # As a port forwarder does, which dials loopback inside the namespace.
    assert fetch(pod.connect("127.0.0.1", 81)) == "served\n"
    with pod.socket() as listener:
        listener.bind(("0.0.0.0", 9000))
        listener.listen()
        dialled = container.exec("nc -w 2 169.254.83.1 9000", check=False)
        assert dialled.status != 0 and select.select([listener], [], [], 0)[0] == []

    # The control of the test above: the same frames arrive, but for those from another address.
    before = internet.arrivals()
    send_frames(container, pod)
    eventually(lambda: internet.arrivals() == before + 6, "the frames")
    assert frames_that_reach_the_namespace(container, pod) == 0
    assert frames_that_reach_the_namespace(container, pod, "flush chain inet stockade_vm own") > 0

    guest().refused("only one VM at a time")
    assert_serves(pod)
    container.kill()
    container.wait()
    following = guest().start(SERVE)
    following.await_output("up")
    container.delete()
    assert_serves(pod)
    following.delete()
    assert (pod.tables(), forwarding(pod)) == ([], "0\n0\n")
    with net.entered(pod.netns):
        assert "stockade" not in net.run("ip", "link").stdout


@pytest.mark.long
def test_upstream_host_serves_a_guest_in_a_user_namespace(vm, internet, guest_kernel):
    grant(vm.runtime, guest_kernel, {"egress": {"hostUpstream": True}})
    lend_host_programs(vm)
    vm.use_user_namespace()
    vm.annotations["io.stockade.egress"] = f"upstream=host api.example.com [{net.PUBLIC6}]:80"
    container = vm.start()
    fetched = container.exec(f"wget -qO- http://api.example.com/peer http://[{net.PUBLIC6}]")
    assert fetched.stdout.startswith(net.MACHINE) and "over HTTP" in fetched.stdout
    before = internet.arrivals()
    assert "is refused" in container.exec(f"curl -sS http://{net.OTHER}").stdout
    assert internet.arrivals() == before


@pytest.mark.long
def test_a_nested_podman_runs_under_an_egress_policy(guest, pod, internet):
    if not shutil.which("podman"):
        pytest.skip("needs podman")
    bundle = guest("api.example.com")
    bundle.annotations[KEY] = "on memory=768m"
    bundle.process["env"] = ["PATH=/usr/sbin:/usr/bin:/bin"]
    bundle.mounts += [tmpfs("/run"), tmpfs("/var"), tmpfs("/dev/shm"), tmpfs("/tmp"),
                      bind(RUNTIME, "/stockade", "ro"),
                      bind("/etc/alternatives", "/etc/alternatives", "ro"),
                      {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"}]
    make_rootfs(bundle.rootfs / "inner")
    container = bundle.start()
    before = internet.arrivals()
    output = container.exec(
        "mkdir /var/tmp; podman --runtime /stockade --cgroup-manager cgroupfs "
        "--events-backend none run --rm --cgroups no-conmon --pids-limit -1 "
        "--rootfs /inner /bin/sh -c "
        f"'wget -qO- http://api.example.com; wget -T 3 -qO- http://{net.OTHER}; ip -o addr'").stdout
    assert output.startswith("api.example.com over") and " 10.88." in output
    assert internet.arrivals() == before + 1


def test_a_record_of_format_1_tells_of_the_vm_and_what_to_restore(guest, pod, runtime, guest_kernel,
                                                                  tmp_path):
    grant(runtime, guest_kernel, qemu=impostor.answering(tmp_path))
    container = guest().start()
    qemu, server = helpers(container)
    (runtime.root / container.id / "vm.json").write_text(
        filled("vm/vm.json", qemu=json.dumps(identity(qemu)), netns=pod.netns.stat().st_ino,
               virtiofsd=json.dumps(identity(server)), netns_path=pod.netns))
    assert "Linux 6.1.0-old, 320 MiB, 3 CPUs" in layers(container)["vm"]["detail"]
    assert helpers(container) == (qemu, server)
    runtime("update", "--memory", "200m", container.id)
    runtime.refuses("update", "--memory", "201m", container.id, saying="above the 200 MiB")
    container.delete()
    assert (pod.tables(), forwarding(pod)) == ([], "0\n1\n")


def test_a_plain_container_gains_nothing_by_the_taps_name(pod, internet, runtime):
    configure(runtime, vm={"enabled": True})
    gateway = pod.address.removesuffix("2") + "1"
    with net.entered(pod.netns):
        net.run("ip", "-batch", "-", input="link set eth0 down\nlink set eth0 name stockade-vm\n"
                f"link set stockade-vm up\nroute replace default via {gateway}\n")
    before = internet.arrivals()
    with pod.socket(kind=socket.SOCK_DGRAM) as sender:
        sender.sendto(b"control", (net.OTHER, 7000))
        eventually(lambda: internet.arrivals() == before + 1, "the control")
    pod.start("api.example.com")
    for address in net.OTHER, "253.0.0.1":
        with pod.socket(kind=socket.SOCK_DGRAM) as sender, pytest.raises(PermissionError):
            sender.sendto(b"guarded", (address, 7000))
