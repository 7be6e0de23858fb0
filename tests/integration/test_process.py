"""The `process` object, for the container's first program and for exec alike."""

import os
import platform
import signal
import socket
import struct
import subprocess

import pytest

from harness import host
from harness.bundle import new_id

USER = {"uid": 1000, "gid": 1000}
SETS = {"bounding": "CapBnd", "effective": "CapEff", "permitted": "CapPrm",
        "inheritable": "CapInh", "ambient": "CapAmb"}
KILL, BIND = 1 << 5, 1 << 10


def status_of(launch, **fields):
    return host.parse_status(launch(["cat", "/proc/self/status"], **fields).stdout)


def masks(status):
    return {name: int(status[key], 16) for name, key in SETS.items()}


def test_arguments_and_environment_arrive_unchanged(launch):
    words = ["", "two words", "-x", "caf\u00e9 \U0001f600", 'a"b\\c\n']
    assert launch(["printf", "%s|", *words]).stdout == "|".join(words) + "|"
    env = ["PATH=/bin", "A=1", "B=x=y", "EMPTY=", "A=2", "HOME=/given"]
    assert sorted(launch(["env"], env=env).stdout.splitlines()) == [
        "A=2", "B=x=y", "EMPTY=", "HOME=/given", "PATH=/bin"]


@pytest.mark.parametrize("uid, home", [(0, "/root"), (1000, "/home/user"), (4321, "/")])
def test_home_comes_from_passwd(launch, uid, home):
    assert launch("echo $HOME", user={"uid": uid, "gid": 0}).stdout == f"{home}\n"


def test_ids_groups_and_umask(launch):
    status = status_of(launch, user={"uid": 7, "gid": 4000000000, "additionalGids": [22, 33],
                                     "umask": 0o27})
    assert (status["Uid"], status["Gid"]) == ("7 7 7 7", " ".join(["4000000000"] * 4))
    assert (status["Groups"], status["Umask"]) == ("22 33", "0027")


def test_the_callers_groups_and_umask_are_not_inherited(launch):
    status = status_of(launch, options={"extra_groups": [44], "umask": 0o77})
    assert (status["Groups"], status["Umask"]) == ("", "0022")


def test_the_callers_signal_settings_are_not_inherited(launch):
    def spoil():
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    status = status_of(launch, options={"preexec_fn": spoil})
    assert int(status["SigIgn"], 16) == int(status["SigBlk"], 16) == 0


def test_it_leads_its_own_session(launch):
    pid, _, _, _, group, session = launch(["cat", "/proc/self/stat"]).stdout.split()[:6]
    assert pid == group == session


@pytest.mark.parametrize("wanted", [True, False])
def test_no_new_privileges(launch, wanted):
    assert status_of(launch, noNewPrivileges=wanted)["NoNewPrivs"] == str(int(wanted))


@pytest.mark.parametrize("capabilities", [{}, None])
def test_no_capabilities_means_none(launch, capabilities):
    assert set(masks(status_of(launch, capabilities=capabilities)).values()) == {0}


def test_root_gets_exactly_its_sets(launch):
    sets = {"bounding": ["CAP_KILL", "CAP_NET_BIND_SERVICE"], "effective": ["CAP_KILL"],
            "permitted": ["CAP_KILL"]}
    assert masks(status_of(launch, capabilities=sets)) == {
        "bounding": KILL | BIND, "effective": KILL, "permitted": KILL, "inheritable": 0,
        "ambient": 0}


def test_a_user_keeps_only_ambient_capabilities(launch):
    sets = {name: ["CAP_KILL", "CAP_NET_BIND_SERVICE"] for name in SETS}
    sets["ambient"] = ["CAP_NET_BIND_SERVICE"]
    assert masks(status_of(launch, capabilities=sets, user=USER)) == {
        "bounding": KILL | BIND, "effective": BIND, "permitted": BIND, "inheritable": KILL | BIND,
        "ambient": BIND}


def test_capabilities_that_cannot_be_granted_are_warnings(launch, runtime, tmp_path):
    sets = {name: ["CAP_NOT_INVENTED", "CAP_KILL"] for name in SETS if name != "inheritable"}
    result = launch(["cat", "/proc/self/status"], capabilities=sets)
    held = masks(host.parse_status(result.stdout))
    assert (held["effective"], held["ambient"]) == (KILL, 0)
    # Engines ask for ambient capabilities as a matter of routine, so that warning needs a log.
    assert "CAP_NOT_INVENTED" in result.stderr and "CAP_KILL" not in result.stderr
    runtime.flags.append(f"--log={tmp_path}/log")
    launch(["true"], capabilities=sets)
    assert "inheritable: CAP_KILL" in (tmp_path / "log").read_text()


def test_rlimits_keep_all_64_bits(launch):
    limits = launch(["cat", "/proc/self/limits"], rlimits=[
        {"type": "RLIMIT_FSIZE", "soft": 2**53 + 1, "hard": 2**64 - 1},
        {"type": "RLIMIT_NOFILE", "soft": 4, "hard": 77}]).stdout
    rows = {line[:25].strip(): line[25:].split()[:2] for line in limits.splitlines()}
    assert rows["Max file size"] == [str(2**53 + 1), "unlimited"]
    assert rows["Max open files"] == ["4", "77"]


def test_an_rlimit_that_the_kernel_refuses_is_an_error(launch):
    launch(["true"], check=False, rlimits=[
        {"type": "RLIMIT_NOFILE", "soft": 1, "hard": 2**40}]).assert_refused("RLIMIT_NOFILE")


def test_oom_score_adj(launch):
    assert launch(["cat", "/proc/self/oom_score_adj"], oomScoreAdj=567).stdout == "567\n"


def test_scheduler_and_io_priority(launch):
    seen = host.parse_status(launch(
        ["probe", "scheduling"], user=USER, scheduler={"policy": "SCHED_BATCH", "nice": 19},
        ioPriority={"class": "IOPRIO_CLASS_BE", "priority": 6}).stdout)
    assert (seen["policy"], seen["nice"], seen["io"]) == (str(os.SCHED_BATCH), "19",
                                                          str(2 << 13 | 6))


def test_personality_reaches_exec_too(bundle, launch):
    bundle.linux["personality"] = {"domain": "LINUX32"}
    assert host.parse_status(launch(["probe", "scheduling"]).stdout)["personality"] == "8"


def test_memory_policy_reaches_exec_too(bundle, launch):
    if not os.path.exists("/proc/self/numa_maps"):
        pytest.skip("the kernel has no NUMA support")
    bundle.linux["memoryPolicy"] = {"mode": "MPOL_INTERLEAVE", "nodes": "0"}
    assert host.parse_status(launch(["probe", "scheduling"]).stdout)["memory"] == "3"


def test_the_session_keyring_is_new_unless_told_otherwise(bundle):
    keyctl = {"x86_64": 250, "aarch64": 219}[platform.machine()]
    ours = str(host.libc("syscall", keyctl, 1, None))

    def keyring(*flags):
        return host.parse_status(bundle.output(["probe", "scheduling"], *flags))["keyring"]

    assert keyring() != ours == keyring("--no-new-keyring")


@pytest.mark.parametrize("owner", [1000, 2000])
def test_a_cwd_that_only_one_identity_may_enter(bundle, launch, owner):
    (bundle.rootfs / "locked").mkdir(0o700)
    os.chown(bundle.rootfs / "locked", owner, owner)
    assert launch(["readlink", "/proc/self/cwd"], cwd="/locked", user=USER).stdout == "/locked\n"


def test_a_missing_cwd_is_made_even_in_a_read_only_root(bundle):
    bundle.config["root"]["readonly"] = True
    bundle.process["cwd"] = "/new/dir"
    assert bundle.output(["pwd"]) == "/new/dir"


def install(bundle, path, content, mode=0o755):
    file = bundle.rootfs / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    file.chmod(mode)


def test_the_search_skips_what_cannot_be_run(bundle, launch):
    install(bundle, "a/..tool", b"#!/bin/sh\necho a\n", 0o644)
    install(bundle, "b/..tool/file", b"")
    install(bundle, "c/..tool", b"#!/bin/sh\necho c\n")
    assert launch(["..tool"], env=["PATH=/none:/a:/b:/c"]).stdout == "c\n"


def test_a_relative_program_is_found_from_the_cwd(launch):
    assert launch(["./echo", "found"], cwd="/bin").stdout == "found\n"


def elf(machine, interpreter=b""):
    """A 64-bit program of nothing but a header, and perhaps a PT_INTERP."""
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", 2, machine, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    size = len(interpreter)
    return header + struct.pack("<IIQQQQQQ", 3 if size else 0, 4, 120, 0, 0, size, size, 1) \
        + interpreter


NATIVE = {"x86_64": 62, "aarch64": 183}[platform.machine()]
UNRUNNABLE = {
    "not on PATH": ("nothing", None, ['"nothing": executable file not found in $PATH']),
    "missing": ("/nothing", None, ["/nothing", "no such file or directory"]),
    "not executable": ("/etc/passwd", None, ["/etc/passwd", "permission denied"]),
    "a directory": ("/etc", None, ["/etc", "permission denied"]),
    "no #! interpreter": ("/tool", b"#!/bin/perl -w\n", ["/bin/perl", "no such file or directory"]),
    "no ELF interpreter": ("/tool", elf(NATIVE, b"/lib/ld-none.so\0"),
                           ["/lib/ld-none.so", "no such file or directory"]),
    "another CPU": ("/tool", elf(22), ["/tool", "exec format error", "s390"]),
}


@pytest.mark.parametrize("case", UNRUNNABLE)
def test_a_program_that_cannot_run_is_explained(bundle, launch, case):
    program, content, phrases = UNRUNNABLE[case]
    if content:
        install(bundle, "tool", content)
    launch([program], check=False).assert_refused(*phrases)


def test_a_missing_program_already_fails_create(bundle):
    bundle.process["args"] = ["nothing"]
    bundle.refused("executable file not found")


def test_a_user_can_reopen_piped_output(bundle, runtime):
    bundle.process["user"] = USER
    run = runtime.popen("run", "-b", bundle.write("echo reopened >/dev/stdout"), new_id(),
                        stdout=subprocess.PIPE)
    assert run.communicate(timeout=host.PATIENCE)[0] == b"reopened\n"


def test_a_file_given_as_input_keeps_its_owner(bundle, tmp_path):
    bundle.process["user"] = USER
    (tmp_path / "input").write_text("text")
    with open(tmp_path / "input") as file:
        assert bundle.output(["cat"], stdin=file) == "text"
    assert (tmp_path / "input").stat().st_uid == 0


def with_descriptors(runtime, redirections, variables=""):
    runtime.wrapper = ["sh", "-c", f'{variables} exec "$@" {redirections}', "-"]


def test_only_preserved_descriptors_are_passed(launch, runtime, tmp_path):
    (tmp_path / "note").write_text("passed\n")
    with_descriptors(runtime, "3<note 4<note 9<note")
    assert launch(["probe", "descriptors"]).stdout.split() == ["0", "1", "2"]
    assert launch("cat <&3; exec probe descriptors", "--preserve-fds", 1).stdout.split() == [
        "passed", "0", "1", "2", "3"]


def test_closed_standard_descriptors_are_not_filled_with_ours(bundle, runtime):
    with_descriptors(runtime, "<&- 2>&-")
    assert bundle.output("readlink /proc/1/fd/0; readlink /proc/1/fd/2; true").split() in (
        [], ["/dev/null"] * 2)


@pytest.mark.parametrize("listener, passed", [("$$", True), ("1", False)])
def test_socket_activation(bundle, runtime, tmp_path, listener, passed):
    (tmp_path / "note").touch()
    with_descriptors(runtime, "3<note 4<note",
                     f"LISTEN_PID={listener} LISTEN_FDS=2 LISTEN_FDNAMES=a:b")
    seen = bundle.output("echo $LISTEN_PID $LISTEN_FDS $LISTEN_FDNAMES; exec probe descriptors")
    assert seen.split() == ("1 2 a:b 0 1 2 3 4" if passed else "0 1 2").split()


@pytest.mark.parametrize("command", ["run", "start"])
def test_readiness_is_relayed_to_the_notify_socket(bundle, runtime, background, tmp_path, command):
    env = {"NOTIFY_SOCKET": str(tmp_path / "notify")}
    program = "probe notify READY=1; exec sleep 3600"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(env["NOTIFY_SOCKET"])
        manager.settimeout(host.PATIENCE)
        if command == "run":
            words = ["run", "--detach", "-b", bundle.write(program), id := new_id()]
        else:
            words = ["start", id := bundle.create(program, env=env).id]
        started = background(runtime.popen(*words, env=env, stdout=subprocess.DEVNULL))
        heard = []
        while "BARRIER=1" not in heard:
            heard += manager.recv(4096).decode().split()
        assert started.wait(host.PATIENCE) == 0
    assert f"MAINPID={runtime('state', id).json()['pid']}" in heard and "READY=1" in heard


def test_an_empty_home_counts_as_none(launch):
    assert launch(["env"], env=["PATH=/bin", "HOME="]).stdout == "PATH=/bin\nHOME=/root\n"


def test_the_callers_cpu_affinity_is_not_inherited(launch, runtime):
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    runtime.wrapper = ["taskset", "-c", min(cpus)]
    assert int(launch(["nproc"]).stdout) >= len(cpus)


def test_a_user_can_reopen_files_given_as_streams_in_the_foreground(launch, tmp_path):
    text = "line\n" * 100000
    (tmp_path / "input").write_text(text)
    (tmp_path / "input").chmod(0o600)
    with open(tmp_path / "input") as file:
        result = launch("cat /dev/stdin >/dev/stdout; echo end >/dev/stderr", user=USER,
                        options={"stdin": file})
    assert (result.stdout == text, result.stderr) == (True, "end\n")


def test_root_cannot_change_a_file_given_as_input_in_the_foreground(launch, tmp_path):
    path = tmp_path / "input"
    path.write_text("text")
    with open(path) as file:
        launch("echo changed >/dev/stdin; chmod 777 /dev/stdin", options={"stdin": file})
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("text", 0o644)


def test_output_and_errors_reach_one_socket_in_order_until_it_closes(bundle, runtime, background):
    ours, theirs = socket.socketpair()
    bundle.write("echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout; yes; exit 7")
    with ours, theirs, ours.makefile() as lines:
        run = background(runtime.popen("run", "-b", bundle.path, new_id(),
                                       stdout=theirs, stderr=theirs))
        ours.settimeout(host.PATIENCE)
        assert lines.read(8) == "1\n2\n3\ny\n"
    assert run.wait(host.PATIENCE) == 7
