"""`stockade jail` as a command. What it denies is in test_jail_threats.py."""

import json
import os
import signal
import subprocess

import pytest

from harness import host
from harness.jail import answering, limited, need_landlock, outcomes
from harness.runtime import UNPRIVILEGED

NAMESPACES = [f"{kind}-namespace" for kind in ("mount", "ipc", "network", "pid")]
ALWAYS = ["no-new-privs", "capabilities", "seccomp"]


def started(jail, script):
    process = jail.runtime.popen(*jail.words(f"{script}; echo up; sleep 3600 & wait"),
                                 stdout=subprocess.PIPE)
    with process.stdout:
        assert process.stdout.readline() == b"up\n"
    return process


def test_success_is_silent_and_the_status_is_the_programs(jail):
    result = jail("cat; exit 7", input="in", check=False)
    assert (result.status, result.stdout, result.stderr) == (7, "in", "")
    assert jail("kill -TERM $$", check=False).status == 128 + signal.SIGTERM
    assert jail.output(["env"], env={"PATH": "/bin", "KEPT": "1"}).count("KEPT=1") == 1


def test_the_root_holds_only_what_is_bound(jail):
    assert jail.output("cd; pwd -P; echo *; cd dev; echo *", env={"HOME": "/"}).splitlines() == [
        "/", "bin dev shared",
        "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero"]
    assert jail.output(["/bin/ls", "/dev"], "--profile", "vmm").split() == [
        *(["kvm"] if os.path.exists("/dev/kvm") else []), "null", "urandom", "zero"]
    table = jail.output(["/bin/cat", "/proc/self/mountinfo"], "--proc", "/proc", "--tmpfs", "/tmp")
    mounts = {each.target: each for each in host.parse_mounts(table)
              if not each.target.startswith("/proc/")}
    assert sorted(mounts) == ["/", "/bin", "/dev/full", "/dev/null", "/dev/pts", "/dev/random",
                              "/dev/shm", "/dev/tty", "/dev/urandom", "/dev/zero", "/proc",
                              "/shared", "/tmp"]
    assert mounts["/"].type == "tmpfs"
    assert all("nosuid" in each.options and not each.propagation for each in mounts.values())


def test_the_kernel_shows_every_layer(jail):
    status = host.parse_status(jail.output(["/bin/cat", "/proc/self/status"], "--proc", "/proc"))
    assert {status[f"Cap{name}"] for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")} == {"0" * 16}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert status["Uid"].split()[0] == str(jail.runtime.user or 0)
    report = outcomes(jail.report("--strict"))
    assert {report[name] for name in NAMESPACES + ALWAYS + ["root", "bounding-set"]} == {"applied"}
    assert report["user-namespace"] == ("applied" if jail.runtime.user else "skipped")


def test_root_is_mapped_to_a_user_after_its_binds_are_open(root_jail):
    jail = root_jail
    hidden = jail.folder / "hidden"
    (hidden / "inner").mkdir(parents=True)
    hidden.chmod(0o700)
    jail.runtime.wrapper = ["setpriv", "--groups=4,5"]
    lines = jail.output("id -u; id -G; cat /proc/self/uid_map; touch /shared/f /tmp/f; ls -d /in",
                        "--user", "1234:99", "--proc", "/proc", "--tmpfs", "/tmp",
                        "--ro-bind", hidden / "inner", "/in").splitlines()
    assert [line.split() for line in lines] == [["1234"], ["99"], ["1234", "1234", "1"], ["/in"]]
    made = (jail.shared / "f").stat()
    assert (made.st_uid, made.st_gid) == (1234, 99)


def test_mounts_nest_in_any_order_and_sources_are_resolved(jail):
    (jail.folder / "link").symlink_to(jail.secret())
    assert jail.output("cat /a/b/file; ls -d /host/proc", "--ro-bind", "link", "/a/b/file",
                       "--tmpfs", "/a", "--ro-bind", "/", "/host") == "secret/host/proc"


def test_a_locked_down_temp_folder_does_not_matter(jail, mount):
    locked = jail.folder / "locked"
    locked.mkdir()
    nosuid_nodev_noexec = 2 | 4 | 8
    mount(locked, flags=host.MS_RDONLY | nosuid_nodev_noexec)
    result = jail("ls /in", "--bind", locked, "/in", "--strict", env={"TMPDIR": str(locked)})
    assert result.stderr == ""


def test_many_jails_run_at_once(jail):
    mounts = host.mounts()
    jails = [jail.runtime.popen(*jail.words(f"echo >/tmp/{n}; exit $(ls /tmp)", "--tmpfs", "/tmp"))
             for n in range(24)]
    assert [each.wait(host.PATIENCE) for each in jails] == list(range(24))
    assert host.mounts() == mounts


def test_orphans_are_reaped(jail):
    script = "pid=$(sleep 0 >/dev/null & echo $!); while [ -e /proc/$pid ]; do sleep .01; done"
    assert jail(script, "--proc", "/proc").status == 0


def test_signals_reach_the_program(jail):
    process = started(jail, "trap 'exit 42' USR1")
    process.send_signal(signal.SIGUSR1)
    assert process.wait(host.PATIENCE) == 42


def test_the_jail_stops_continues_and_dies_with_the_command(jail):
    before = host.live_processes()
    process = started(jail, "true")

    def is_stopped(state):
        return sum(host.process_status(pid)["State"][0] == "T"
                   for pid in host.live_processes() - before) in state

    process.send_signal(signal.SIGTSTP)
    host.eventually(lambda: is_stopped((2, 3)) and host.process_status(
        process.pid)["State"][0] == "T", "the stop")
    process.send_signal(signal.SIGCONT)
    host.eventually(lambda: is_stopped((0,)), "the continuation")
    process.kill()
    process.wait()
    host.eventually(lambda: host.live_processes() <= before, "the jail's end")


def test_debug_logging_names_each_blocked_call(jail):
    jail.runtime.flags.append("--debug")
    result = jail("probe attempt memory; probe attempt unshare", env={"PATH": "/bin"})
    assert result.stdout.split() == ["EPERM", "EPERM"]
    assert [line.split()[-1] for line in result.stderr.splitlines()
            if "blocked syscall" in line] == ["process_vm_readv", "unshare"]
    result = jail(["/bin/probe", "attempt", "execute", "/bin/probe"], "--profile", "vmm")
    assert result.stdout == "EPERM\n" and "blocked syscall: execve" in result.stderr


def test_a_config_comes_from_a_descriptor(jail):
    config = {"version": 1, "profile": "vmm", "extraSyscalls": ["process_vm_readv"],
              "mounts": [{"type": "ro-bind", "source": str(jail.secret()), "destination": "/s"}]}
    for words, expected in (["read", "/s"], "ok"), (["memory"], "ok"), (["fork"], "EPERM"):
        assert jail.attempt(*words, flags=["--config-fd", 0], input=json.dumps(config)) == expected


@pytest.mark.parametrize("flags, env", [(["--no-jail"], {}), ([], {"STOCKADE_NO_JAIL": "1"})])
def test_the_jail_can_be_switched_off_loudly(root_jail, flags, env):
    jail = root_jail
    result = jail(["/bin/probe", "attempt", "read", jail.secret()], *flags, env=env)
    assert result.stdout == "ok\n" and "THE JAIL IS SWITCHED OFF" in result.stderr
    assert set(outcomes(jail.report(*flags, env=env)).values()) == {"skipped"}
    assert jail.attempt("read", jail.secret(), env={"STOCKADE_NO_JAIL": "0"}) == "ENOENT"


def test_without_namespaces_it_warns_and_applies_the_rest(jail):
    need_landlock()
    jail.runtime.wrapper = limited("user")
    warning, = jail(["/bin/true"]).stderr.splitlines()
    assert "no space left on device" in warning and "user.max_user_namespaces" in warning
    report = jail.report()
    layers = outcomes(report)
    assert {layers[name] for name in NAMESPACES + ["root", "bounding-set"]} == {"skipped"}
    assert {layers[name] for name in ALWAYS + ["landlock-files"]} == {"applied"}
    assert {"destination": "/shared", "path": str(jail.shared)} in report["binds"]
    assert jail.output(["echo", "found"], env={"PATH": "/usr/bin:/bin"}) == "found"
    jail(["/bin/touch", jail.shared / "ran"], "--strict", check=False).assert_refused(
        "strict", "user.max_user_namespaces")
    assert not (jail.shared / "ran").exists()


def test_without_landlock_too_it_says_that_files_are_exposed(root_jail):
    jail = root_jail
    jail.runtime.wrapper = limited("user") + answering("landlock_create_ruleset", "error=ENOSYS")
    result = jail(["/bin/probe", "attempt", "memory"])
    assert result.stdout == "EPERM\n" and "every file of this user" in result.stderr


def test_a_layer_that_only_claimed_success_is_found_out(root_jail):
    jail = root_jail
    jail.runtime.wrapper = answering("seccomp", "retval=0")
    if host.process_status("self")["Seccomp"] != "0":
        pytest.skip("the tests' own seccomp filter would pass for the jail's")
    assert "seccomp: verification failed" in jail(["/bin/true"]).stderr
    assert outcomes(jail.report())["seccomp"] == "failed"
    jail(["/bin/touch", "/shared/ran"], "--strict", check=False).assert_refused("seccomp")
    assert not (jail.shared / "ran").exists()


@pytest.mark.parametrize("kind, lost", [("net", ["network-namespace"]), ("ipc", ["ipc-namespace"]),
                                        ("pid", ["pid-namespace", "proc"]),
                                        ("mnt", ["mount-namespace", "root"])])
def test_the_namespaces_are_independent(root_jail, kind, lost):
    root_jail.runtime.wrapper = limited(kind, capable=True)
    layers = outcomes(root_jail.report("--proc", "/proc"))
    assert {layers[name] for name in lost} == {"skipped"}
    assert {layers[name] for name in NAMESPACES + ALWAYS + ["root"] if name not in lost} == {
        "applied"}


@pytest.mark.parametrize("flags, phrase", [
    (["--bind", "/no/such", "/x"], "no such file"),
    (["--bind", "", "/x"], "the source is empty"),
    (["--bind", "/etc", "x"], "must be absolute"),
    (["--ro-bind", "/", "/"], "always a new tmpfs"),
    (["--tmpfs", "/bin/"], "given twice"),
    (["--tmpfs", "/bin/new"], "read-only file system"),
    (["--ro-bind", "/dev/tty", "/dev/tty"], "no mount can make read-only"),
    (["--profile", "vcpu"], "--profile"),
    (["--user", "daemon"], "--user"),
    (["--user", "1:2:3"], "--user"),
    (["--user", "-1"], "--user"),
    (["--user", "0"], "not an unprivileged user"),
    (["--user", "4294967295"], "not an unprivileged user"),
    (["--config-fd", "9"], "no config on descriptor 9"),
    (["--report", "/no/such/report"], "--report"),
])
def test_bad_flags_are_refused(root_jail, flags, phrase):
    assert root_jail(["/bin/true"], *flags, check=False).assert_refused(phrase).status == 125


@pytest.mark.parametrize("config, phrase", [
    ("{", "line 1"),
    ("{}", "version"),
    ('{"version": 2, "new": 1}', "only version 1"),
    ('{"version": 1, "strikt": true}', "strikt"),
    ('{"version": 1, "strict": "yes"}', "strict"),
    ('{"version": 1, "profile": "vcpu"}', "confine_thread"),
    ('{"version": 1, "user": {"uid": 5}}', "user.gid"),
    ('{"version": 1, "mounts": [{"type": "nfs", "destination": "/a"}]}', "mounts[0].type"),
    ('{"version": 1, "extraSyscalls": ["teleport"]}', "teleport"),
])
def test_bad_configs_are_refused(root_jail, config, phrase):
    root_jail(["/bin/true"], "--config-fd", 0, input=config, check=False).assert_refused(phrase)


def test_other_refusals(jail):
    jail.runtime.refuses("jail", "--", "ls", saying="nothing is bound")
    jail(["/bin/absent"], check=False).assert_refused("/bin/absent", "no such file")
    jail.report_path.symlink_to(jail.secret())
    jail(["/bin/true"], "--report", jail.report_path, check=False).assert_refused("--report")
    assert (jail.folder / "secret").read_text() == "secret"
    if jail.runtime.user:
        jail(["/bin/true"], "--user", 1234, check=False).assert_refused("only root")
        assert jail.output("id -u", "--user", UNPRIVILEGED, env={"PATH": "/bin"}) == "65534"


def test_ordinary_programs_of_the_host_run(jail):
    jail.flags = [word for name in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(name)
                  for word in ("--ro-bind", name, name)]
    script = ("import asyncio, concurrent.futures as f, socket, subprocess\n"
              "server = socket.create_server(('127.0.0.1', 0))\n"
              "socket.create_connection(server.getsockname())\n"
              "asyncio.run(asyncio.sleep(0))\n"
              "f.ThreadPoolExecutor().submit(subprocess.run, ['echo', 'fine']).result()")
    assert jail.output(["/usr/bin/python3", "-c", script]) == "fine"
