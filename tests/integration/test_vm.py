"""A container in a micro-VM behaves as a container. Each test looks at much in one boot."""

import fcntl
import json
import os
import pty
import shutil
import signal
import socket
import struct
import subprocess
import termios
import time

import pytest
from harness import bind, eventually, host, tmpfs
from harness.bundle import new_id
from harness.snapshots import Snapshots
from harness.vm import CGROUP, KEY, grant, helpers, layers

pytest_plugins = ["harness.vm"]

LOOP = 'trap "exit 42" TERM; trap "echo usr1" USR1; echo up; while :; do sleep 1 & wait; done'


def read_until(master, text):
    seen = b""
    while text.encode() not in seen:
        seen += os.read(master, 4096)
    return seen.decode()


def resize(master, rows, columns):
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def test_a_job_has_its_streams_files_user_and_filter(vm, guest_kernel, mount, tmp_path):
    mount(tmp_path / "volume", flags=host.MS_NOEXEC)
    os.chown(tmp_path / "volume", 1000, 1000)
    (tmp_path / "one").write_text("single file\n")
    (vm.rootfs / "link").symlink_to("/root")
    (vm.rootfs / "root").chmod(0o755)
    vm.mounts += [bind(tmp_path / "volume", "/link/volume"), tmpfs("/etc", "tmpcopyup"),
                  bind(tmp_path / "one", "/etc/one", "ro"), bind(tmp_path / "one", "/dev/one")]
    vm.config.update(hostname="box", root={"path": "rootfs", "readonly": True})
    vm.process.update(cwd="/made/for/it", user={"uid": 1000, "gid": 1000, "additionalGids": [7]},
                      rlimits=[{"type": "RLIMIT_NOFILE", "soft": 99, "hard": 100}])
    vm.linux.update(sysctl={"net.core.somaxconn": "77"}, seccomp={
        "defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
            {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]})
    data = os.urandom(400_000).hex()
    result = vm.run(
        "uname -r; hostname; pwd; id; ulimit -n; cat /proc/sys/net/core/somaxconn /etc/one;"
        "cat /dev/one; date +%s; cd /root/volume; cat >copy; cat copy; mkdir x;"
        "chmod +x copy; ./copy; echo last >/dev/stderr; exit 7",
        input=data, check=False)
    assert result.status == 7, result.stderr
    version, *facts, clock, echoed = result.stdout.split("\n")
    assert (guest_kernel / "lib/modules" / version).is_dir()
    assert facts == ["box", "/made/for/it", "uid=1000(user) gid=1000(user) groups=7", "99", "77",
                     "single file", "single file"]
    assert abs(int(clock) - time.time()) < host.PATIENCE
    assert echoed == data == (tmp_path / "volume/copy").read_text()
    assert (tmp_path / "volume/copy").stat().st_uid == 1000
    assert "./copy: Permission denied" in result.stderr
    assert "No space left" in result.stderr and result.stderr.endswith("last\n")


def test_a_service_can_be_entered_listed_paused_limited_and_stopped(vm, tmp_path, background):
    runtime = vm.runtime
    vm.annotations.update({KEY: "on", "io.stockade.jail": "hardened",
                           "io.stockade.landlock": "rx:/bin rw:/dev ro:/proc ro:/sys abi=2"})
    vm.grant("CHOWN")
    vm.mounts.append(CGROUP)
    vm.linux["resources"] = {"memory": {"limit": 128 << 20}, "pids": {"limit": 50}}
    vm.add_hook("createRuntime", f"cat > {tmp_path}/seen")
    container = vm.create(LOOP, "--pid-file", tmp_path / "pid")
    assert (container.status, container.output()) == ("created", "")
    assert json.loads((tmp_path / "seen").read_text())["pid"] == container.pid
    assert (tmp_path / "pid").read_text() == str(container.pid)
    container.start()
    container.await_output("up")

    result = container.exec("cat; echo oops >&2; grep CapBnd /proc/self/status; cat /etc/passwd",
                            input="piped\n", check=False)
    assert (result.status, result.stdout) == (1, "piped\nCapBnd:\t0000000000000000\n")
    assert result.stderr == "oops\ncat: can't open '/etc/passwd': Permission denied\n"
    runtime.refuses("exec", container.id, "nothing", saying="executable file not found in $PATH")
    runtime.refuses("exec", container.id, "/etc/passwd", saying="permission denied")

    # A reader that never reads stalls its own stream alone.
    stalled = background(runtime.popen("exec", container.id, "yes", stdout=subprocess.PIPE))
    assert stalled.stdout.read(2) == b"y\n"
    assert len(container.exec("head -c 2000000 /dev/zero").stdout) == 2000000
    assert " yes" in runtime("ps", container.id).stdout
    stalled.stdout.close()
    assert stalled.wait(host.PATIENCE) == 128 + signal.SIGPIPE

    for number in signal.SIGTERM, signal.SIGKILL:
        container.exec(["sleep", "777"], "--detach", "--pid-file", tmp_path / "exec")
        stand_in = int((tmp_path / "exec").read_text())
        assert stand_in in runtime("ps", "--format", "json", container.id).json()
        assert "sleep 777" in runtime("ps", container.id).stdout
        os.kill(stand_in, number)
        eventually(lambda: "sleep 777" not in runtime("ps", container.id).stdout, "the exec's end")

    master, peer = pty.openpty()
    resize(master, 31, 97)
    shell = background(runtime.popen("exec", "--tty", container.id, "sh", stdin=peer, stdout=peer,
                                     stderr=peer))
    read_until(master, "# ")
    os.write(master, b"stty size; tty\n")
    assert "31 97" in read_until(master, "/dev/pts/0")
    os.write(master, b"exit 3\n")
    assert shell.wait(host.PATIENCE) == 3
    os.close(master)
    os.close(peer)

    found = layers(container)
    assert not found["vm"]["inForce"] and "no security boundary" in found["vm"]["detail"]
    assert found["vmm"]["inForce"] and found["file-server"]["inForce"]
    assert "reportedByGuest" not in found["vmm"] and "landlock" not in found
    for name in "guest-landlock", "guest-jail":
        assert found[name]["inForce"] and found[name]["reportedByGuest"]

    limits = "cd /sys/fs/cgroup; cat memory.max pids.max"
    assert container.exec(limits).stdout.split() == [str(128 << 20), "50"]
    runtime("update", "--memory", "64m", "--pids-limit", 40, container.id)
    assert container.exec(limits).stdout.split() == [str(64 << 20), "40"]
    runtime.refuses("update", "--memory", "129m", container.id, saying="cannot be raised")
    runtime.refuses("checkpoint", container.id, saying="in a VM cannot be checkpointed")
    usage = runtime("events", "--stats", container.id).json()["data"]["memory"]["usage"]["usage"]
    assert usage > 32 << 20

    runtime("pause", container.id)
    assert container.status == "paused"
    container.kill("USR1")
    assert "usr1" not in container.output()
    runtime("resume", container.id)
    container.await_output("usr1")
    runtime("kill", "--all", container.id, "USR1")
    eventually(lambda: container.output().count("usr1") == 2, "the second signal")
    pids = helpers(container)
    container.kill("TERM")
    container.wait()
    assert not any(map(host.is_alive, pids))


@pytest.mark.long
def test_a_detached_terminal_is_resized_and_interrupts(vm, tmp_path):
    vm.process["terminal"] = True
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "console"))
        listener.listen()
        container = vm.create("stty size; trap 'stty size' WINCH; trap 'echo bye; exit' INT;"
                              "echo ready; while :; do sleep 0.1; done",
                              "--console-socket", tmp_path / "console")
        with listener.accept()[0] as connection:
            master = socket.recv_fds(connection, 64, 1)[1][0]
    resize(master, 20, 60)
    container.start()
    assert read_until(master, "ready\r\n") == "20 60\r\nready\r\n"
    resize(master, 40, 120)
    read_until(master, "40 120")
    os.write(master, b"\x03")
    read_until(master, "bye")
    container.wait()
    os.close(master)


@pytest.mark.long
def test_failures_have_the_words_and_the_stage_of_a_plain_container(vm):
    vm.write(["nothing"])
    vm.refused('exec: "nothing": executable file not found in $PATH')
    (vm.rootfs / "bin/garbage").write_text("not a program")
    (vm.rootfs / "bin/garbage").chmod(0o755)
    container = vm.create(["garbage"])
    vm.runtime.refuses("start", container.id, saying="exec format error")
    assert container.status == "stopped"

    vm.add_hook("startContainer", "uname -r > /seen; exit 3")
    container = vm.create(["true"])
    vm.runtime.refuses("start", container.id, saying="hooks.startContainer")
    assert container.id not in vm.runtime.ids()
    assert "cloud" in (vm.rootfs / "seen").read_text()


@pytest.mark.long
def test_an_oom_kill_in_the_guest_is_one_in_the_hosts_cgroup(vm):
    vm.annotations[KEY] = "on"
    vm.linux["resources"] = {"memory": {"limit": 32 << 20, "swap": 32 << 20}}

    def oom_kills(program):
        container = vm.create(program)
        folder = container.cgroup("memory")
        container.start()
        container.wait()
        name = "memory.events" if host.cgroup_mode() == "v2" else "memory.oom_control"
        return dict(map(str.split, (folder / name).read_text().splitlines()))["oom_kill"]

    assert oom_kills("exit 137") == "0"
    assert oom_kills(["dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1"]) != "0"


@pytest.mark.long
def test_snapshots_are_taken_on_the_host(vm, guest_kernel):
    snapshots = Snapshots(vm)
    settings = json.loads((vm.runtime.folder / "operator.json").read_text())
    grant(vm.runtime, guest_kernel, settings)
    first = snapshots.annotate("on").start("echo kept > /file; rm /etc/group; echo up; sleep 999")
    first.await_output("up")
    snapshots.refuses("save", "--memory", first.id, "s", saying="in a VM")
    snapshots("save", first.id, "s")
    assert not (vm.rootfs / "file").exists()
    assert snapshots.annotate("from=s ephemeral").output("cat /file; ls /etc") == "kept\npasswd"


@pytest.mark.long
def test_a_copy_on_write_volume_leaves_the_hosts_folder_alone(vm, guest_kernel, tmp_path):
    snapshots = Snapshots(vm)
    grant(vm.runtime, guest_kernel, json.loads((vm.runtime.folder / "operator.json").read_text()))
    folder = tmp_path / "project"
    folder.mkdir()
    for name in "edited", "removed":
        (folder / name).write_text("old\n")

    def contents():
        return {each.name: each.read_text() for each in folder.iterdir()}

    vm.mounts.append(bind(folder, "/work"))
    job = snapshots.annotate("volume=/work ephemeral save-on-exit=s")
    assert job.output("cd /work; echo new >> edited; rm removed; echo new > made; cat *") == (
        "old\nnew\nnew")
    assert contents() == {"edited": "old\n", "removed": "old\n"}
    snapshots("apply", "s", "/work", folder)
    assert contents() == {"edited": "old\nnew\n", "made": "new\n"}


@pytest.mark.long
def test_a_service_reports_that_it_is_ready(vm, tmp_path):
    vm.mounts.append(bind("/usr", "/usr", "ro"))
    for name in "lib", "lib64":
        (vm.rootfs / name).symlink_to(f"usr/{name}")
    program = ("import os, socket, time; s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM);"
               "s.sendto(b'READY=1', os.environ['NOTIFY_SOCKET']); time.sleep(999)")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "manager"))
        manager.settimeout(host.PATIENCE)
        container = vm.create(["/usr/bin/python3", "-Sc", program],
                              env={"NOTIFY_SOCKET": str(tmp_path / "manager")})
        with vm.runtime.popen("start", container.id) as starting:
            assert manager.recv(64) == b"READY=1\n"
            assert manager.recv(64) == f"MAINPID={container.pid}\n".encode()
            assert manager.recv(64) == b"BARRIER=1"
            assert starting.wait(host.PATIENCE) == 0


@pytest.mark.long
def test_the_specs_object_and_the_floor_ask_for_a_vm_too(vm, guest_kernel, tmp_path):
    del vm.annotations[KEY]
    [image] = guest_kernel.glob("boot/vmlinuz-*")
    # The guest's init loads whatever is in this folder.
    (tmp_path / "boot-modules").mkdir()
    shutil.copy(next(guest_kernel.rglob("loop.ko*")), tmp_path / "boot-modules")
    subprocess.run("find boot-modules | busybox cpio -o -H newc > initrd", shell=True, cwd=tmp_path,
                   check=True)
    paths = {"path": str(image), "initrd": str(tmp_path / "initrd")}
    grant(vm.runtime, "/nowhere", allowedPaths=list(paths.values()))
    vm.config["vm"] = {"kernel": {**paths, "parameters": ["mine=1"]},
                       "hwConfig": {"vcpus": 2, "memory": 200 << 20}}
    cpus, parameters, memory = vm.output(
        "grep -q ^loop /proc/modules && nproc; cat /proc/cmdline; head -1 /proc/meminfo"
    ).split("\n")
    assert cpus == "2" and parameters.startswith("mine=1 ")
    assert 128 << 10 < int(memory.split()[1]) < 200 << 10

    del vm.config["vm"]
    grant(vm.runtime, guest_kernel, {"floor": {"vm": "on memory=256m", "jail": "hardened"}})
    assert vm.output("uname -r; grep Seccomp: /proc/self/status").split()[::2] == [
        image.name.removeprefix("vmlinuz-"), "2"]


@pytest.mark.long
def test_many_may_build_the_image_at_once(vm):
    vm.write("echo ran")
    jobs = [vm.runtime.popen("run", "--bundle", vm.path, new_id(), stdout=subprocess.PIPE)
            for _ in range(3)]
    assert [job.communicate(timeout=3 * host.PATIENCE)[0] for job in jobs] == [b"ran\n"] * 3
    assert sorted(each.suffix for each in (vm.runtime.folder / "images").iterdir()) == [
        ".initramfs", ".kernel"]


@pytest.mark.long
def test_owners_are_those_of_a_user_namespace(vm):
    vm.use_user_namespace()
    vm.grant("CHOWN")
    vm.linux["devices"] = [{"path": "/dev/tunnel", "type": "c", "major": 10, "minor": 200}]
    container = vm.start()
    result = container.exec(
        "touch /file; chown 5:6 /file; stat -c %u /bin/busybox;"
        "cat /proc/1/uid_map /proc/self/gid_map; : <>/dev/tunnel && echo opened")
    assert result.stdout.split() == ["0", *["0", "100000", "65536"] * 2, "opened"]
    status = (vm.rootfs / "file").stat()
    assert (status.st_uid, status.st_gid) == (100005, 100006)


@pytest.mark.long
def test_an_ordinary_user_gets_a_vm(rootless_bundle, guest_kernel):
    grant(rootless_bundle.runtime, guest_kernel)
    rootless_bundle.annotations[KEY] = "on memory=256m"
    container = rootless_bundle.start()
    assert "cloud" in container.exec("uname -r; touch /file").stdout
    assert (rootless_bundle.rootfs / "file").stat().st_uid == rootless_bundle.runtime.user
    assert layers(container)["vmm"]["inForce"]


@pytest.mark.long
def test_debian_13s_qemu_and_virtiofsd_work(vm, debian_13, tmp_path):
    vm.grant("CHOWN", "MKNOD")
    vm.mounts.append(bind(tmp_path, "/volume"))
    container = vm.start(
        "cd /volume; touch file; chown 5:6 file; mknod node c 1 3; echo up; sleep 999")
    container.await_output("up")
    assert (tmp_path / "file").stat().st_uid == 5 and not (tmp_path / "node").exists()
    qemu, server = helpers(container)
    assert os.path.samefile(f"/proc/{qemu}/exe", debian_13 / "bin/qemu-system-x86_64")
    assert os.path.samefile(f"/proc/{server}/exe", debian_13 / "libexec/virtiofsd")
    assert "cloud" in container.exec("uname -r").stdout
    found = layers(container)
    assert found["vmm"]["inForce"] and found["file-server"]["inForce"]
