"""checkpoint, restore and snapshots with memory. Most need a kernel that CRIU works on."""

import functools
import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from harness import Container, bind, eventually, host, syscalls, tmpfs
from harness.bundle import new_id
from harness.snapshots import Snapshots, root_of

# Only the process knows the count, and the token shows that it was not started again.
COUNTER = ("read token < /proc/sys/kernel/random/uuid; n=0; while :; do n=$((n + 1));"
           "echo $token $n > {0}.new; mv {0}.new {0}; echo tick; sleep 0.2; done")
EGRESS = "io.stockade.egress"


@functools.cache
def criu_works(*flags):
    return shutil.which("criu") and subprocess.run(["criu", "check", *flags],
                                                   capture_output=True).returncode == 0


@pytest.fixture
def counter(bundle):
    if not criu_works():
        pytest.skip("needs criu, and a kernel that it works on: run conformance/lane.py")
    bundle.mounts.append(tmpfs("/tmp"))
    bundle.process["args"] = ["sh", "-c", COUNTER.format("/tmp/count")]
    return bundle


def count(container, file="tmp/count"):
    path = root_of(container) / file
    eventually(path.exists, "the first count")
    token, number = path.read_text().split()
    return token, int(number)


def assert_goes_on(container, before, file="tmp/count"):
    token, number = count(container, file)
    assert token == before[0] and number >= before[1]
    eventually(lambda: count(container, file)[1] > number, "the next count")


def restore(bundle, *flags, id=None):
    container = Container(bundle, id or new_id())
    bundle.runtime("restore", "--detach", "--bundle", bundle.write(), *flags, container.id,
                   output=container.output_path)
    return container


def refuses_restore(bundle, *phrases):
    bundle.runtime.refuses("restore", "--detach", "--bundle", bundle.write(), new_id(),
                           saying=phrases)
    assert bundle.runtime.ids() == []


def test_a_restored_container_goes_on_with_its_mounts_limits_and_hooks(counter, tmp_path):
    runtime = counter.runtime
    (tmp_path / "volume").mkdir()
    (counter.rootfs / "link").symlink_to("/root")
    counter.mounts += [bind(tmp_path / "volume", "/link/volume"),
                       {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup"}]
    counter.linux.update(maskedPaths=["/proc/keys", "/proc/acpi"], readonlyPaths=["/proc/sys"],
                         resources={"pids": {"limit": 40}}, sysctl={"net.core.somaxconn": "77"})
    counter.add_hook("createRuntime", f"echo ran >> {tmp_path}/volume/hook")
    first = counter.start()
    before = count(first)
    runtime("checkpoint", first.id)
    assert runtime.ids() == []

    second = restore(counter, "--pid-file", tmp_path / "pid")
    assert (second.status, second.pid) == ("running", int((tmp_path / "pid").read_text()))
    assert_goes_on(second, before)
    second.await_output("tick")
    look = "cat /root/volume/hook /proc/keys /proc/sys/net/core/somaxconn /sys/class/net/lo/flags"
    assert second.exec(look).stdout.split() == ["ran", "ran", "77", "0x9"]
    assert second.cgroup("pids").name == second.id
    assert (second.cgroup("pids") / "pids.max").read_text() == "40\n"

    before = count(second)
    runtime("checkpoint", "--image-path", "again", second.id)
    assert_goes_on(restore(counter, "--image-path", "again"), before)


def test_a_pre_dump_and_a_dump_may_leave_it_running(counter):
    first = counter.start()
    before = count(first)
    early = ["checkpoint", "--pre-dump", "--image-path", "early", first.id]
    if criu_works("--feature", "mem_dirty_track"):
        counter.runtime(*early)
        parent = ["--parent-path", "../early"]
    else:
        counter.runtime.refuses(*early, saying="mem_dirty_track")
        parent = []
    counter.runtime("pause", first.id)
    counter.runtime("checkpoint", "--leave-running", *parent, first.id)
    counter.runtime("resume", first.id)
    assert_goes_on(first, before)
    assert_goes_on(restore(counter), before)


def test_a_user_namespace_is_restored(counter):
    counter.use_user_namespace()
    first = counter.start()
    before = count(first)
    counter.runtime("checkpoint", first.id)
    second = restore(counter)
    assert_goes_on(second, before)
    assert host.process_status(second.pid)["Uid"].startswith("100000 ")


def test_a_terminal_is_handed_over_again(counter, tmp_path):
    counter.process["terminal"] = True
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "console"))
        listener.listen()

        def master():
            with listener.accept()[0] as connection:
                return open(socket.recv_fds(connection, 64, 1)[1][0], "rb", buffering=0)

        first = counter.start(None, "--console-socket", tmp_path / "console")
        with master():
            count(first)
            counter.runtime("checkpoint", first.id)
        restore(counter, "--console-socket", tmp_path / "console")
        with master() as terminal:
            assert b"tick" in terminal.read(64)


def test_containers_resume_from_a_memory_snapshot(counter):
    snapshots = Snapshots(counter)
    first = snapshots.annotate("on").start(COUNTER.format("/count"))
    before = count(first, "count")
    snapshots("save", "--memory", first.id, "warm")
    assert snapshots.inspect("warm")["memory"]
    assert_goes_on(first, before, "count")

    held = snapshots.annotate("from=warm ephemeral").create(["false"])
    assert held.status == "created"
    eventually(lambda: host.process_status(held.pid)["State"][0] == "T", "it to stand still")
    held.start()
    for each in held, restore(counter):
        assert each.status == "running"
        assert_goes_on(each, before, "count")
    counter.create().delete()

    # Its files have moved on, so a restart runs the program. A rollback brings the memory back.
    first.delete()
    assert snapshots.annotate("on").output("echo anew", id=first.id) == "anew"
    snapshots("rollback", first.id, "warm")
    assert_goes_on(counter.start(id=first.id), before, "count")


def test_a_restored_container_is_still_denied_egress(counter):
    counter.annotations[EGRESS] = "allowed.test"
    first = counter.start()
    before = count(first)
    counter.runtime("checkpoint", first.id)
    del counter.annotations[EGRESS]
    refuses_restore(counter, "egress policy")
    counter.annotations[EGRESS] = "allowed.test"
    second = restore(counter)
    assert_goes_on(second, before)
    assert "198.18." in second.exec("nslookup -type=a allowed.test 127.0.0.1").stdout
    assert "NXDOMAIN" in second.exec("nslookup -type=a other.test 127.0.0.1", check=False).stdout


def test_a_restore_never_has_fewer_protections_than_its_config(counter):
    counter.grant("CHOWN")
    first = counter.start()
    count(first)
    counter.runtime("checkpoint", first.id)
    saved = json.dumps(counter.config)
    stricter = {
        "no CAP_CHOWN": lambda: counter.process.update(capabilities={}),
        "seccomp": lambda: counter.linux.update(seccomp={"defaultAction": "SCMP_ACT_ALLOW"}),
        "read-only root": lambda: counter.config["root"].update(readonly=True),
        "jail profile": lambda: counter.annotations.update({"io.stockade.jail": "hardened"}),
        "egress": lambda: counter.annotations.update({EGRESS: "none"}),
        "Landlock": lambda: counter.annotations.update({"io.stockade.landlock": "abi=2 rwx:/"})}
    for phrase, change in stricter.items():
        change()
        refuses_restore(counter, phrase)
        counter.config = json.loads(saved)
    restore(counter)


def test_a_restore_never_keeps_privileges_that_its_config_takes_away(counter):
    both = ["CAP_CHOWN", "CAP_KILL"]
    sets = ["bounding", "effective", "permitted", "inheritable", "ambient"]
    counter.process.update(capabilities={name: both for name in sets},
                           rlimits=[{"type": "RLIMIT_NOFILE", "soft": 512, "hard": 1024}])
    counter.process["user"]["additionalGids"] = [10, 20]
    first = counter.start()
    before = count(first)
    counter.runtime("checkpoint", first.id)
    saved = json.dumps(counter.config)

    def refused(phrase, **fields):
        counter.process.update(fields)
        refuses_restore(counter, phrase)
        counter.config = json.loads(saved)

    for fewer in sets[1:]:
        refused(f"no CAP_KILL in the {fewer} set",
                capabilities={name: both[:1] if name == fewer else both for name in sets})
    refused("no membership of group 20", user={"uid": 0, "gid": 0, "additionalGids": [10]})
    for name, soft, hard in ("NOFILE", 511, 1024), ("NOFILE", 512, 1023), ("FSIZE", 1, 1):
        refused(f"RLIMIT_{name} of at most {soft}:{hard}",
                rlimits=[{"type": f"RLIMIT_{name}", "soft": soft, "hard": hard}])

    # A config that allows more is no reason to refuse, and gives the processes nothing.
    counter.grant("SETUID")
    counter.process["user"]["additionalGids"].append(30)
    counter.process["rlimits"][0]["soft"] = 1024
    restored = restore(counter)
    assert_goes_on(restored, before)
    status = host.process_status(restored.pid)
    assert (status["CapEff"], status["Groups"]) == ("0000000000000021", "10 20")


def test_kept_groups_are_restored_only_for_a_config_that_keeps_them(counter):
    counter.annotations["run.oci.keep_original_groups"] = "1"
    container = counter.start(extra_groups=[71, 72])
    before = count(container)
    counter.runtime("checkpoint", container.id)
    counter.annotations["run.oci.keep_original_groups"] = "0"
    refuses_restore(counter, "none of the caller's groups")
    counter.annotations["run.oci.keep_original_groups"] = "1"
    restored = restore(counter)
    assert_goes_on(restored, before)
    assert host.process_status(restored.pid)["Groups"] == "71 72"


def test_a_container_with_a_secret_is_restored_with_its_certificates(counter, tmp_path):
    # The proxy needs the host's trust store, which the lane lacks. /etc is the session's own.
    trusted = Path("/etc/ssl/certs/ca-certificates.crt")
    trusted.parent.mkdir(parents=True, exist_ok=True)
    if not trusted.exists():
        subprocess.run(["openssl", "req", "-x509", "-subj", "/CN=test", "-nodes", "-newkey",
                        "ed25519", "-keyout", tmp_path / "key", "-out", trusted], check=True)
    (tmp_path / "token").write_text("value\n")
    counter.runtime.set_operator_config({"logDir": str(tmp_path / "logs"), "secrets": {
        "token": {"file": str(tmp_path / "token"), "header": "X-Key", "hosts": ["api.test"]}}})
    counter.annotations[EGRESS] = "api.test secret=token"
    first = counter.start()
    before = count(first)
    counter.runtime("checkpoint", first.id)
    second = restore(counter)
    assert_goes_on(second, before)
    assert second.exec("tail -1 $SSL_CERT_FILE").stdout == "-----END CERTIFICATE-----\n"
    placeholder = second.exec("echo TOKEN=$TOKEN").stdout.strip()
    assert placeholder in host.read_process_file(second.pid, "environ").split()
    assert second.exec("echo x >> $SSL_CERT_FILE", check=False).status != 0
    assert "198.18." in second.exec("nslookup -type=a api.test 127.0.0.1").stdout


def test_a_service_is_restored_with_its_notify_socket(counter, tmp_path):
    runtime = counter.runtime
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "manager"))
        manager.settimeout(host.PATIENCE)
        service = {"NOTIFY_SOCKET": str(tmp_path / "manager")}
        first = counter.create(env=service)
        # `start` would not return before the service is ready.
        with runtime.popen("start", first.id) as starting:
            before = count(first)
            starting.kill()
        runtime("checkpoint", first.id)
        refuses_restore(counter, "NOTIFY_SOCKET")

        second = Container(counter, new_id())
        with open(second.output_path, "w") as output, runtime.popen(
                "restore", "--detach", "--bundle", counter.path, second.id, env=service,
                stdout=output, stderr=output) as restoring:
            eventually((runtime.root / second.id / "notify/notify.sock").exists, "the socket")
            assert_goes_on(second, before)
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as program:
                program.sendto(b"READY=1", str(root_of(second) / "run/notify/notify.sock"))
            assert manager.recv(64) == b"READY=1\n"
            restoring.kill()


def test_the_jail_profile_survives(counter):
    counter.annotations["io.stockade.jail"] = "hardened"
    first = counter.start()
    count(first)
    filters = host.process_status(first.pid)["Seccomp_filters"]
    counter.runtime("checkpoint", first.id)
    status = host.process_status(restore(counter).pid)
    assert (status["Seccomp"], status["Seccomp_filters"], status["NoNewPrivs"]) == (
        "2", filters, "1")


@pytest.mark.parametrize("protected", [True, False])
def test_what_criu_does_not_save_comes_from_the_config(counter, protected):
    counter.process["noNewPrivileges"] = protected
    counter.process["args"][2] = counter.process["args"][2].replace(
        "echo tick", "probe scheduling | grep keyring")
    ours = str(host.libc("syscall", syscalls.number("keyctl"), 1, None))
    first = counter.start()
    count(first)
    counter.runtime("checkpoint", first.id)
    restored = restore(counter)
    restored.await_output("keyring")
    assert host.process_status(restored.pid)["NoNewPrivs"] == str(int(protected))
    assert host.parse_status(restored.output())["keyring"] != ours


def test_a_failure_of_criu_names_its_cause_and_leaves_things_as_they_were(counter):
    runtime = counter.runtime
    # CRIU cannot save a descriptor of a file outside the container.
    runtime.wrapper = ["sh", "-c", 'exec "$@" 3</etc/passwd', "sh"]
    container = counter.start(None, "--preserve-fds", 1)
    runtime.wrapper = []
    before = count(container)
    runtime.refuses("checkpoint", container.id, saying=["/etc/passwd", "dump.log"])
    assert_goes_on(container, before)
    container.delete()
    refuses_restore(counter, "criu failed", "restore.log")


def test_a_container_under_landlock_is_refused(bundle):
    snapshots = Snapshots(bundle)
    bundle.annotations["io.stockade.landlock"] = "abi=2 rwx:/"
    container = snapshots.annotate("on").start()
    bundle.runtime.refuses("checkpoint", container.id, saying="Landlock")
    snapshots.refuses("save", "--memory", container.id, "s", saying="Landlock")
    snapshots("save", container.id, "s")


def test_what_cannot_be_checkpointed_or_restored_is_refused(bundle):
    runtime = bundle.runtime
    refuses_restore(bundle, "holds no checkpoint")
    container = Snapshots(bundle).annotate("ephemeral").create()
    runtime.refuses("checkpoint", container.id, saying="in created state")
    container.start()
    for flags, phrase in (([], "ephemeral"), (["--parent-path", "/x"], "relative"),
                          (["--page-server", "host"], "ADDRESS:PORT"),
                          (["--empty-ns", "pid"], "not supported"),
                          (["--status-fd", 9], "not open"),
                          (["--manage-cgroups-mode", "hard"], "not one of")):
        runtime.refuses("checkpoint", *flags, container.id, saying=phrase)
    runtime.refuses("--criu", "no-criu", "checkpoint", "--leave-running", container.id,
                    saying="not on PATH")
    assert container.status == "running"


def test_a_foreground_container_resumes_with_its_output_and_status(counter):
    snapshots = Snapshots(counter)
    first = snapshots.annotate("on").start(
        "n=7; echo ready; until [ -e /meet/go ]; do sleep 0.1; done; echo $n; exit $n")
    first.await_output("ready")
    snapshots("save", "--memory", first.id, "warm")
    (counter.rootfs / "meet").mkdir()
    (counter.rootfs / "meet/go").touch()
    result = snapshots.annotate("from=warm ephemeral").run(["false"], check=False)
    assert (result.status, result.stdout) == (7, "7\n")
