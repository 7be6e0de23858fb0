"""The host's side of a VM against a guest whose kernel has been taken over, and when parts fail.

Root with every capability plays the guest's kernel. The controls are the same attempts in a
plain container, or on what is not protected."""

import os
import random
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest
from harness import bind, eventually, host, impostor
from harness.bundle import new_id
from harness.egress import net
from harness.impostor import LAYER, REPLY, REQUEST, frame
from harness.vm import ALL_CAPABILITIES, KEY, grant, helpers, layers

pytest_plugins = ["harness.egress", "harness.vm"]

# Once its guest would run, it reports which of these worked as the error of `create`.
ATTEMPTS = """
worked = []
for name, attempt in (("read", lambda: open("/usr/bin/python3").close()),
                      ("socket", lambda: socket.socket().close()),
                      ("fork", lambda: os.fork() or os._exit(0)), ("setuid", lambda: os.setuid(0))):
    try:
        attempt()
        worked.append(name)
    except OSError:
        pass
text = f"worked: {worked}".encode()
"""


@pytest.fixture
def taken(vm):
    vm.grant(*ALL_CAPABILITIES)
    return vm


def descriptors(pid):
    return [os.readlink(each) for each in Path(f"/proc/{pid}/fd").iterdir()]


def test_the_host_enforces_the_tree_and_jails_the_helpers(taken, make_bundle, mount, tmp_path):
    host.mount(None, mount(tmp_path / "locked"), None, host.MS_SHARED)
    (tmp_path / "open").mkdir()
    (tmp_path / "one").write_text("given\n")
    (tmp_path / "sibling").write_text("not given\n")
    (tmp_path / "open/link").symlink_to(tmp_path / "sibling")
    (taken.rootfs / "masked").write_text("hidden\n")
    mounts = [bind(tmp_path / "locked", "/locked", "ro"), bind(tmp_path / "open", "/open"),
              bind(tmp_path / "one", "/one")]
    taken.mounts += mounts
    taken.config["root"]["readonly"] = True
    taken.linux["maskedPaths"] = ["/masked"]
    container = taken.start()
    # First it undoes what its own runtime has set up.
    attempts = ("for each in / /locked /open; do mount -o remount,bind,rw $each; touch $each/new;"
                "done; umount /masked; umount -l /proc; mknod open/node b 7 0;"
                "cat one masked open/link ../sibling; ls proc; mount -t proc proc /proc")
    tried = container.exec(attempts, check=False)
    assert tried.stdout == "given\n", tried.stderr
    assert sorted(each.name for each in (tmp_path / "open").iterdir()) == ["link", "new"]
    assert not (tmp_path / "locked/new").exists() and not (taken.rootfs / "new").exists()

    (mount(tmp_path / "locked/later") / "file").touch()
    assert container.exec("ls /locked/later").stdout == ""

    plain = make_bundle()
    plain.grant("SYS_ADMIN", "MKNOD")
    plain.mounts += mounts
    (plain.rootfs / "masked").write_text("hidden\n")
    plain.linux["maskedPaths"] = ["/masked"]
    assert plain.run(attempts, check=False).stdout == "given\nhidden\n"
    assert (tmp_path / "locked/new").exists()
    assert stat.S_ISBLK((tmp_path / "open/node").stat().st_mode)

    qemu, server = helpers(container)
    for pid in container.pid, qemu:
        status = host.process_status(pid)
        assert (status["CapPrm"], status["CapBnd"]) == ("0" * 16,) * 2
        assert status["Uid"].split() == ["65534"] * 4
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
    assert [each.target for each in host.mounts(qemu)] == ["/"]
    assert [file for _, _, files in os.walk(f"/proc/{qemu}/root") for file in files
            if file not in ("kernel", "initramfs", "ld.so.cache")] == []
    assert os.path.getsize(f"/proc/{qemu}/root/kernel") == 0
    assert {each for each in descriptors(qemu) if each.startswith("/")} == {
        "/dev/net/tun", "/memfd:memory-backend-memfd (deleted)"}
    # CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SETGID, SETUID and SETFCAP.
    assert host.process_status(server)["CapPrm"] == "00000000800000db"
    assert os.path.samefile(f"/proc/{server}/root", f"/proc/{container.pid}/root")
    for pid in qemu, server:
        assert Path(f"/proc/{pid}/net/dev").read_text().count(":") == 1
        assert host.cgroups_of(pid) == host.cgroups_of(container.pid)

    container.exec("grep -q rdinit=/stockade-guest /proc/cmdline && echo c > /proc/sysrq-trigger",
                   check=False)
    container.wait()
    assert "the guest's kernel panicked: Kernel panic - not syncing: sysrq" in container.errors()


def test_the_hardened_jail_keeps_the_restrictions_of_a_binds_source(vm, guest_kernel, mount,
                                                                    tmp_path):
    grant(vm.runtime, guest_kernel, qemu=impostor.answering(tmp_path))
    source = mount(tmp_path / "source", flags=host.MS_NOEXEC)
    host.mount(None, source, None, host.MS_REMOUNT | host.MS_BIND | host.MS_RDONLY | host.MS_NOEXEC)
    vm.mounts.append(bind(source, "/volume", "rw", "nodev"))

    def restrictions():
        flags = os.statvfs(f"/proc/{vm.create().pid}/root/volume").f_flag
        return flags & (os.ST_RDONLY | os.ST_NOEXEC)

    assert restrictions() == 0
    vm.annotations["io.stockade.jail"] = "hardened"
    assert restrictions() == os.ST_RDONLY | os.ST_NOEXEC


def test_what_the_guest_sends_is_bounded_and_stays_text(vm, guest_kernel, tmp_path):
    def send(sent):
        grant(vm.runtime, guest_kernel, qemu=impostor.sending(tmp_path, repr(sent)))

    for sent, phrase in ((b"sixteen bytes!!!", "protocol: a message has a malformed header"),
                         (frame(REPLY, size=1 << 30), "a message has 1073741824 bytes"),
                         (frame(REQUEST), "of a kind that only the host sends"),
                         (frame(REPLY, b"one\ntwo\x1b[2J", 1), "two")):
        send(sent)
        assert "\x1b" not in vm.refused(phrase).stderr

    # The control: a reply that is well formed is taken.
    send(frame(REPLY))
    assert vm.create().status == "created"


def test_the_guests_answers_to_later_commands_are_bounded_and_stay_text(vm, guest_kernel, tmp_path):
    def start(answers):
        grant(vm.runtime, guest_kernel, qemu=impostor.answering(tmp_path, answers))
        return vm.start()

    layer = frame(LAYER, b"vmm\x1b[2J" + b"x" * 5000, value=3, index=1)
    container = start({impostor.INSPECT: [layer] * 40 + [frame(REPLY)],
                       impostor.LIST: [frame(REPLY, b"PID\n1\x1b[2J")],
                       impostor.SIGNAL_ALL: [frame(REPLY, b"container not running", 1)]})
    assert vm.runtime("ps", container.id).stdout == "PID\n1\\x1b[2J\n"
    rows = vm.runtime("inspect", "--format", "json", container.id).json()["layers"]
    rows = [row for row in rows if row.get("reportedByGuest")]
    assert [row["name"] for row in rows] == ["guest-vmm"] * 32
    assert "\x1b" not in rows[0]["detail"] and len(rows[0]["detail"]) < 1100
    refusal = vm.runtime.refuses("kill", "--all", container.id, "TERM", saying="could not signal")
    assert "not running" not in refusal.stderr
    metrics = vm.runtime("metrics").stdout
    assert 'layer="vmm"' in metrics and 'layer="guest' not in metrics

    container = start({impostor.SIGNAL_ALL: [frame(impostor.EXITED), frame(REPLY)]})
    assert vm.runtime("kill", "--all", container.id, "TERM").stderr == ""
    assert container.status == "running"

    container = start({impostor.INSPECT: [frame(LAYER, b"A name", value=6), frame(REPLY)]})
    assert not layers(container)["guest"]["inForce"]
    container.wait()
    assert "a layer has a malformed name" in container.errors()


@pytest.mark.long
def test_a_guest_that_hangs_fails_start_with_the_cause(vm, guest_kernel, tmp_path):
    grant(vm.runtime, guest_kernel, qemu=impostor.answering(tmp_path, {impostor.START: []}),
          bootTimeout=10)
    vm.add_hook("startContainer", "true", timeout=1)
    container = vm.create()
    vm.runtime.refuses("start", container.id, saying="did not start the container in 11 s")
    assert container.status == "stopped"


def test_a_file_server_that_is_taken_over_cannot_connect_or_start_a_program(vm, guest_kernel,
                                                                            tmp_path):
    attempts = """
import os, socket, subprocess, sys
worked = []
for name, attempt in (("socket", lambda: socket.socket(socket.AF_UNIX).close()),
                      ("execute", lambda: subprocess.run("/usr/bin/true"))):
    try:
        attempt()
        worked.append(name)
    except PermissionError:
        pass
sys.exit(f"worked: {worked}")
"""
    server = impostor.write_program(tmp_path / "server", attempts)
    control = subprocess.run([server], capture_output=True, text=True)
    assert control.stderr == "worked: ['socket', 'execute']\n"
    grant(vm.runtime, guest_kernel, virtiofsd=server, qemu=impostor.sending(tmp_path, 'b""'))
    vm.refused("virtiofsd ended with exit status 1: worked: []")


def test_a_hypervisor_that_is_taken_over_finds_nothing(vm, guest_kernel, tmp_path):
    script = f"import os, socket{ATTEMPTS}print(text.decode())"
    control = subprocess.run(["/usr/bin/python3", "-c", script], capture_output=True, text=True,
                             check=True)
    assert control.stdout == "worked: ['read', 'socket', 'fork', 'setuid']\n"

    reply = f'struct.pack("=BBHIII", {REPLY}, 0, 0x5301, 0, 1, len(text)) + text'
    grant(vm.runtime, guest_kernel, qemu=impostor.sending(tmp_path, reply, ATTEMPTS))
    vm.refused("worked: []")


@pytest.mark.long
@pytest.mark.parametrize("index, name", [(0, "QEMU"), (1, "virtiofsd")])
def test_the_end_of_a_helper_stops_the_container_with_the_cause(vm, background, index, name):
    id = new_id()
    job = background(vm.runtime.popen("run", "--bundle", vm.write("echo up; sleep 999"), id,
                                      stdout=subprocess.PIPE, stderr=subprocess.PIPE))
    assert job.stdout.readline() == b"up\n"
    found = vm.runtime("inspect", "--format", "json", id).json()["layers"]
    os.kill([each["pid"] for each in found if "ownNetwork" in each][index], signal.SIGKILL)
    assert job.communicate(timeout=host.PATIENCE)[1].decode() == (
        f"stockade: vm: {name} ended with signal SIGKILL\n")
    assert job.returncode == 255


def test_a_guest_that_kvm_has_stopped_is_noticed(vm, guest_kernel, tmp_path):
    complain = 'os.write(2, b"KVM internal error. Suberror: 1\\n")'
    grant(vm.runtime, guest_kernel, qemu=impostor.sending(tmp_path, 'b""', complain))
    vm.refused("the guest has stopped: KVM internal error. Suberror: 1")


def test_a_guest_that_never_boots_fails_create_with_the_cause(vm, guest_kernel, tmp_path):
    [image] = guest_kernel.glob("boot/vmlinuz-*")
    folder = tmp_path / "kernel"
    (folder / "boot").mkdir(parents=True)
    (folder / "lib").symlink_to(guest_kernel / "lib")
    (folder / "boot" / image.name).write_bytes(b"no kernel" * 4096)
    grant(vm.runtime, folder)
    vm.refused("vm: QEMU ended with exit status 1", "kernel")

    grant(vm.runtime, guest_kernel, bootTimeout=1)
    vm.refused("in 1 s (vm.bootTimeout)")


@pytest.mark.long
def test_killing_anything_at_any_moment_leaves_nothing(pod, runtime, guest_kernel, request):
    if request.config.option.shared_host:
        pytest.skip("needs a PID namespace of its own, since it finds processes by name")
    with net.entered(pod.netns):
        net.run("sysctl", "net.ipv4.ip_forward=0")
    grant(runtime, guest_kernel)
    bundle = pod.bundle("api.example.com")
    bundle.annotations[KEY] = "on memory=256m"
    bundle.write("sleep 999")
    dice = random.Random(request.config.option.seed)

    def find(name):
        return [pid for pid in host.live_processes()
                if host.read_process_file(pid, "comm").startswith(name)]

    for round in range(int(os.environ.get("STOCKADE_VM_KILLS", 100))):
        id = new_id()
        job = runtime.popen("run", "--detach", "--bundle", bundle.path, id,
                            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        victim = ["create", "qemu-system", "create", "virtiofsd", "create", "stand-in"][round % 6]
        if round % 10 == 9:
            assert job.wait(4 * host.PATIENCE) == 0
            victim = ["qemu-system", "virtiofsd", "stand-in"][round // 10 % 3]
        if victim == "create":
            # Most of what create makes, it makes before the guest boots.
            time.sleep(dice.uniform(0, 0.8) ** 2)
            job.kill()
        else:
            name = "virtiofsd" if victim == "stand-in" else victim
            [pid] = eventually(lambda: find(name), victim)
            time.sleep(dice.uniform(0, 0.2))
            os.kill(int(host.process_status(pid)["PPid"]) if victim == "stand-in" else pid,
                    signal.SIGKILL)
        job.wait(host.PATIENCE)
        # No helper may go on without the others, even before anyone deletes the container.
        eventually(lambda: not find("qemu-system") and not find("virtiofsd"), "the helpers' end")
        runtime("delete", "--force", id)
        assert runtime.leftovers() == [], victim
        with net.entered(pod.netns):
            assert "stockade" not in net.run("ip", "link").stdout
            assert net.run("sysctl", "-n", "net.ipv4.ip_forward").stdout == "0\n"
        assert pod.tables() == [], victim
