"""The host's side of a VM against a guest whose kernel has been taken over, and when parts fail.

Root with every capability stands for the guest's kernel. The controls are the same attempts in a
plain container, or on what is not protected."""

import os
import random
import signal
import stat
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import bind, eventually, host
from harness.bundle import new_id
from harness.egress import net
from harness.vm import ALL_CAPABILITIES, KEY, grant, helpers

pytest_plugins = ["harness.egress", "harness.vm"]

# Stands for QEMU and its guest: it answers the monitor, and then sends the given bytes to the host.
IMPOSTOR = """#!/usr/bin/python3 -S
import os, socket, struct, sys, time
fds = {{word.split(",")[1]: int(word.split("=")[2]) for word in sys.argv if word[:7] == "socket,"}}
for command in range(2):
    os.read(fds["id=monitor"], 100)
    os.write(fds["id=monitor"], b'{{"return": {{}}}}')
{first}
os.write(fds["id=link"], {sent})
time.sleep(999)
"""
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
REQUEST, REPLY = 4, 10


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


def frame(kind, payload=b"", value=0, size=None):
    return struct.pack("=BBHIII", kind, 0, 0x5301, 0, value, size or len(payload)) + payload


def test_what_the_guest_sends_is_bounded_and_stays_text(vm, guest_kernel, tmp_path):
    program = tmp_path / "impostor/bin/qemu"
    program.parent.mkdir(parents=True)
    grant(vm.runtime, guest_kernel, qemu=str(program))

    def send(sent):
        program.write_text(IMPOSTOR.format(first="", sent=repr(sent)))
        program.chmod(0o755)

    for sent, phrase in ((b"sixteen bytes!!!", "protocol: a message has a malformed header"),
                         (frame(REPLY, size=1 << 30), "a message has 1073741824 bytes"),
                         (frame(REQUEST), "of a kind that only the host sends"),
                         (frame(REPLY, b"one\ntwo\x1b[2J", 1), "two")):
        send(sent)
        assert "\x1b" not in vm.refused(phrase).stderr

    # The control: a reply that is well formed is taken.
    send(frame(REPLY))
    assert vm.create().status == "created"


def test_a_hypervisor_that_is_taken_over_finds_nothing(vm, guest_kernel, tmp_path):
    script = f"import os, socket{ATTEMPTS}print(text.decode())"
    control = subprocess.run(["/usr/bin/python3", "-c", script], capture_output=True, text=True,
                             check=True)
    assert control.stdout == "worked: ['read', 'socket', 'fork', 'setuid']\n"

    program = tmp_path / "impostor/bin/qemu"
    program.parent.mkdir(parents=True)
    reply = f'struct.pack("=BBHIII", {REPLY}, 0, 0x5301, 0, 1, len(text)) + text'
    program.write_text(IMPOSTOR.format(first=ATTEMPTS, sent=reply))
    program.chmod(0o755)
    grant(vm.runtime, guest_kernel, qemu=str(program))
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
