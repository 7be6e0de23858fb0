"""Hostile images and bundles. The canary is a folder of the host that must stay as it is."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from harness import bind, eventually, host, tmpfs

SECRET = "root:x:0:0::/the-hosts-secret:/bin/sh\n"


@pytest.fixture
def canary(tmp_path):
    path = tmp_path / "canary"
    path.mkdir()
    for name in "file", "ptmx", "null", "console":
        (path / name).write_text(SECRET)

    def look():
        return {each: (each.lstat().st_ctime_ns, each.is_file() and each.read_text())
                for each in [path, *path.iterdir()]}

    before = look()
    yield path
    assert look() == before


def replace_with_link(path, target):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    path.symlink_to(target)


def write_through(bundle, folder):
    """Asks for each kind of write to the root, below `folder`."""
    (bundle.path / "source").touch()
    bundle.mounts += [tmpfs(f"{folder}/dir"), bind("source", f"{folder}/bound")]
    bundle.linux["devices"] = [{"path": f"{folder}/node", "type": "p", "uid": 7}]
    bundle.process["cwd"] = f"{folder}/cwd"


@pytest.mark.parametrize("way", ["absolute link", "relative link", "dots", "chain"])
def test_writes_to_the_root_resolve_inside_it(bundle, canary, way):
    (bundle.rootfs / "hop").symlink_to(canary)
    targets = {"absolute link": canary, "relative link": "../../canary", "chain": "etc/../hop"}
    if way in targets:
        (bundle.rootfs / "link").symlink_to(targets[way])
    write_through(bundle, "/link" if way in targets else "/../../canary")
    assert bundle.output("ls ..").split() == ["bound", "cwd", "dir", "node"]


def test_a_magic_link_of_procfs_leads_nowhere(bundle, canary):
    bundle.drop_namespace("pid")
    (bundle.rootfs / "link").symlink_to(f"/proc/{os.getpid()}/root{canary}")
    write_through(bundle, "/link")
    bundle.refused("/link")


def test_a_linked_dev_stays_inside(bundle, canary):
    del bundle.mounts[1:3]
    replace_with_link(bundle.rootfs / "dev", canary)
    assert bundle.output("head -c 2 /dev/zero | wc -c") == "2"


def test_links_in_the_place_of_devices_are_not_followed(bundle, canary):
    del bundle.mounts[1]
    for name in "null", "console", "ptmx":
        (bundle.rootfs / "dev" / name).symlink_to(canary / name)
    bundle.linux["maskedPaths"] = ["/etc/group"]
    assert bundle.output("echo lost >/dev/null; cat /etc/group") == ""
    bundle.process["terminal"] = True
    assert "secret" not in bundle.run("echo lost >/dev/console", check=False).stdout


def test_tmpcopyup_copies_links_as_links(bundle, canary):
    (bundle.rootfs / "tmp/file").symlink_to(canary / "file")
    (bundle.rootfs / "tmp/dir").symlink_to(canary)
    bundle.mounts.append(tmpfs("/tmp", "tmpcopyup"))
    assert bundle.output("cat /tmp/file /tmp/dir/file 2>/dev/null; ls /tmp").split() == [
        "dir", "file"]


SWAPPER = """import ctypes, sys
exchange, cwd, first, second = 2, -100, *map(str.encode, sys.argv[1:])
swap = ctypes.CDLL(None).renameat2
print(flush=True)
while swap(cwd, first, cwd, second, exchange) == 0: pass"""


@pytest.fixture
def swapping(background, canary):
    """Keeps exchanging a folder of the root with a link to the canary."""
    def start(folder):
        folder.mkdir(exist_ok=True)
        folder.with_name("spare").symlink_to(canary)
        swapper = background([sys.executable, "-c", SWAPPER, folder, folder.with_name("spare")],
                             stdout=-1)
        swapper.stdout.readline()
        return swapper

    return start


def test_a_path_that_is_swapped_during_create(request, bundle, swapping):
    write_through(bundle, "/work")
    swapper = swapping(bundle.rootfs / "work")
    for _ in range(1000 if request.config.option.full else 30):
        result = bundle.run("cat ../file; true", check=False)
        assert "secret" not in result.stdout and result.status in (0, 1), result
    assert swapper.poll() is None


def test_options_reach_the_new_mount_while_its_path_is_swapped(bundle, background):
    first, second = bundle.rootfs / "first", bundle.rootfs / "second"
    for folder in first, second:
        (folder / "place").mkdir(parents=True)
    bundle.mounts += [tmpfs("/second/place", "size=4k"), tmpfs("/first/place", "size=8k", "rro")]
    background([sys.executable, "-c", SWAPPER, first, second], stdout=-1).stdout.readline()
    for _ in range(30):
        mounts = host.parse_mounts(bundle.output("grep /place /proc/self/mountinfo"))
        assert {each.data[1]: each.options[0] for each in mounts} == {"size=4k": "rw",
                                                                      "size=8k": "ro"}


def test_a_path_that_is_swapped_during_exec(request, bundle, swapping):
    container = bundle.start()
    (bundle.rootfs / "etc/passwd").unlink()
    (bundle.rootfs / "etc/passwd").symlink_to("/work/file")
    swapper = swapping(bundle.rootfs / "work")
    for _ in range(1000 if request.config.option.full else 30):
        result = container.exec("echo $HOME; cat file; true", "--cwd", "/work", check=False)
        assert "secret" not in result.stdout and result.status in (0, 255), result
    assert swapper.poll() is None


def test_masking_needs_the_real_null_device(bundle, tmp_path):
    (tmp_path / "imposter").touch()
    bundle.mounts.append(bind(tmp_path / "imposter", "/dev/null"))
    bundle.linux["maskedPaths"] = ["/etc/group"]
    bundle.refused("null device")


@pytest.mark.parametrize("key", ["maskedPaths", "readonlyPaths"])
def test_only_a_missing_path_goes_unprotected(bundle, key):
    (bundle.rootfs / "loop").symlink_to("loop")
    bundle.linux[key] = ["/missing", "/etc/passwd/below"]
    assert bundle.output("echo ran") == "ran"
    bundle.linux[key] = ["/loop"]
    bundle.refused("/loop")


def test_a_terminal_needs_the_real_multiplexer(bundle, launch):
    del bundle.mounts[1:3]
    (bundle.rootfs / "dev/pts").mkdir()
    os.mkfifo(bundle.rootfs / "dev/pts/ptmx")
    launch(["true"], terminal=True, check=False).assert_refused("ptmx")


def test_the_hosts_null_device_is_not_handed_in(launch, tmp_path):
    os.mknod(tmp_path / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    with open(tmp_path / "null") as null:
        launch("chmod 600 /proc/self/fd/0", options={"stdin": null})
    assert stat.S_IMODE((tmp_path / "null").stat().st_mode) == 0o644


@pytest.mark.parametrize("name", ["proc", "sys"])
def test_proc_and_sys_go_on_real_directories(bundle, name):
    replace_with_link(bundle.rootfs / name, "tmp")
    bundle.refused(f"/{name}", "directory")


@pytest.mark.parametrize("destination", ["/proc", "/proc/self/attr", "/tmp/../proc/sys/kernel",
                                         "/link", "/link/sys", "/", "/top"])
def test_nothing_is_mounted_over_proc_or_the_root(bundle, destination):
    (bundle.rootfs / "link").symlink_to("/proc")
    (bundle.rootfs / "top").symlink_to("/")
    bundle.mounts.append(tmpfs(destination))
    bundle.refused("mounts[4]")


def test_the_files_that_lxcfs_replaces_may_be_mounted(bundle):
    (bundle.path / "meminfo").write_text("emulated")
    bundle.mounts.append(bind("meminfo", "/proc/meminfo"))
    assert bundle.output("cat /proc/meminfo") == "emulated"


def test_settings_are_not_written_through_the_images_proc(bundle, launch):
    del bundle.mounts[0]
    decoys = [bundle.rootfs / "proc" / name
              for name in ("sys/kernel/msgmax", "self/oom_score_adj")]
    for decoy in decoys:
        decoy.parent.mkdir(parents=True)
        decoy.touch()
    bundle.grant("SYS_ADMIN")
    bundle.linux["sysctl"] = {"kernel.msgmax": "4321"}
    assert launch("mount -t proc proc /tmp; cat /tmp/sys/kernel/msgmax /tmp/self/oom_score_adj",
                  oomScoreAdj=77).stdout.split() == ["4321", "77"]
    assert [decoy.read_text() for decoy in decoys] == ["", ""]


def test_file_capabilities_cannot_be_inherited(bundle, launch):
    # Version 2 of the attribute: effective, with CAP_KILL as inheritable only.
    os.setxattr(bundle.rootfs / "bin/busybox", "security.capability",
                bytes.fromhex("01000002 00000000 20000000 00000000 00000000"))
    bundle.grant("KILL")
    status = host.parse_status(launch(["cat", "/proc/self/status"], noNewPrivileges=False,
                                      user={"uid": 1000, "gid": 1000}).stdout)
    assert int(status["CapPrm"], 16) == int(status["CapInh"], 16) == 0


def test_an_id_is_never_looked_up_as_a_name(bundle, launch):
    (bundle.rootfs / "etc/passwd").write_text("1000:x:0:0::/wrong:/bin/sh\n")
    (bundle.rootfs / "etc/group").write_text("1000:x:0:\nwheel:x:10:1000\n")
    assert launch("echo $(id -u) $(id -G) $HOME", user={"uid": 1000, "gid": 1000}).stdout == \
        "1000 1000 /\n"


def sparse(path):
    path.touch()
    os.truncate(path, 1 << 40)


PASSWD = {
    "fifo": os.mkfifo, "directory": os.mkdir, "huge": sparse,
    "device": lambda path: os.mknod(path, stat.S_IFCHR | 0o644, os.makedev(1, 5)),
    "link to the host": lambda path: path.symlink_to("../../../canary/file"),
    "link to itself": lambda path: path.symlink_to("passwd"),
    "link to a descriptor": lambda path: path.symlink_to("/proc/self/fd/0"),
    "link to the runtime's environment": lambda path: path.symlink_to("/proc/self/environ"),
    "binary": lambda path: path.write_bytes(bytes(range(256)) * 999),
}


@pytest.mark.parametrize("kind", PASSWD)
def test_a_hostile_passwd_gives_the_default_home(bundle, runtime, canary, launch, kind):
    runtime.env["ENTRY"] = f"\n{SECRET}"
    (bundle.rootfs / "etc/passwd").unlink()
    PASSWD[kind](bundle.rootfs / "etc/passwd")
    with open(canary / "file") as secret:
        assert launch("echo $HOME", options={"stdin": secret}).stdout == "/\n"


@pytest.mark.parametrize("fields", [{"env": ["TOKEN=private\0tail"]}, {"env": ["private"]},
                                    {"env": ["=private"]}, {"cwd": "/tmp\0/private"}])
def test_nul_is_refused_and_no_value_is_echoed(launch, fields):
    result = launch(["/bin/true"], check=False, **fields).assert_refused(*fields)
    assert "private" not in result.stderr


def test_a_path_longer_than_a_message_is_refused_whole(bundle):
    bundle.mounts.append(bind(f"{bundle.path}{'/.' * 40_000}/nothing", "/data"))
    bundle.refused("mounts[4]")


def test_a_rootless_cgroup_mount_stays_read_only(rootless_bundle):
    rootless_bundle.mounts.append({"destination": "/sys/fs/cgroup", "type": "cgroup",
                                   "source": "cgroup", "options": ["ro"]})
    container = rootless_bundle.start()
    for mountinfo in (host.mounts(container.pid),
                      host.parse_mounts(container.exec("cat /proc/self/mountinfo").stdout)):
        below = [each for each in mountinfo if each.target.startswith("/sys/fs/cgroup")]
        assert below and all("ro" in each.options for each in below)


@pytest.mark.parametrize("id", ["", ".", "..", "../canary", "a/b", ".hidden", "a b", "a\nb", "a,b",
                                'a"b', "\x1b[2J", "x" * 2000])
def test_an_id_is_a_plain_name(bundle, runtime, canary, id):
    runtime.root.mkdir()
    for words in ["create", "-b", bundle.write()], ["delete", "--force"], ["state"], ["kill"]:
        assert "\x1b" not in runtime.refuses(*words, id).stderr
    assert runtime.root.is_dir()


def test_a_reused_pid_is_left_alone(request, bundle, runtime, background):
    if request.config.option.shared_host:
        pytest.skip("needs a PID namespace of its own")
    container = bundle.start()
    pid, started = container.pid, clock_tick()
    container.kill()
    eventually(lambda: not os.path.exists(f"/proc/{pid}") and clock_tick() > started)
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
    bystander = background(["sleep", "3600"])
    assert bystander.pid == pid
    assert container.status == "stopped"
    runtime.refuses("kill", container.id, "KILL", saying="not running")
    container.exec(["true"], check=False).assert_refused("stopped")
    container.delete()
    assert bystander.poll() is None


def clock_tick():
    return float(Path("/proc/uptime").read_text().split()[0])


def test_a_device_bound_from_the_host_keeps_its_mode(bundle, runtime, tmp_path):
    node = tmp_path / "zero"
    os.mknod(node, stat.S_IFCHR | 0o644, os.makedev(1, 5))
    bundle.linux["devices"] = [{"path": str(node), "type": "c", "major": 1, "minor": 5}]
    runtime.wrapper = ["setpriv", "--bounding-set=-mknod"]
    assert bundle.output(f"chmod 600 {node}; echo >{node} && head -c 2 {node} | wc -c") == "2"
    assert stat.S_IMODE(node.stat().st_mode) == 0o644


@pytest.mark.parametrize("index, path", [(0, "/proc"), (3, "/sys")])
def test_a_bound_proc_or_sys_goes_on_a_real_directory(bundle, index, path):
    bundle.mounts[index] = bind(path, path)
    assert bundle.output(f"ls {path}") != ""
    replace_with_link(bundle.rootfs / path[1:], "tmp")
    bundle.refused(path, "directory")


def test_only_a_procfs_is_bound_on_proc(bundle, canary):
    bundle.mounts[0] = bind(canary, "/proc")
    bundle.refused("mounts[0]", "proc filesystem")


def test_no_sysfs_is_mounted_inside_proc_through_a_link(bundle):
    (bundle.rootfs / "link").symlink_to("/proc")
    bundle.mounts.append({"destination": "/link/sys", "type": "sysfs", "source": "sysfs"})
    bundle.refused("mounts[4]", "/proc")


@pytest.mark.parametrize("user_namespace", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_no_pivot_leaves_no_procfs_that_would_undo_a_mask(bundle, mount, tmp_path, masked,
                                                          user_namespace):
    mount(tmp_path / "second", "proc", "proc")
    if user_namespace:
        bundle.use_user_namespace()
    bundle.linux["maskedPaths"] = ["/proc/version"] if masked else []
    bundle.grant("SETFCAP")
    result = bundle.run("unshare -Urmpf mount -t proc proc /tmp", "--no-pivot", check=False)
    assert (result.status != 0, "mount" in result.stderr) == (masked, masked)
