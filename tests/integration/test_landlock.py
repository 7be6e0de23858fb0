"""Landlock policies in force. What is refused at create is in test_landlock_policy.py."""

import base64
import json
import os
import platform
import shutil
import socket

import pytest

from harness.bundle import IDLE, bind
from harness.landlock import (ABI, BASE, KEY, assert_outcomes, give_to_owner, needs_abi, probing,
                              put)

pytestmark = needs_abi(1)

# Each file right, the first ABI that has it, and what in a directory it is tried on.
FILE_RIGHTS = {
    "execute": (1, "true"), "write_file": (1, "file"), "read_file": (1, "file"),
    "read_dir": (1, "sub"), "remove_dir": (1, "sub"), "remove_file": (1, "file"),
    "make_char": (1, "new"), "make_dir": (1, "new"), "make_reg": (1, "new"),
    "make_sock": (1, "new"), "make_fifo": (1, "new"), "make_block": (1, "new"),
    "make_sym": (1, "new"), "refer": (2, ""), "truncate": (3, "file"), "ioctl_dev": (5, "device"),
    "resolve_unix": (9, "socket")}


@pytest.fixture(params=["bundle", "rootless_bundle"])
def box(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["init", "exec"])
def expect(request, box):
    """expect(policy, {action: outcome}), for init and for exec, as root and rootless."""
    def check(policy, expected):
        box.annotations[KEY] = policy if isinstance(policy, str) else json.dumps(policy)
        if request.param == "init":
            result = box.run(probing(expected))
        else:
            container = box.start()
            result = container.exec(probing(expected))
            container.delete()
        assert_outcomes(result, expected)
        assert result.stderr == ""

    return check


@pytest.fixture
def listen():
    """A Unix socket of the test's, and so outside any Landlock domain."""
    sockets = []

    def make(address):
        sockets.append(socket.socket(socket.AF_UNIX))
        sockets[-1].bind(str(address))
        sockets[-1].listen()

    yield make
    for each in sockets:
        each.close()


def test_each_file_right_is_allowed_and_denied_on_its_own(box, expect, listen):
    rights = [name for name, (abi, _) in FILE_RIGHTS.items() if abi <= ABI]
    rules = [{"allowedAccess": ["abi.read_execute"], "parent": ["/bin"]}]
    box.grant("MKNOD")
    # Landlock is asked first, so another error means that it has allowed the call.
    allowed = {"ioctl_dev": "ENOTTY"}
    if box.runtime.user is not None:
        allowed.update(make_char="EPERM", make_block="EPERM")
    expected = {}
    for right in rights:
        for folder in f"/with/{right}", f"/without/{right}":
            (box.rootfs / folder[1:] / "sub").mkdir(parents=True)
            (box.rootfs / folder[1:] / "file").touch()
            os.link(box.rootfs / "bin/busybox", box.rootfs / folder[1:] / "true")
            if right == "ioctl_dev":
                box.mounts.append(bind("/dev/null", f"{folder}/device"))
            if right == "resolve_unix":
                listen(box.rootfs / folder[1:] / "socket")
        others = [each for each in rights if each != right]
        rules += [{"allowedAccess": rights, "parent": [f"/with/{right}"]},
                  {"allowedAccess": others, "parent": [f"/without/{right}"]}]
        name = FILE_RIGHTS[right][1]
        expected[f"{right}:/with/{right}/{name}"] = allowed.get(right, "ok")
        expected[f"{right}:/without/{right}/{name}"] = "EXDEV" if right == "refer" else "EACCES"
    give_to_owner(box)
    expect({"abi": min(ABI, 11), "defaults": False, "pathBeneath": rules}, expected)


def test_each_path_word_gives_its_rights_and_no_others(box, expect):
    allows = {"ro": "read_file read_dir", "rx": "read_file read_dir execute", "list": "read_dir",
              "rw": "read_file read_dir write_file make_reg",
              "rwx": "read_file read_dir write_file make_reg execute", "unnamed": ""}
    expected = {}
    for word, rights in allows.items():
        put(box, f"/{word}/file", f"/{word}/sub/")
        os.link(box.rootfs / "bin/busybox", box.rootfs / word / "true")
        for right in allows["rwx"].split():
            outcome = "ok" if right in rights.split() else "EACCES"
            expected[f"{right}:/{word}/{FILE_RIGHTS[right][1]}"] = outcome
        expected[f"make_char:/{word}/node"] = "EACCES"
    expect(f"{BASE} ro:/ro,rx:/rx\trw:/rw\nrwx:/rwx list:/list ro?:/absent", expected)


@pytest.mark.parametrize("word, allowed", [
    pytest.param("connect", "ECONNREFUSED", marks=needs_abi(4)),
    pytest.param("bind", "ok", marks=needs_abi(4)),
    pytest.param("udp", "ok", marks=needs_abi(10)),
    pytest.param("udp-bind", "ok", marks=needs_abi(10))])
def test_a_port_word_restricts_its_own_kind_alone(expect, word, allowed):
    others = {"connect:5003": "ECONNREFUSED", "bind:5004": "ok", "udp:5005": "ok",
              "udp-bind:5006": "ok"}
    others = {key: value for key, value in others.items() if not key.startswith(f"{word}:")}
    if word == "udp-bind":
        # Sending binds the socket, to any free port.
        expect("udp-bind:0", {"udp:5005": "ok"})
        others["udp:5005"] = "EACCES"
    expect(f"{word}:5001", {f"{word}:5001": allowed, f"{word}:5002": "EACCES", **others,
                            "read_file:/etc/passwd": "ok"})
    expect(f"{word}:none", {f"{word}:5001": "EACCES"})


@needs_abi(6)
def test_scopes_cut_off_signals_and_abstract_sockets(box, expect, background, listen):
    box.drop_namespace("pid")
    box.drop_namespace("network")
    box.mounts[:] = [each for each in box.mounts if each["type"] not in ("proc", "sysfs")]
    outsider = background(["sleep", "3600"], user=box.runtime.user)
    listen(f"\0stockade-{outsider.pid}")
    signal, connect = f"signal:{outsider.pid}", f"resolve_unix:@stockade-{outsider.pid}"
    expect("scope:signal", {signal: "EPERM", connect: "ok"})
    expect("scope:abstract", {signal: "ok", connect: "EPERM"})


@needs_abi(9)
def test_unix_words_restrict_sockets_and_leave_files_alone(box, expect, listen):
    put(box, "/sockets/sub/", "/sockets/file")
    listen(box.rootfs / "sockets/named")
    listen(box.rootfs / "sockets/other")
    give_to_owner(box)
    expect("unix:/sockets/named", {"resolve_unix:/sockets/named": "ok", "refer:/sockets": "ok",
                                   "resolve_unix:/sockets/other": "EACCES"})
    expect("unix:none", {"resolve_unix:/sockets/named": "EACCES"})
    expect(f"{BASE} abi=9", {"resolve_unix:/sockets/other": "ok"})


SIDE_STEPS = {"mptcp:5002": "EPROTONOSUPPORT", "wide_mptcp": "EPROTONOSUPPORT",
              "fast_open:5002": "EOPNOTSUPP", "io_uring": "ENOSYS"}
if platform.machine() == "x86_64":
    SIDE_STEPS.update(mptcp_32="EPROTONOSUPPORT", socketcall="ENOSYS")


@needs_abi(4)
@pytest.mark.parametrize("way, refusal", SIDE_STEPS.items())
def test_a_port_rule_cannot_be_side_stepped(box, expect, way, refusal):
    box.annotations[KEY] = BASE
    unguarded, fast_open = box.output(probing([way, "fast_open:5002"])).split()
    if unguarded == refusal:
        pytest.skip(f"this kernel refuses {way} by itself")
    box.process["args"] = IDLE
    assert fast_open == "ECONNREFUSED"
    expect("connect:5001", {way: refusal, "connect:5001": "ECONNREFUSED", "udp:5002": "ok"})


@needs_abi(2)
@pytest.mark.parametrize("policy", [
    "rx:/bin rw:/work abi=1", {"abi": 2, "ruleset": [{"handledAccessFs": ["make_block"]}]},
    {"abi": 2, "pathBeneath": [{"allowedAccess": ["execute"], "parent": ["/bin"]}]}])
def test_a_policy_that_does_not_name_refer_lets_files_move(box, expect, policy):
    put(box, "/work/file", "/work/sub/")
    expect(policy, {"refer:/work": "ok"})


@needs_abi(10)
def test_the_filter_for_ports_spares_what_the_policy_does_not_name(expect):
    expect("udp:53", {"fast_open:5002": "ECONNREFUSED", "io_uring": "ENOSYS"})
    expect("bind:80", {"fast_open:5002": "ECONNREFUSED", "mptcp:5002": "EPROTONOSUPPORT"})


@pytest.mark.parametrize("path", ["/run/podman-init", "/sbin/docker-init"])
@pytest.mark.parametrize("in_floor", [False, True])
def test_the_engines_init_needs_no_rule(box, path, in_floor):
    put(box, "/usr/sbin/", "/data/file")
    shutil.rmtree(box.rootfs / "sbin", ignore_errors=True)
    (box.rootfs / "sbin").symlink_to("usr/sbin")
    init = shutil.copy(box.rootfs / "bin/probe", box.path / "init")
    if in_floor:
        box.runtime.set_operator_config({"floor": {"landlock": BASE}})
    else:
        box.annotations[KEY] = BASE
    box.mounts.append(bind(init, path))
    assert box.output([path, "access", "read_file:/data/file"]) == "EACCES"
    # A file of the image under the same name gets nothing.
    box.mounts.pop()
    (box.rootfs / path[1:]).parent.mkdir(exist_ok=True)
    shutil.copy(init, box.rootfs / path[1:])
    box.mounts[:] = [each for each in box.mounts if each["destination"] != "/run"]
    box.run(check=False).assert_refused("permission denied", "Landlock")


@pytest.mark.parametrize("swap, reached", [
    ("rm -r /work/cache; ln -s /secret /work/cache", "/work/cache/key"),
    ("rm -r /work/cache; ln -s / /work/cache", "/secret/key"),
    ("ln -s /secret /work/later", "/secret/key"),
    ("rm /work/link; ln -s /secret /work/link", "/secret/key")])
def test_a_directory_swapped_for_a_link_gives_an_exec_nothing_new(box, swap, reached):
    put(box, "/work/cache/", "/secret/key", "/data/file")
    (box.rootfs / "work/link").symlink_to("../data")
    box.annotations[KEY] = f"{BASE} rw:/work rw:/work/cache rw?:/work/later rw:/work/link"
    container = box.start()
    container.exec(swap)
    expected = {f"read_file:{reached}": "EACCES", "read_file:/data/file": "ok"}
    result = container.exec(probing(expected))
    assert_outcomes(result, expected)
    assert ("'rw:/work/cache' is left out" in result.stderr) == ("cache" in swap)


def test_another_directory_under_the_same_name_gets_no_rule(bundle):
    put(bundle, "/data/file", "/secret/file")
    bundle.annotations[KEY] = f"{BASE} ro:/data"
    container = bundle.start()
    assert container.exec("cat /data/file").stdout == "content\n"
    (bundle.rootfs / "data").rename(bundle.rootfs / "old")
    (bundle.rootfs / "secret").rename(bundle.rootfs / "data")
    assert "Permission denied" in container.exec("cat /data/file", check=False).stderr


def test_exec_keeps_the_policy_whatever_becomes_of_the_bundle(bundle):
    bundle.annotations[KEY] = BASE
    container = bundle.start()
    del bundle.annotations[KEY]
    bundle.write()
    assert container.exec("probe access read_file:/etc/passwd").stdout == "EACCES\n"
    (bundle.runtime.root / container.id / "landlock.json").unlink()
    container.exec("true", check=False).assert_refused("Landlock rules are lost")


def test_the_standard_devices_are_implied_unless_switched_off(expect):
    devices = [f"write_file:/dev/{name}" for name in ("null", "zero", "full", "urandom")]
    expect(BASE, {**dict.fromkeys(devices, "ok"), "read_dir:/dev/pts": "ok",
                  "read_dir:/dev": "EACCES"})
    expect(f"{BASE} defaults=off", dict.fromkeys(devices, "EACCES"))


def test_an_image_cannot_pass_a_directory_off_as_a_device(bundle):
    bundle.mounts[:] = [each for each in bundle.mounts if each["destination"] != "/dev/pts"]
    bundle.mounts.append(bind(bundle.rootfs / "etc", "/dev/pts"))
    bundle.annotations[KEY] = BASE
    assert bundle.output("probe access read_file:/dev/pts/passwd") == "EACCES"


@pytest.mark.parametrize("encode", [str, lambda text: "base64:" + base64.encodebytes(
    text.encode()).decode()], ids=["json", "base64"])
def test_the_json_form_takes_any_path(bundle, encode):
    put(bundle, "/my files, é/file")
    bundle.annotations[KEY] = encode(json.dumps({"abi": min(ABI, 3), "pathBeneath": [
        {"allowedAccess": ["abi.read_execute"], "parent": ["/bin", "/my files, é"]},
        {"allowedAccess": ["abi.read_write"], "parent": ["/absent"], "optional": True}]}))
    expected = {"read_file:/my files, é/file": "ok", "write_file:/my files, é/file": "EACCES",
                "read_file:/etc/passwd": "EACCES"}
    assert_outcomes(bundle.run(probing(expected)), expected)


def test_no_new_privileges_stays_as_configured(bundle):
    bundle.process.update(noNewPrivileges=False, user={"uid": 1000, "gid": 1000})
    bundle.annotations[KEY] = f"{BASE} ro:/proc" + (" connect:443" if ABI >= 4 else "")
    program = "grep NoNewPrivs /proc/self/status; probe access read_file:/etc/passwd"
    assert bundle.start().exec(program).stdout.split() == ["NoNewPrivs:", "0", "EACCES"]
    assert bundle.output(program).split() == ["NoNewPrivs:", "0", "EACCES"]


def test_a_start_container_hook_is_confined(bundle):
    bundle.add_hook("startContainer", "probe access read_file:/etc/passwd >/tmp/seen")
    bundle.annotations[KEY] = f"{BASE} rw:/tmp"
    assert bundle.output("cat /tmp/seen") == "EACCES"


def test_a_program_outside_the_policy_names_the_cause(bundle):
    bundle.annotations[KEY] = BASE.replace("rx:", "ro:")
    bundle.run(["true"], check=False).assert_refused("permission denied", "Landlock", "rx:")


def test_a_container_without_a_policy_makes_no_landlock_call(bundle, tmp_path):
    bundle.runtime.wrapper = ["strace", "-f", "-qq", "-o", tmp_path / "calls"]
    bundle.run(["true"])
    assert "landlock_" not in (tmp_path / "calls").read_text()
    bundle.annotations[KEY] = BASE
    bundle.run(["true"])
    assert "landlock_restrict_self" in (tmp_path / "calls").read_text()
