"""The firewall as nft reads it back, and the proxy that is loaded before it is installed."""

import fcntl
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import eventually, host
from harness.bundle import ID_PREFIX, new_id
from harness.egress import configure, net, proxies
from harness.vm import KEY as VM_KEY, SMALL, grant

pytest_plugins = ["harness.egress", "harness.vm"]
pytestmark = pytest.mark.usefixtures("offline")

# The lines that start with "+" are there only where a micro-VM may run.
RULES = """
table inet stockade {
  chain separate {
    type filter hook output priority -300; policy accept;
    meta mark 0x53 ct original zone set 0x53
  }
  chain capture {
    type nat hook output priority -150; policy accept;
    meta mark 0x53 return
    meta nfproto ipv4 udp dport 53 redirect to :10000
    meta nfproto ipv4 tcp dport 53 redirect to :10000
    meta nfproto ipv4 fib daddr type != local meta l4proto tcp redirect to :10000
    meta nfproto ipv6 udp dport 53 redirect to :10000
    meta nfproto ipv6 tcp dport 53 redirect to :10000
    meta nfproto ipv6 fib daddr type != local meta l4proto tcp redirect to :10000
  }
+ chain to_proxy {
+   meta nfproto ipv4 udp dport 53 dnat ip to 127.0.0.1:10000
+   meta nfproto ipv4 meta l4proto tcp dnat ip to 127.0.0.1:10000
+   meta nfproto ipv6 udp dport 53 dnat ip6 to [fd53:746f:636b::1]:10000
+   meta nfproto ipv6 meta l4proto tcp dnat ip6 to [fd53:746f:636b::1]:10000
+ }
+ chain capture_guest {
+   type nat hook prerouting priority -150; policy accept;
+   iifname "stockade-vm" meta iifkind "tun" ip saddr 253.0.0.0/8 jump to_proxy
+   iifname "stockade-vm" meta iifkind "tun" ip6 saddr fd53:746f:636b::/48 jump to_proxy
+ }
+ chain to_guest {
+   meta oifkind "tun" ip daddr 253.0.0.0/8 accept
+   meta oifkind "tun" ip6 daddr fd53:746f:636b::/48 accept
+ }
  chain refuse {
    type filter hook output priority 200; policy accept;
    meta mark 0x53 accept
    fib daddr type local accept
+   ip daddr 253.0.0.0/8 accept
+   ip6 daddr fd53:746f:636b::/48 accept
    ct direction original meta l4proto tcp reject with tcp reset
  }
  chain guard {
    type filter hook postrouting priority 300; policy drop;
    meta mark 0x53 accept
    ct direction reply accept
+   oifname "stockade-vm" jump to_guest
    ip daddr 127.0.0.11 drop
    oif "lo" fib saddr type local accept
    ip6 hoplimit 255 icmpv6 type nd-router-solicit accept
    ip6 hoplimit 255 icmpv6 type nd-neighbor-solicit accept
    ip6 hoplimit 255 icmpv6 type nd-neighbor-advert accept
    ip6 hoplimit 1 icmpv6 type mld2-listener-report accept
  }
  chain no_forwarding {
    type filter hook forward priority 0; policy drop;
+   iifname != "stockade-vm" oifname "stockade-vm" jump to_guest
+   iifname "stockade-vm" ct direction reply accept
  }
}
"""


def listing():
    """The ports are the kernel's choice."""
    return re.sub(r":\d+$", ":PORT", net.run("nft", "list", "ruleset").stdout, flags=re.M)


@pytest.mark.parametrize("serves_vm", [False, True], ids=["plain", "vm"])
def test_the_rules_are_those_that_nft_would_install(pod, runtime, serves_vm):
    configure(runtime, vm={"enabled": serves_vm})
    with net.entered(None):
        net.run("nft", "-f", "-",
                input=re.sub(r"^\+" if serves_vm else r"^\+.*", "", RULES, flags=re.M))
        expected = listing()
    pod.start("none")
    with net.entered(pod.netns):
        assert listing() == expected and "chain guard" in expected
        listeners = net.run("ss", "--no-header", "--listening", "--tcp", "--udp").stdout
    assert len(listeners.splitlines()) == (6 if serves_vm else 4)


def test_a_table_that_was_left_behind_is_replaced(pod):
    with net.entered(pod.netns):
        net.run("nft", "-f", "-", input="table inet stockade {\n chain guard {\n"
                "type filter hook postrouting priority 0\n accept\n}\n chain stale {\n}\n}")
    pod.start("api.example.com")
    with net.entered(pod.netns):
        assert "stale" not in listing() and "policy drop" in listing()
    assert " 200 " in pod.get("api.example.com") and " 403 " in pod.get(net.OTHER)


def test_delete_keeps_no_hold_on_the_namespace(pod):
    """The kernel closes the socket that removed the table, after `delete` has returned."""
    def netfilter_sockets():
        with net.entered(pod.netns):
            rows = [line.split() for line in Path("/proc/thread-self/net/netlink").open()]
        return [row for row in rows if row[1] == "12" and row[2] != "0"]

    pod.bundle("none").run("true")
    eventually(lambda: netfilter_sockets() == [])
    assert pod.tables() == []


def test_a_lost_record_does_not_let_another_policy_in(pod, runtime):
    first = pod.start("none")
    record = runtime.root / f".egress/{pod.netns.stat().st_ino}.json"
    saved = record.read_text()
    record.unlink()
    pod.bundle("api.example.com").refused(first.id, "already runs in this network namespace")
    record.write_text(saved)
    assert pod.tables() == ["stockade"] and pod.ask("api.example.com")[1] is None


def test_a_create_that_fails_before_its_namespace_is_guarded(pod):
    bundle = pod.bundle("none")
    bundle.mounts.append({"destination": "/mnt", "type": "no-such-type", "source": "none"})
    bundle.refused("/mnt")
    assert pod.tables() == host.cgroups_named(ID_PREFIX) == []


def test_two_first_containers_end_up_with_one_proxy(pod, runtime, background):
    """Each has loaded a proxy when it comes to the namespace's lock."""
    configure(runtime, egress={"sharedNetns": True})
    (runtime.root / ".egress").mkdir(parents=True)
    ids = [new_id(), new_id()]
    lock = os.open(runtime.root / ".egress", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    creating = []
    for id in ids:
        bundle = pod.bundle("api.example.com")
        bundle.write()
        creating.append(background(runtime.popen("create", "--bundle", bundle.path, id)))
        eventually(lambda: host.cgroups_named(f"{id}-egress"))
    os.close(lock)
    assert [each.wait() for each in creating] == [0, 0]
    assert len(proxies()) == 1 and " 200 " in pod.get("api.example.com")
    assert sum(bool(host.cgroups_named(f"{id}-egress")) for id in ids) == 1


def test_a_missing_library_is_named(pod, runtime, tmp_path):
    companion = Path(runtime.program).resolve().with_name("stockade-egress")
    broken = tmp_path / companion.name
    broken.write_bytes(companion.read_bytes().replace(b"libcares.so", b"libgone_.so"))
    broken.chmod(0o755)
    runtime.program = shutil.copy(runtime.program, tmp_path)
    pod.bundle("none").refused("exit status 127", "libgone_.so")


def test_create_fails_if_the_proxy_cannot_start(pod, runtime, tmp_path):
    """The firewall is installed by then. The runtime read this file, and the proxy reads it too."""
    authority = shutil.copy(net.BUNDLE, tmp_path / "authority.pem")
    configure(runtime, egress={"caFiles": [str(authority)]})
    bundle = pod.bundle("read:api.example.com/*")
    (runtime.root / ".egress").mkdir(parents=True)
    lock = os.open(runtime.root / ".egress", os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    id = new_id()
    with open(tmp_path / "errors", "w") as errors:
        creating = runtime.popen("create", "--bundle", bundle.write(), "--pid-file",
                                 tmp_path / "pid", id, stderr=errors)
    eventually(lambda: host.waits_for_lock(creating.pid))
    os.unlink(authority)
    os.close(lock)
    assert creating.wait() == 1
    assert "stockade-egress: egress.caFiles" in (tmp_path / "errors").read_text()
    assert pod.tables() == runtime.ids() == host.cgroups_named(id) == []
    assert not (tmp_path / "pid").exists()


def test_a_vm_cannot_join_a_firewall_without_its_rules(pod, runtime, guest_kernel):
    first = pod.start("none")
    grant(runtime, guest_kernel)
    guest = pod.bundle()
    guest.annotations[VM_KEY] = SMALL
    guest.refused(first.id, "while VMs were not enabled")
    assert len(proxies()) == 1 and pod.tables() == ["stockade"]
