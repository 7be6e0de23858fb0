"""Copy-on-write volumes, and getting their changes out."""

import os
import shutil
import signal
import stat
import subprocess
import tarfile

import pytest
from harness import FIXTURES, UNPRIVILEGED, host
from harness.bundle import bind, new_id, tmpfs
from harness.churn import Churn
from harness.jail import Jail
from harness.snapshots import Snapshots, describe, root_of, seeds

FILES = {"edit": "old\n", "gone": "old\n", "same": "old\n", "dir/a": "old\n", "dir/sub/b": "old\n",
         "to-dir": "old\n", "to-file/x": "old\n", "emptied/x": "old\n"}
WORK = """cd /work; echo new > edit; rm gone; rm -r dir; echo new > new; mkdir -p n/e
ln -s edit link
rm to-dir; mkdir to-dir; echo new > to-dir/x; rm -r to-file; echo new > to-file
rm -r emptied; mkdir emptied; echo new > emptied/y; chmod 755 new"""
AFTER = {"edit": "new\n", "same": "old\n", "new": "new\n", "n": None, "n/e": None,
         "link": "-> edit", "to-dir": None, "to-dir/x": "new\n", "to-file": "new\n",
         "emptied": None, "emptied/y": "new\n"}


def contents(folder):
    return {str(path.relative_to(folder)):
            f"-> {os.readlink(path)}" if path.is_symlink()
            else None if path.is_dir() else path.read_text() for path in folder.rglob("*")}


class Project(Snapshots):
    """Snapshots of a bundle that has a host's folder at /work."""

    def __init__(self, bundle, owner=0):
        super().__init__(bundle)
        self.folder = bundle.runtime.folder / "project"
        for name, text in FILES.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        subprocess.run(["chown", "-R", f"{owner}:{owner}", self.folder], check=True)
        bundle.mounts.append(bind(self.folder, "/work"))

    def work(self, name, program, words="volume=/work"):
        self.annotate(f"{words} ephemeral save-on-exit={name}").run(program)

    def changes(self, *words):
        return {each["path"]: each["change"]
                for each in self("diff", "--format=json", *words).json()
                if each["path"].startswith("/work")}

    def apply(self, name, *flags, folder=None, status=0):
        result = self("apply", "--format=json", *flags, name, "/work", folder or self.folder,
                      check=False)
        assert result.status == status, result
        return {each["path"]: each["change"] for each in result.json()}

    def conflicts(self, name):
        return sorted(path for path, change in self.apply(name, status=1).items()
                      if change == "conflict")


@pytest.fixture
def project(bundle):
    return Project(bundle)


@pytest.fixture(params=["root", "user namespace", "rootless"])
def any_project(request):
    if request.param == "rootless":
        return Project(request.getfixturevalue("rootless_bundle"), UNPRIVILEGED)
    bundle = request.getfixturevalue("bundle")
    if request.param == "root":
        return Project(bundle)
    bundle.use_user_namespace()
    return Project(bundle, 100000)


def test_a_volume_is_forked_and_applied_and_the_host_is_only_read(any_project):
    project = any_project
    before = describe(project.folder)
    project.work("s", WORK)
    assert project.output("s", "cd /work; cat edit same; ls emptied; echo fork > edit; ! ls gone"
                          ) == "new\nold\ny"
    assert project.inspect("s")["volumes"] == ["/work"]
    planned = project.apply("s", "--dry-run")
    assert describe(project.folder) == before
    assert (planned["edit"], planned["dir/sub/b"], planned["n/e"]) == (
        "written", "deleted", "written")
    assert project.apply("s") == planned
    assert contents(project.folder) == AFTER
    assert (project.folder / "new").stat().st_mode & 0o777 == 0o755
    assert {path.lstat().st_uid for path in project.folder.rglob("*")} == {
        project.folder.stat().st_uid}
    assert project.apply("s") == {}
    project("rm", "s")
    project("gc")
    assert project.contents("layers") == project.contents("tmp") == project.contents("work") == []


def test_a_volume_is_in_every_save_diff_and_rollback(any_project):
    project, id = any_project, new_id()
    container = project.annotate("volume=/work").start(id=id)
    container.exec("echo one > /work/edit; rm /work/gone")
    first = {"/work/edit": "written", "/work/gone": "deleted"}
    assert project.changes(id) == first
    assert "volume /work" in project.runtime("inspect", id).stdout
    project("save", id, "copied")
    container.exec("echo two > /work/edit")
    assert project.changes("copied", id) == {"/work/edit": "written"}
    container.delete()
    assert project.changes("--container", id) == first
    project("save", id, "renamed")
    project("save", id, "idle")
    look = "cat /work/edit; ! ls /work/gone"
    assert [project.output(name, look) for name in ("copied", "renamed", "idle")] == [
        "one", "two", "two"]
    assert project.annotate("volume=/work").output(look, id=id) == "two"
    project("rollback", id, "copied")
    # The volume stays copy-on-write, although the word is gone.
    assert project.annotate("on").output(look + "; echo > /work/same", id=id) == "one"
    assert (project.folder / "same").read_text() == "old\n"


@pytest.mark.long
def test_a_volume_survives_flattening(project):
    project.work("s0", "rm /work/gone; echo 0 > /work/edit")
    for n in range(1, 33):
        project.work(f"s{n}", f"echo {n} > /work/edit", f"from=s{n - 1}")
    assert len(project.inspect("s32")["layers"]) == 1
    assert project.apply("s32") == {"edit": "written", "gone": "deleted"}
    assert (project.folder / "edit").read_text() == "32\n"


def test_volumes_travel_in_an_export_and_apply_to_a_copy_of_the_folder(project, tmp_path):
    (tmp_path / "inner").mkdir()
    project.bundle.mounts.append(bind(tmp_path / "inner", "/work/inner"))
    project.work("s", WORK + "; echo in > inner/f; echo out > /f",
                 "volume=/work volume=/work/inner/")
    project("export", "s", tmp_path / "s.tar")
    with tarfile.open(tmp_path / "s.tar") as tar:
        assert {"work/edit", "work/.wh.gone", "work/inner/f", "f"} <= set(tar.getnames())
    project("import", tmp_path / "s.tar", "t")
    project("export", "t", tmp_path / "t.tar")
    assert (tmp_path / "t.tar").read_bytes() == (tmp_path / "s.tar").read_bytes()
    assert project.output("t", "cat /work/edit /work/inner/f /f") == "new\nin\nout"
    assert project.changes("s", "t") == {} and contents(tmp_path / "inner") == {}
    copy = shutil.copytree(project.folder, tmp_path / "copy")
    project.apply("t", folder=copy)
    assert contents(copy) == AFTER


def test_mount_options_and_mounts_below_a_volume_apply(project, tmp_path):
    (tmp_path / "cache").mkdir()
    project.bundle.mounts[-1] = bind(project.folder, "/work", "ro")
    project.bundle.mounts.append(bind(tmp_path / "cache", "/work/dir"))
    project.annotate("volume=/work ephemeral").run("! touch /work/f && touch /work/dir/f")
    assert (tmp_path / "cache/f").exists()


@pytest.mark.parametrize("words, phrase", [
    ("volume=/other", "nothing is mounted there"), ("volume=/work/dir", "nothing is mounted there"),
    ("volume=/scratch", "not a bind mount"), ("volume=/file", "not a folder"),
    ("volume=work", "absolute"), ("volume=/", "below the root"), ("volume=/a/../work", "'..'"),
    ('{"volumes": ["work"]}', "volumes[0]"),
    (" ".join(f"volume=/{n}" for n in range(17)), "at most 16")])
def test_a_bad_volume_is_refused(project, words, phrase):
    project.bundle.mounts += [tmpfs("/scratch"), bind(project.folder / "edit", "/file")]
    project.annotate(words).refused(phrase)
    assert list(project.store.glob("*/work/*")) == []


def test_a_snapshots_volume_needs_its_mount(project):
    project.work("s", "true", "volume=/work")
    project.bundle.mounts.pop()
    project.annotate("from=s").refused("snapshot 's' has the volume '/work'", "-v DIR:/work")
    id = new_id()
    project.annotate("on").run("true", id=id)
    project.refuses("rollback", id, "s", saying="has the volume '/work'")
    project.refuses("apply", "s", "/other", project.folder, saying="it has /work")


def test_a_restart_on_another_folder_is_refused(project, tmp_path):
    id = new_id()
    project.annotate("volume=/work").run("true", id=id)
    project.bundle.mounts[-1] = bind(shutil.copytree(project.folder, tmp_path / "other"), "/work")
    project.runtime.refuses("run", "--bundle", project.bundle.write(), id, saying="other volumes")


def test_a_volumes_processes_are_not_checkpointed(project, tmp_path):
    container = project.annotate("volume=/work ephemeral").start(["sleep", "3600"])
    project.refuses("save", "--memory", container.id, "s", saying="volume '/work'")
    project.runtime.refuses("restore", "--detach", "--bundle", project.bundle.write(),
                            "--image-path", shutil.copytree(FIXTURES / "format-1/checkpoint",
                                                            tmp_path / "images"),
                            new_id(), saying="volume '/work'")


@pytest.mark.parametrize("moment", ["while it runs", "after the save"])
def test_what_the_host_has_changed_is_a_conflict(any_project, moment):
    project, folder = any_project, any_project.folder
    container = project.annotate("volume=/work ephemeral").start()
    container.exec(WORK + "; echo new >> same")
    if moment == "after the save":
        project("save", container.id, "s")
    mine = {"edit": "own\n", "gone": "own\n", "new": "own\n", "dir/sub/added": "own\n"}
    for name, text in mine.items():
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))
    (folder / "same").unlink()
    if moment == "while it runs":
        project("save", container.id, "s")
    assert project.conflicts("s") == project.conflicts("s") == sorted([*mine, "same"])
    assert contents(folder) == {**{k: v for k, v in AFTER.items() if k != "same"}, **mine,
                                "dir": None, "dir/sub": None}
    project.apply("s", "--force")
    assert contents(folder) == {**AFTER, "same": "old\nnew\n"}


@pytest.mark.parametrize("swapped", ["", "dir"])
def test_a_folder_that_the_host_has_swapped_is_a_conflict(project, tmp_path, swapped):
    other = shutil.copytree(project.folder, tmp_path / "other")
    (other / "dir/a").write_text("own\n")
    container = project.annotate("volume=/work ephemeral").start()
    container.exec("echo new > /work/dir/a")
    (project.folder / swapped).rename(tmp_path / "old")
    (other / swapped).rename(project.folder / swapped)
    (project.folder / swapped / "added").touch()
    project("save", container.id, "s")
    assert project.conflicts("s") == ["dir/a"]


def test_hard_links_are_applied_as_links(any_project):
    any_project.work("s", "cd /work; echo x > one; ln one dir/two; ln -f one edit")
    any_project.apply("s")
    assert (any_project.folder / "edit").stat().st_nlink == 3


def test_a_change_that_was_undone_is_no_conflict(project):
    project.work("one", "echo one > /work/edit; touch /work/same")
    project.work("two", "echo two > /work/edit")
    (project.folder / "same").write_text("own\n")
    assert project.apply("one") == {"edit": "written"}
    assert project.conflicts("two") == ["edit"]
    (project.folder / "edit").write_text("old\n")
    assert project.apply("two") == {"edit": "written"}


def test_a_child_is_applied_after_its_parent(project):
    project.work("parent", "cd /work; echo 1 > edit; echo 1 > temp; rm gone")
    project.work("child", "cd /work; echo 2 > edit; rm temp; echo 2 > gone", "from=parent")
    project.apply("parent")
    assert project.apply("child") == {"edit": "written", "temp": "deleted", "gone": "written"}


def test_apply_makes_nothing_dangerous_and_stays_inside(project, tmp_path, mount):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "a").write_text("old\n")
    os.link(outside / "a", project.folder / "shared")
    (project.folder / "mounted").mkdir()
    container = project.annotate("volume=/work ephemeral").start()
    container.exec("cd /work; echo x | tee dir/a shared mounted/a suid; chmod 6755 suid;"
                   "mkfifo fifo; touch .stockade-apply;"
                   f"rm -r to-file; ln -s {outside} to-file; mkdir -m 2755 sgid")
    os.mknod(root_of(container) / "work/device", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    os.setxattr(root_of(container) / "work/suid", "user.note", b"x")
    project("save", container.id, "s")
    container.delete()
    shutil.rmtree(project.folder / "dir")
    (project.folder / "dir").symlink_to(outside)
    mount(project.folder / "mounted", outside, None, host.MS_BIND)
    for flags in [], ["--force"]:
        result = project.apply("s", *flags, status=1)
        assert (result["device"], result["fifo"], result["mounted"]) == (
            "skipped", "skipped", "conflict")
        assert result[".stockade-apply"] == "skipped"
        assert result["dir"] == ("written" if flags else "conflict")
        assert contents(outside) == {"a": "old\n"}
    assert (project.folder / "shared").read_text() == "x\n"
    for name in "suid", "sgid":
        assert stat.S_IMODE((project.folder / name).stat().st_mode) == 0o755
    assert "user.note" not in os.listxattr(project.folder / "suid")
    assert not os.path.lexists(project.folder / "device")


def as_applied(root):
    """What `apply` keeps of a tree."""
    return {path: (facts["mode"] & ~0o6000 & ~(0o1000 * ("size" in facts)), facts.get("data"),
                   facts.get("target"))
            for path, facts in describe(root, False).items()
            if path and not stat.S_ISFIFO(facts["mode"])}


def test_random_changes_are_applied_as_the_container_saw_them(make_bundle, tmp_path, pytestconfig):
    for seed in seeds(pytestconfig):
        bundle, top = make_bundle(), tmp_path / str(seed)
        snapshots = Snapshots(bundle, top / "store")
        Churn(seed, top, fifos=False).run(100)
        # An overlay splits the hard links of a file that it copies up.
        subprocess.run(["cp", "-a", "--no-preserve=links", top / "work", top / "host"], check=True)
        bundle.mounts.append(bind(top / "host", "/work"))
        for n, words in enumerate(["volume=/work", "from=s0"]):
            container = snapshots.annotate(words).start()
            Churn(seed + 1 + n, root_of(container), fifos=False).run(80)
            expected = as_applied(root_of(container) / "work")
            container.delete()
            snapshots("save", container.id, f"s{n}")
        snapshots("apply", "s1", "/work", top / "host")
        assert as_applied(top / "host") == expected, seed


@pytest.mark.parametrize("user", ["runtime", "rootless_runtime"])
def test_a_jail_works_on_a_copy_without_a_grant(request, root, user):
    runtime = request.getfixturevalue(user)
    jail, store = Jail(runtime), runtime.folder / "store"
    runtime.set_operator_config({"snapshots": {"store": str(store)}})
    runtime.refuses("snapshot", "list", saying="not granted")

    def run(program, words, **options):
        return jail(["/bin/sh", "-c", program], "--snapshot", words, **options)

    assert run("echo one > /shared/f; exit 3", "volume=/shared save-on-exit=s",
               check=False).status == 3
    assert run("cat /shared/f; echo two > /shared/f", "from=s").stdout == "one\n"
    assert jail(["/bin/missing"], "--snapshot", "volume=/shared save-on-exit=t",
                check=False).status != 0
    for words, phrase in (("volume=/shared save-on-exit=s", "exists"), ("on", "volume=/work"),
                          ("volume=/other", "nothing is mounted")):
        run("true", words, check=False).assert_refused(phrase)
    assert os.listdir(jail.shared) == os.listdir(store / "local/work") == []
    assert os.listdir(store / "local/names") == ["s"]
    runtime("snapshot", "apply", "s", "/shared", jail.shared)
    assert (jail.shared / "f").read_text() == "one\n"
    runtime.set_operator_config({"snapshots": {"store": str(store), "enabled": False}})
    run("true", "volume=/shared", check=False).assert_refused("not granted")


def test_a_save_does_not_follow_a_link_that_replaced_the_folder(project, tmp_path):
    container = project.annotate("volume=/work ephemeral").start()
    container.exec("echo new > /work/edit")
    project.folder.rename(tmp_path / "elsewhere")
    project.folder.symlink_to(tmp_path / "elsewhere")
    assert "symbolic links" in project("save", container.id, "s").stderr
    assert project.conflicts("s") == ["edit"]


@pytest.mark.parametrize("call", ["renameat", "unlinkat", "sendfile", "mkdirat", "fchownat"])
def test_an_interrupted_apply_can_be_repeated(project, tmp_path, pytestconfig, call):
    project.work("s", WORK)
    kills = 0
    for ordinal in range(1, 100, 1 if pytestconfig.option.full else 3):
        copy = shutil.copytree(project.folder, tmp_path / f"copy{ordinal}")
        project.runtime.wrapper = ["strace", "-o", "/dev/null", f"--trace={call}",
                                   f"--inject={call}:signal=KILL:when={ordinal}"]
        status = project("apply", "s", "/work", copy, check=False).status
        project.runtime.wrapper = []
        project.apply("s", folder=copy)
        assert contents(copy) == AFTER
        if status != -signal.SIGKILL:
            break
        kills += 1
    assert kills > 0


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
def test_a_save_that_is_interrupted_loses_no_volume(project, fault):
    id, look = new_id(), "cat /f /work/edit"
    for call, ordinal in [("renameat2", 1), *(("renameat", n) for n in range(1, 6))]:
        project.annotate("volume=/work").run("echo root > /f; echo volume > /work/edit", id=id)
        project.runtime.wrapper = ["strace", "-o", "/dev/null", f"--trace={call}",
                                   f"--inject={call}:{fault}:when={ordinal}"]
        result = project("save", id, "s", check=False)
        project.runtime.wrapper = []
        assert result.status != 0 or "no space" in result.stderr
        project("gc")
        assert project.bundle.output(look, id=id) == "root\nvolume"
        if project.names():
            assert project.output("s", look) == "root\nvolume"
            project("rm", "s")
        project("rm", "--container", id)


def test_a_store_with_volumes_of_format_2_still_works(project):
    project.store.mkdir(mode=0o700)
    subprocess.run([shutil.which("tar"), "--xattrs", "--xattrs-include=*", "-C", project.store,
                    "-xzf", FIXTURES / "snapshot-store-2.tar.gz"], check=True)
    project("import", FIXTURES / "snapshot-export-2.tar.gz", "imported")
    assert project.output("saved", "cat /work/edit; ls /work/emptied") == "new\ny"
    assert project.apply("imported", "--dry-run") == project.apply("saved")
    assert contents(project.folder) == AFTER
