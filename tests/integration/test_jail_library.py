"""The library, through tests/library/driver.cpp, and as an installed package."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import host
from harness.jail import limited, need_landlock, outcomes
from harness.runtime import PROBE, PROJECT

DRIVER = "tests/library/library_driver"


def steps(jail, *words, **options):
    return jail.run([jail.built(DRIVER), *words], **options).assert_ok().stdout.splitlines()


def config(jail, **fields):
    mounts = [{"type": "bind", "source": str(jail.shared), "destination": "/data"}]
    return json.dumps({"version": 1, "mounts": mounts, **fields})


def enter(jail, **fields):
    return f"enter={config(jail, **fields)}"


def test_a_process_jails_itself_silently(jail):
    secret = f"open={jail.secret()}"
    result = jail.run([jail.built(DRIVER), secret, "ignore-children", enter(jail, strict=True),
                       secret, "open=/data", "open=dev/null", "open=/../secret", "no-new-privs"])
    before, _, report, *after = result.stdout.splitlines()
    assert (before, after, result.stderr) == ("ok", ["ENOENT", "ok", "ok", "ENOENT", "1"], "")
    layers = outcomes(json.loads(report))
    assert layers["root"] == layers["seccomp"] == layers["network-namespace"] == "applied"
    assert layers["pid-namespace"] == "skipped"


def test_it_cannot_signal_the_processes_that_it_still_sees(root_jail):
    need_landlock(6)
    signal = f"signal={os.getpid()}"
    assert steps(root_jail, signal, enter(root_jail), signal)[::2] == ["ok", "EPERM"]


def test_root_maps_itself_to_a_user(root_jail):
    report, ids = steps(root_jail, enter(root_jail, user={"uid": 1234, "gid": 99}), "ids")
    assert ids == "1234:99" and outcomes(json.loads(report))["user-namespace"] == "applied"


def test_an_error_leaves_the_process_as_it_was(jail):
    untouched = [f"open={jail.secret()}", "no-new-privs"]
    assert steps(jail, "start-thread", enter(jail), *untouched)[1:] == [
        "error: the process has 2 threads; enter the jail before starting any", "ok", "0"]
    # This fails only halfway through the mounts.
    mounts = [{"type": "ro-bind", "source": str(jail.shared), "destination": "/a"},
              {"type": "tmpfs", "destination": "/a/b"}]
    error, *after = steps(jail, enter(jail, mounts=mounts), *untouched)
    assert "read-only file system" in error and after == ["ok", "0"]


def test_a_directory_that_is_already_open_is_reported(root_jail):
    jail = root_jail
    hold = f"hold={jail.folder}"
    assert outcomes(json.loads(steps(jail, hold, enter(jail))[1]))["descriptors"] == "failed"
    assert "is a directory of the host" in steps(jail, hold, enter(jail, strict=True))[1]
    assert "error" not in steps(jail, f"hold={jail.secret()}", enter(jail, strict=True))[1]


def test_without_namespaces_the_report_leads_to_the_binds(jail):
    need_landlock()
    jail.runtime.wrapper = limited("user")
    (jail.shared / "file").touch()
    secret = f"open={jail.secret()}"
    assert steps(jail, enter(jail), "open=/data/file", secret)[1:] == ["ok", "EACCES"]
    error, after = steps(jail, enter(jail, strict=True), secret)
    assert "user.max_user_namespaces" in error and after == "ok"


def test_a_deferred_filter_reaches_every_thread(jail):
    deferred = enter(jail, profile="vmm", deferFilter=True)
    assert steps(jail, deferred, "start-thread", "socket", "thread-socket")[2:] == ["ok", "ok"]
    assert steps(jail, deferred, "start-thread", "filter", "socket", "thread-socket")[2:] == [
        "ok", "EPERM", "EPERM"]
    assert "no filter is waiting" in steps(jail, "filter")[0]


def test_a_vcpu_thread_is_narrower_than_its_process(jail):
    assert steps(jail, enter(jail, profile="vmm"), "vcpu-open=/data", "open=/data",
                 "vcpu-open=/data:openat")[1:] == ["EPERM", "ok", "ok"]


def test_the_environment_switches_everything_off(root_jail):
    jail = root_jail
    result = jail.run([jail.built(DRIVER), enter(jail, profile="vmm", deferFilter=True), "filter",
                       "socket", "open=/data", f"vcpu-open={jail.secret()}"],
                      env={"STOCKADE_NO_JAIL": "1"})
    assert result.stdout.splitlines()[1:] == ["ok"] * 4
    assert result.stderr.count("THE JAIL IS SWITCHED OFF") == 1


def test_the_config_survives_its_json(root_jail):
    fields = {"profile": "vmm", "user": {"uid": 1, "gid": 2}, "extraSyscalls": ["connect"],
              "shareNetwork": True, "strict": True, "deferFilter": True, "noJail": True}
    written = config(root_jail, **fields)
    assert json.loads(steps(root_jail, f"json={written}")[0]).items() >= json.loads(written).items()


def test_a_spawned_child_enters_the_jail_that_it_is_handed(jail):
    child = f"{jail.built(DRIVER)}|enter-from-parent|open=/data|open={jail.secret()}"
    _, report, *rest = steps(jail, "start-thread", f"spawn={config(jail)}|{child}", "wait")
    assert rest == ["ok", "ENOENT", "0"]
    assert outcomes(json.loads(report))["pid-namespace"] == "applied"
    assert steps(jail, f"spawn=|{child}", "wait")[1:] == ["ENOENT", "ENOENT", "0"]
    if jail.runtime.user is None:
        mapped = config(jail, user={"uid": 1234, "gid": 99})
        assert steps(jail, f"spawn={mapped}|{child}|ids", "wait")[-2] == "1234:99"


def test_a_child_with_no_config_is_told_so(jail):
    assert steps(jail, "enter-from-parent", "no-new-privs") == ["no config", "0"]
    # The third takes descriptor 5.
    assert steps(jail, *[f"hold={jail.secret()}"] * 3, "enter-from-parent")[3] == "no config"


def test_a_child_gets_only_its_descriptors_and_ends_with_its_handle(jail):
    before = host.live_processes()
    assert steps(jail, f"hold={jail.secret()}", "spawn=|sh|-c|echo seven >&7; exit 3",
                 "wait")[1:] == ["seven", "3"]
    assert steps(jail, "spawn=|sleep|3600", "terminate", "wait") == ["ok", "143"]
    assert steps(jail, "spawn=|sh|-c|sleep 3600 & sleep 3600", "drop-child") == ["ok"]
    assert "no such file" in steps(jail, "spawn=|/no/such")[0]
    assert host.live_processes() <= before


def test_the_spawner_does_without_namespaces_unless_strict(jail):
    jail.runtime.wrapper = limited("user")
    assert steps(jail, "spawn=|true", "wait") == ["0"]
    assert "no pid-namespace" in steps(jail, f"spawn={config(jail, strict=True)}|true")[0]


def test_a_shared_directory_serves_its_own_files(jail):
    (jail.shared / "file").write_text("content")
    (jail.shared / "link").symlink_to("file")
    os.mkfifo(jail.shared / "fifo")
    script = {f"dir={jail.shared}": "ok", "mkdir=sub/": "ok", "read=sub/../link": "content",
              "create=sub/new": "ok", "create=file": "EEXIST", "rename=sub/new:sub/old": "ok",
              "list=sub": "old", "remove=sub": "ENOTEMPTY", "remove=link": "ok", "mkdir=x": "ok",
              "remove=x": "ok", "list=.": "fifo file sub", "read=fifo": "EPERM",
              "read=file~x": "EINVAL", "remove=.": "EINVAL", "read=": "ENOENT"}
    assert steps(jail, *(f"shared-{step}" for step in script)) == list(script.values())
    assert (jail.shared / "sub/old").stat().st_mode & 0o6000 == 0


def test_a_shared_directory_cannot_be_left(root_jail):
    jail = root_jail
    secret = jail.secret()
    (jail.shared / "file").touch()
    (jail.shared / "absolute").symlink_to(jail.folder)
    (jail.shared / "relative").symlink_to("..")
    (jail.shared / "last").symlink_to(secret)
    tried = ["read=last", "truncate=last", "remove=..", "list=.."]
    for way in "..", "absolute", "relative", jail.folder:
        assert (jail.shared / way / "secret").read_text() == "secret"
        tried += [f"{verb}={way}/secret" for verb in ("read", "truncate", "remove")]
        tried += [f"list={way}", f"create={way}/new", f"mkdir={way}/new",
                  f"rename={way}/secret:taken", f"rename=file:{way}/secret"]
    found = steps(jail, f"shared-dir={jail.shared}", *(f"shared-{step}" for step in tried))
    assert found[1:] == ["EXDEV"] * len(tried)
    assert secret.read_text() == "secret" and not (jail.folder / "new").exists()


@pytest.mark.skipif("STOCKADE_LANE" not in os.environ, reason="KVM is used only in the QEMU lane")
def test_the_example_vmm_runs_its_guest(jail):
    host.load_kvm()
    jail.secret()
    (jail.shared / "hello").write_text("hello from the host\n")
    spawner = jail.built("contrib/vmm/example-vmm-spawner")
    words = [jail.built("contrib/vmm/example-vmm"), jail.shared, "hello", "../secret"]
    result = jail.run([spawner, *words]).assert_ok()
    assert result.stderr == "" and sorted(result.stdout.splitlines()) == [
        "guest 0: hello from the host", "guest 1: refused with EXDEV", "main: open: allowed",
        "vcpu 0: open: EPERM", "vcpu 1: open: EPERM"]
    assert "vcpu 0: open: allowed" in jail.run([spawner, "--no-jail", *words]).assert_ok().stdout


def test_the_example_vmm_needs_its_config(root_jail):
    root_jail.run([root_jail.built("contrib/vmm/example-vmm"), "a", "b"]).assert_refused(
        "no jail config on descriptor 5")


@pytest.mark.parametrize("jail", ["rootless"], indirect=True)
def test_the_manuals_example_builds_against_the_installed_package(jail, tmp_path):
    build = PROBE.parents[2]
    if not shutil.which("cmake") or not (build / "runtime/library/libstockade-jail.a").exists():
        pytest.skip("needs CMake and the built library")
    if "-fsanitize" in (build / "CMakeCache.txt").read_text():
        pytest.skip("a sanitized library links only with sanitized programs")
    prefix, source = tmp_path / "prefix", tmp_path / "source"
    source.mkdir()
    manual = (PROJECT / "docs/library.md").read_text()
    for language, name in ("cpp", "main.cpp"), ("cmake", "CMakeLists.txt"):
        code = re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1]
        (source / name).write_text(code.replace("/srv/vm1", str(jail.shared)))
    subprocess.run(
        f"cmake --install {build}/runtime/library --prefix {prefix} && "
        f"cmake -S . -B . -DCMAKE_PREFIX_PATH={prefix} && cmake --build . && "
        f"export PKG_CONFIG_PATH=$(dirname $(find {prefix} -name stockade.pc)) && "
        "c++ main.cpp -o by-pkg-config $(pkg-config --cflags --libs stockade)",
        shell=True, check=True, cwd=source)
    (jail.shared / "disk.img").touch()
    for program in "jailed", "by-pkg-config":
        result = jail.run([source / program]).assert_ok()
        assert (result.stdout, result.stderr) == ("disk.img\n", "")
