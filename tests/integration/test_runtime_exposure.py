"""A container reaches neither the runtime's descriptors nor its program."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from harness import RUNTIME, eventually, host


@pytest.mark.parametrize("use", ["cwd", "program"])
def test_no_descriptor_leads_back_to_the_host(runtime, tmp_path, launch, use):
    runtime.wrapper = ["sh", "-c", f'exec "$@" 7<{tmp_path}', "-"]
    for number in range(3, 16):
        link = f"/proc/self/fd/{number}"
        if use == "cwd":
            result = launch(["ls"], cwd=link, check=False)
        else:
            result = launch([f"{link}/../../../../../../..{RUNTIME}", "--version"], check=False)
        result.assert_refused(link)


def test_a_preserved_directory_cannot_be_the_cwd(runtime, tmp_path, launch):
    runtime.wrapper = ["sh", "-c", f'exec "$@" 3<{tmp_path}', "-"]
    launch(["ls"], "--preserve-fds", 1, cwd="/proc/self/fd/3", check=False).assert_refused("cwd")


def test_preserving_descriptors_that_are_not_open_passes_none_of_ours(launch):
    result = launch(["probe", "descriptors"], "--preserve-fds", 20, check=False)
    assert result.stdout.split() == ["0", "1", "2"] or result.assert_refused("preserve-fds")


def test_a_waiting_container_has_only_its_streams_and_the_barrier(bundle):
    bundle.linux["sysctl"] = {"kernel.msgmax": "4321"}
    held = [path.stat() for path in Path(f"/proc/{bundle.create().pid}/fd").iterdir()
            if int(path.name) > 2]
    assert [stat.S_IFMT(each.st_mode) for each in held] == [stat.S_IFIFO] * 2


@pytest.mark.parametrize("command", ["create", "exec"])
@pytest.mark.parametrize("rootless", [False, True])
def test_the_runtime_cannot_be_written_through_proc(request, background, command, rootless):
    bundle = request.getfixturevalue("rootless_bundle" if rootless else "bundle")
    runtime = bundle.runtime
    runtime.program = Path(shutil.copy(RUNTIME, runtime.folder))
    os.chown(runtime.program, runtime.user or 0, -1)
    container = bundle.create()
    pid = container.pid
    if command == "exec":
        container.start()
        pid = background(runtime.popen("exec", container.id, "sleep", "3600")).pid
        eventually(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text())
    held = os.open(f"/proc/{pid}/exe", os.O_PATH)
    container.delete()
    eventually(lambda: not host.is_alive(pid))
    with pytest.raises(OSError) as refusal, open(f"/proc/self/fd/{held}", "r+b", 0) as file:
        file.write(b"x")
    os.close(held)
    assert refusal.value.errno in (errno.EROFS, errno.EPERM)


@pytest.mark.parametrize("remapping_fails", [False, True])
def test_a_waiting_process_maps_the_runtime_from_a_read_only_mount(bundle, tmp_path,
                                                                   remapping_fails):
    # The build itself may lie on a read-only mount.
    copy = bundle.runtime.program = Path(shutil.copy(RUNTIME, tmp_path))
    bundle.runtime.wrapper = ["strace", "-o", tmp_path / "calls",
                              *["--inject=mremap:error=EPERM:when=2"] * remapping_fails]
    container = bundle.create()
    calls = (tmp_path / "calls").read_text()
    # The runtime executes itself again unless the kernel took the new executable.
    assert ("execveat(" in calls) == (remapping_fails or "PR_SET_MM_MAP" not in calls)
    pid = container.pid
    program = os.stat(copy)
    links = [link for link in (Path(f"/proc/{pid}/exe"), *Path(f"/proc/{pid}/map_files").iterdir())
             if os.path.samestat(link.stat(), program)]
    assert len(links) > 1
    assert all(os.statvfs(link).f_flag & os.ST_RDONLY for link in links)
    assert not os.statvfs(copy).f_flag & os.ST_RDONLY


def test_a_container_cannot_inspect_a_runtime_process_beside_it(make_bundle):
    first, second = make_bundle(), make_bundle()
    neighbour = first.start()
    second.set_namespace("pid", f"/proc/{neighbour.pid}/ns/pid")
    waiting = second.create()
    inside = host.process_status(waiting.pid)["NSpid"].split()[-1]
    look = f"readlink /proc/{inside}/exe || echo hidden"
    assert neighbour.exec(look).stdout == "hidden\n"
    waiting.start()
    assert neighbour.exec(look).stdout == "/bin/busybox\n"
