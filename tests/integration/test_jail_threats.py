"""The threat model of docs/security.md: what succeeds without the jail is denied in it."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess

import pytest

from harness import host
from harness.jail import answering, limited, need_landlock
from harness.runtime import UNPRIVILEGED


@pytest.fixture
def bystander(jail, background):
    """The PID of another process of the caller's user."""
    user = jail.runtime.user
    ids = [] if user is None else ["setpriv", f"--reuid={user}", f"--regid={user}",
                                   "--clear-groups"]
    pid = background([*ids, "sleep", "3600"]).pid
    host.eventually(lambda: host.process_status(pid)["Name"] == "sleep")
    return pid


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.fixture
def abstract_socket():
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0jail-test-{os.getpid()}")
        server.listen()
        yield f"@jail-test-{os.getpid()}"


def denial(jail, *words, flags=(), **options):
    """The errno in the jail of an attempt that works outside it."""
    assert jail.unjailed(*words, **options) == "ok"
    return jail.attempt(*words, flags=flags, **options)


def test_host_files(jail):
    assert denial(jail, "read", jail.secret()) == "ENOENT"
    assert jail.attempt("write", "/shared/new") == "ok"


def test_links_and_dot_dot(jail):
    (jail.shared / "link").symlink_to(jail.secret())
    for name in "link", "../secret":
        assert jail.unjailed("read", jail.shared / name) == "ok"
        assert jail.attempt("read", f"/shared/{name}") == "ENOENT"


def test_read_only_binds(jail, mount):
    inner = jail.shared / "inner"
    inner.mkdir()
    mount(inner)
    for path in jail.shared / "file", inner / "file":
        assert denial(jail, "write", path, flags=["--ro-bind", jail.shared, jail.shared]) == "EROFS"
    assert jail.attempt("write", "/file") == "EROFS"


def test_mounts_and_chroot(root_jail):
    jail = root_jail
    assert denial(jail, "chroot", "/") == "EPERM"
    jail.runtime.wrapper = ["unshare", "--mount"]
    assert jail.unjailed("mount", jail.shared) == "ok"
    assert jail.attempt("mount", "/shared") == "EPERM"


def test_user_namespaces(jail):
    assert denial(jail, "unshare") == "EPERM"


def test_setuid_programs(root_jail, mount):
    jail = root_jail
    mount(jail.shared)
    program = jail.shared / "probe"
    shutil.copy(jail.bin / "probe", program)
    program.chmod(0o4755)
    as_user = ["setpriv", f"--reuid={UNPRIVILEGED}", program, "attempt", "setuid"]
    assert jail.run(as_user).stdout == "ok\n"
    assert jail.output(["/shared/probe", "attempt", "setuid"], "--user", UNPRIVILEGED) == "EINVAL"
    # With the user namespace and the mount's nosuid gone, no_new_privs alone holds.
    jail.runtime.wrapper = ["setpriv", "--bounding-set=-sys_admin"]
    assert jail.output(["/shared/probe", "attempt", "setuid"], "--user", UNPRIVILEGED) == "EPERM"


def test_roots_privilege(root_jail):
    private = root_jail.shared / "private"
    private.touch(0o600)
    os.chown(private, UNPRIVILEGED, UNPRIVILEGED)
    assert root_jail.unjailed("read", private) == "ok"
    assert root_jail.attempt("read", "/shared/private") == "EACCES"


def test_devices(root_jail, mount):
    jail = root_jail
    mount(jail.shared)
    null = jail.shared / "null"
    os.mknod(null, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    assert jail.unjailed("read", null) == "ok"
    assert jail.attempt("read", "/shared/null") == "EACCES"
    bound = ["--bind", null, null]
    assert jail.attempt("write", null, flags=bound) == "ok"
    assert denial(jail, "chmod", null, flags=bound) == "EROFS"


def test_kernel_settings(root_jail):
    # It belongs to the session's own UTS namespace, and is only opened.
    setting = "/proc/sys/kernel/domainname"
    assert denial(root_jail, "write", setting, flags=["--proc", "/proc"]) == "EROFS"


def test_other_processes(jail, bystander):
    assert denial(jail, "signal", bystander) == "ESRCH"
    assert denial(jail, "read", f"/proc/{bystander}/environ", flags=["--proc", "/proc"]) == "ENOENT"


def test_tracing(root_jail, background):
    assert denial(root_jail, "trace", background(["sleep", "3600"]).pid) == "EPERM"
    assert denial(root_jail, "memory") == "EPERM"


def test_the_reaper(jail):
    for name in "exe", "environ", "mem", "root", "cwd":
        assert jail.attempt("read", f"/proc/self/{name}", flags=["--proc", "/proc"]) == "ok"
        assert jail.attempt("read", f"/proc/1/{name}", flags=["--proc", "/proc"]) == "EACCES"


def test_the_runtimes_file(root_jail):
    jail = root_jail
    jail.runtime.program = shutil.copy(jail.runtime.program, jail.folder)
    script = jail.shared / "script"
    script.write_text("#!/proc/self/exe --version\n")
    script.chmod(0o755)
    assert "stockade version" in jail.output(["/shared/script"], "--no-jail")
    need_landlock(2)
    jail(["/shared/script"], "--proc", "/proc", check=False).assert_refused("permission denied")
    jail("mkdir /shared/a && /bin/ln /shared/script /shared/a", env={"PATH": "/bin"})

    jail.runtime.wrapper = answering("landlock_create_ruleset", "error=ENOSYS")
    process = jail.runtime.popen(*jail.words(["/bin/cat"]), stdin=subprocess.PIPE)
    children = f"task/{process.pid}/children"

    def is_sealed():
        with contextlib.suppress(FileNotFoundError):
            return any(os.statvfs(f"/proc/{pid}/exe").f_flag & os.ST_RDONLY
                       for pid in host.read_process_file(process.pid, children).split())

    host.eventually(is_sealed)
    process.communicate()
    assert process.returncode == 0


def test_the_network(jail, port, abstract_socket):
    assert denial(jail, "tcp", port) == "ECONNREFUSED"
    assert denial(jail, "unix", abstract_socket) == "ECONNREFUSED"
    assert jail.attempt("tcp", port, flags=["--share-net"]) == "ok"


def test_system_v_ipc(jail):
    key, create, remove = 0x5701, 0o1000, 0
    segment = host.libc("shmget", key, 4096, create | 0o666)
    try:
        assert denial(jail, "shared-memory", key) == "ENOENT"
    finally:
        host.libc("shmctl", segment, remove, None)


def test_inherited_descriptors(jail):
    folder = os.open(jail.folder, os.O_RDONLY)
    assert denial(jail, "descriptor", folder, pass_fds=[folder]) == "EBADF"
    os.close(folder)


def test_the_terminal(root_jail):
    master, terminal = os.openpty()
    assert denial(root_jail, "type", stdin=terminal) == "EPERM"
    os.close(master)
    os.close(terminal)


def test_kernel_attack_surface(jail):
    assert denial(jail, "keyring") == "EPERM"


def test_a_vmm_starts_and_connects_nothing(jail, port):
    vmm = ["--profile", "vmm", "--share-net", "--ro-bind", jail.bin, jail.bin]
    for words in ["execute", jail.bin / "probe"], ["fork"], ["tcp", port]:
        assert denial(jail, *words, flags=vmm) == "EPERM"
        assert jail.attempt(*words, flags=vmm[2:]) == "ok"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert jail.attempt("send", 0, flags=vmm, stdin=theirs) == "ok"
        assert ours.recv(1) == b"x"


def test_processes_left_behind(jail):
    before = host.live_processes()
    jail("sleep 3600 & sleep 3600 & exit 0")
    assert host.live_processes() <= before


class TestWithoutNamespaces:
    @pytest.fixture(autouse=True)
    def unavailable(self, jail):
        jail.runtime.wrapper = limited("user")
        assert jail.unjailed("unshare") == "ENOSPC"

    def test_files(self, jail):
        need_landlock()
        assert denial(jail, "read", jail.secret()) == "EACCES"
        assert jail.attempt("write", jail.shared / "new") == "ok"
        jail.flags[3] = "--ro-bind"
        assert jail.attempt("read", jail.shared / "new") == "ok"
        assert denial(jail, "write", jail.shared / "new") == "EACCES"

    def test_a_read_only_bind_that_cannot_hold_is_reported(self, jail):
        need_landlock()
        (jail.shared / "inner").mkdir()
        (jail.folder / "apart").mkdir()
        for source, reported in (jail.shared / "inner", True), (jail.folder / "apart", False):
            result = jail(["/bin/probe", "attempt", "read", "/dev/null"],
                          "--ro-bind", source, "/shared/inner")
            assert (f"'{source}' can be written to" in result.stderr) == reported

    def test_the_network(self, jail, port):
        assert denial(jail, "tcp", port) == "EPERM"
        assert jail.attempt("tcp", port, flags=["--share-net"]) == "ok"

    def test_other_processes(self, jail, bystander, abstract_socket):
        need_landlock(6)
        assert denial(jail, "signal", bystander) == "EPERM"
        assert denial(jail, "unix", abstract_socket) == "EPERM"

    def test_system_calls(self, jail):
        assert denial(jail, "memory") == "EPERM"
        assert denial(jail, "execute", jail.bin / "probe", flags=["--profile", "vmm"]) == "EPERM"
