"""The snapshot annotation and commands."""

import json
import os
import shutil
import subprocess

import pytest
from harness import UNPRIVILEGED, host
from harness.bundle import new_id
from harness.runtime import SUBORDINATE_IDS
from harness.snapshots import ANNOTATION, Snapshots, describe, overlay_on

pytest_plugins = ["harness.snapshots"]


def test_containers_start_from_a_snapshot_and_leave_the_base_alone(any_snapshots):
    snapshots = any_snapshots
    before = describe(snapshots.bundle.rootfs)
    snapshots.make("deps", "echo 1 > /a; rm /etc/group; mkdir /d; echo 2 > /d/x; chmod 0 /d/x /d")
    look = "cat /a; ls /etc; stat -c %a /d; echo changed > /a"
    assert [snapshots.output("deps", look) for _ in range(2)] == ["1\npasswd\n0"] * 2
    assert describe(snapshots.bundle.rootfs) == before
    assert snapshots.contents("work") == snapshots.contents("tmp") == []
    snapshots("rm", "deps")
    assert snapshots("gc", "--format", "json").json() == {"layers": 1, "containers": 0}
    assert snapshots.contents("layers") == snapshots.contents("tmp") == []


def test_saving_a_running_container_takes_that_moment(any_snapshots):
    snapshots = any_snapshots
    container = snapshots.annotate("on").start()
    container.exec("echo before > /f; chmod 200 /f")
    saved = snapshots("save", container.id, "moment").stdout.strip()
    container.exec("echo after > /f")
    assert container.status == "running"
    assert snapshots.output(saved, "chmod 600 /f; cat /f") == "before"


def test_a_save_holds_the_processes_still(any_snapshots):
    snapshots = any_snapshots
    # Whenever it stands still, /z is /a or one less. The files between take time to copy.
    container = snapshots.annotate("on").start(
        "mkdir /m; cd /m; seq 300 | xargs touch; touch /a /z; echo go;"
        "while :; do echo >> /a; echo >> /z; done")
    container.await_output("go")
    snapshots("save", container.id, "s")
    container.delete()
    first, last = map(int, snapshots.output("s", "stat -c %s /a /z").split())
    assert first - last in (0, 1)


def test_a_paused_container_stays_paused(snapshots):
    container = snapshots.annotate("on").start()
    snapshots.runtime("pause", container.id)
    snapshots("save", container.id, "s")
    assert container.status == "paused"


def test_writes_outlive_delete_and_can_be_saved_and_rolled_back(any_snapshots):
    snapshots, id = any_snapshots, new_id()

    def step():
        return snapshots.annotate("on").output("echo -n x >> /n; cat /n", id=id)

    assert [step(), step()] == ["x", "xx"]
    snapshots("save", id, "two")
    snapshots("save", id, "same")
    assert step() == "xxx"
    assert snapshots.output("two", "cat /n") == snapshots.output("same", "cat /n") == "xx"
    snapshots("rollback", id, "two")
    assert step() == "xxx"
    snapshots.annotate("from=two")
    snapshots.runtime.refuses("run", "--bundle", snapshots.bundle.write(), id,
                              saying=f"snapshot rm --container {id}")
    snapshots("rm", "--container", id)
    assert step() == "x"


def test_writes_outlive_the_unmounting_of_the_root(snapshots, mount, tmp_path):
    id, merged = new_id(), tmp_path / "container/merged"
    image = snapshots.bundle.rootfs
    snapshots.bundle.config["root"]["path"] = str(merged)
    for expected in "x", "xx":
        mount(merged, image, None, host.MS_BIND)
        assert snapshots.annotate("on").output("echo -n x >> /n; cat /n", id=id) == expected
        host.unmount(merged)
        merged.rmdir()
        snapshots("gc")
    merged.parent.rmdir()
    snapshots("gc")
    assert snapshots.contents("work") == []


@pytest.mark.parametrize("through_link", [False, True])
def test_writes_outlive_the_unmounting_of_the_engines_storage(snapshots, mount, tmp_path,
                                                              through_link):
    id, disk, storage = new_id(), tmp_path / "disk", tmp_path / "storage"
    if subprocess.check_output(["stat", "-fc%T", tmp_path]) == b"tmpfs\n":
        pytest.skip("needs a temporary folder on a disk")
    disk.mkdir()
    snapshots.bundle.rootfs.rename(disk / "rootfs")
    (tmp_path / "link").symlink_to(storage)
    snapshots.bundle.config["root"]["path"] = str(
        (tmp_path / "link" if through_link else storage) / "rootfs")
    for expected in "x", "xx":
        mount(storage, disk, None, host.MS_BIND)
        assert snapshots.annotate("on").output("echo -n x >> /n; cat /n", id=id) == expected
        host.unmount(storage)
        assert snapshots("gc", "--format", "json").json()["containers"] == 0

    # Another root in that place neither gets the writes nor ends them.
    (storage / "rootfs").mkdir()
    snapshots.runtime.refuses("run", "--bundle", snapshots.bundle.write(), id,
                              saying="storage that is not mounted")
    snapshots("save", id, "rescued")
    mount(storage, disk, None, host.MS_BIND)
    assert snapshots.output("rescued", "cat /n") == "xx"
    shutil.rmtree(disk / "rootfs")
    assert snapshots("gc", "--format", "json").json()["containers"] == 1


@pytest.mark.parametrize("words, flushes", [("on", 1), ("ephemeral", 0)])
def test_create_flushes_only_the_record_of_kept_writes(snapshots, tmp_path, words, flushes):
    snapshots("list")
    trace = tmp_path / "trace"
    snapshots.runtime.wrapper = ["strace", "-y", "-o", trace, "-e", "trace=fsync,fdatasync,syncfs"]
    snapshots.annotate(words).create()
    calls = [line for line in trace.read_text().splitlines() if " = " in line]
    assert ["/meta.json>" in call for call in calls] == [True] * flushes


def test_one_id_on_two_roots_has_two_sets_of_writes(snapshots, make_bundle):
    id = new_id()
    for bundle in snapshots.bundle, make_bundle():
        bundle.annotations[ANNOTATION] = "on"
        assert bundle.output("echo -n x >> /n; cat /n", id=id) == "x"
    snapshots.refuses("save", id, "s", saying="writes on both")
    snapshots("rm", "--container", id)
    assert snapshots.contents("work") == []


def test_a_stopped_container_is_saved_without_a_copy(snapshots):
    container = snapshots.annotate("on").start("echo > /f")
    container.wait()
    inode = next(snapshots.store.glob("local/work/*/upper/f")).stat().st_ino
    saved = snapshots("save", container.id, "s").stdout.strip()
    assert (snapshots.store / "local/layers" / saved / "fs/f").stat().st_ino == inode


def test_only_a_stopped_container_is_rolled_back_or_dropped(snapshots):
    snapshots.make("s", "true")
    container = snapshots.annotate("on").start(["sleep", "3600"])
    snapshots.refuses("rollback", container.id, "s", saying="must be stopped")
    snapshots.refuses("rm", "--container", container.id, saying="delete")
    container.kill()
    container.wait()
    snapshots("rollback", container.id, "s")


def test_a_unique_prefix_names_a_container(snapshots):
    id = new_id()
    snapshots.annotate("on").start(id=id + "-one")
    snapshots.bundle.run("true", id=id + "-other")
    snapshots.refuses("save", id + "-o", "s", saying=[id + "-one", id + "-other"])
    snapshots.refuses("save", "nobody", "s", saying=["does not exist", "--root"])
    snapshots("save", id + "-on", "a")
    snapshots("save", id + "-ot", "b")


def test_a_container_without_the_annotation_is_saved_from_its_overlay(snapshots, mount):
    bundle = snapshots.bundle
    plain = bundle.start()
    snapshots.refuses("save", plain.id, "s", saying=[ANNOTATION, "overlay"])
    plain.delete()
    upper = overlay_on(bundle, mount, ",metacopy=on,redirect_dir=on")
    container = bundle.start()
    container.exec("chmod 600 /etc/passwd; mv /etc /moved; rm /bin/vi")
    # In the engine's overlay this is the file's own, and must not become a mark in ours.
    os.setxattr(bundle.rootfs / "bin", "user.overlay.opaque", b"y")
    snapshots("save", container.id, "s")
    container.delete()
    bundle.config["root"]["path"] = "image"
    assert snapshots.output("s", "head -c 4 /moved/passwd; ls /etc /bin/vi 2>&1 | wc -l") == "root2"
    assert (upper / "moved").is_dir()


def test_an_engines_overlay_is_not_written_and_its_removal_ends_the_writes(snapshots, mount):
    upper = overlay_on(snapshots.bundle, mount)
    snapshots.annotate("on").run("echo > /f")
    assert os.listdir(upper) == []
    assert snapshots("gc", "--format", "json").json()["containers"] == 0
    upper.rmdir()
    assert snapshots("gc", "--format", "json").json()["containers"] == 1


def test_a_snapshot_in_use_is_kept(snapshots):
    snapshots.make("parent", "echo p > /p")
    snapshots.make("child", "echo c > /c", "parent")
    container = snapshots.annotate("from=child ephemeral").start(["sleep", "3600"])
    snapshots("rm", "parent", "child")
    assert snapshots("gc", "--format", "json").json()["layers"] == 0
    assert container.exec("cat /p /c").stdout == "p\nc\n"
    container.delete()
    snapshots("gc")
    assert snapshots.contents("layers") == []


def test_a_long_chain_is_flattened(snapshots):
    snapshots.make("s0", "mkdir /d; echo > /d/gone; rm /etc/group")
    for n in range(1, 34):
        snapshots.make(f"s{n}", f"echo > /d/{n}; rm -f /d/gone", f"s{n - 1}")
    assert [len(snapshots.inspect(f"s{n}")["layers"]) for n in (31, 32, 33)] == [32, 1, 2]
    for n in 31, 32, 33:
        assert snapshots.output(f"s{n}", "ls /d 2>&1 | wc -l; ls /etc") == f"{n}\npasswd"


def test_save_on_exit_refuses_a_name_that_is_taken(snapshots):
    snapshots.make("s", "echo 1 > /f")
    snapshots.annotate("save-on-exit=s").refused("exists", "stockade snapshot rm s")
    assert snapshots.contents("work") == []
    snapshots("rm", "s")
    snapshots.make("s", "echo 2 > /f")
    assert snapshots.output("s", "cat /f") == "2"


def test_save_on_exit_lets_a_container_restart_and_never_replaces_the_name(snapshots):
    bundle = snapshots.annotate("save-on-exit=s")
    first = bundle.start("echo run >> /f")
    first.wait()
    first.delete()
    assert "exists already" in bundle.run(id=first.id).stderr
    assert snapshots.output("s", "cat /f") == "run"


def test_a_container_that_its_engine_removed_is_not_listed(snapshots, mount):
    upper = overlay_on(snapshots.bundle, mount)
    snapshots.annotate("save-on-exit=s").run("echo > /f")
    assert len(snapshots.inspect("s")["containers"]) == 1
    upper.rmdir()
    assert snapshots.inspect("s")["containers"] == []


def test_a_failed_create_saves_nothing_and_leaves_nothing(snapshots):
    snapshots.annotate("save-on-exit=s").process["args"] = ["/missing"]
    snapshots.bundle.refused("/missing")
    assert snapshots.names() == snapshots.contents("work") == []


def test_diff(snapshots):
    snapshots.make("a", "echo 1 > /same; echo 1 > /edit; echo > /drop; rm /etc/group")
    snapshots.make("b", "touch -r /edit /t; echo 2 > /edit; touch -r /t /edit; chmod 644 /same;"
                        "rm /drop /t; rmdir /root; mkdir /root; touch '/a\nb' /$'\\xff'", "a")

    def diff(*names):
        return {each["path"]: each["change"]
                for each in snapshots("diff", "--format", "json", *names).json()}

    assert diff("a") == {"/drop": "written", "/edit": "written", "/etc": "written",
                         "/etc/group": "deleted", "/same": "written"}
    assert diff("a", "b") == {"/drop": "deleted", "/edit": "written", "/root": "replaced",
                              "/a\nb": "written", "/\\xff": "written"}
    assert diff("b", "a")["/root"] == "reverted"
    assert diff("b", "b") == {}
    assert len(snapshots("diff", "a", "b").stdout.splitlines()) == 5


def test_list_and_inspect(snapshots):
    assert snapshots.names() == []
    parent = snapshots.make("a", "head -c 1048576 /dev/urandom > /f")
    child = snapshots.make("b", "true", "a")
    container = snapshots.annotate("from=b").start(["sleep", "3600"])
    shown = snapshots.inspect("b")
    assert (shown["layers"], shown["containers"]) == ([child, parent], [container.id])
    assert 1 << 20 < snapshots.inspect("a")["size"] < 2 << 20
    assert snapshots("list").stdout.splitlines()[1].split()[:2] == ["a", parent]
    assert parent in snapshots("inspect", "b").stdout
    assert "from b" in snapshots.runtime("inspect", container.id).stdout


@pytest.mark.parametrize("value, phrase", [
    ("off", "expected on"), ("from=../x", "a name is"), ("from=a from=b", "twice"),
    ("save-on-exit=" + "0" * 32, "look like an id"), ("from=missing", "no snapshot 'missing'"),
    ("from=" + "0" * 32, "no snapshot"), ('{"form": "a"}', "form")])
def test_a_bad_annotation_is_refused(snapshots, value, phrase):
    snapshots.annotate(value).refused(phrase)
    assert list(snapshots.store.glob("*/work/*")) == []


def test_the_annotation_may_be_json(snapshots):
    snapshots.annotate(json.dumps({"saveOnExit": "s", "ephemeral": True})).run("echo j > /f")
    assert snapshots.annotate('{"from": "s", "ephemeral": true}').output("cat /f") == "j"


def test_the_operator_must_grant_snapshots_and_names(snapshots):
    id = snapshots.make("s", "echo 1 > /f")
    config = str(snapshots.runtime.folder / "operator.json")
    snapshots.grant(byName=False)
    for words in "from=s", "save-on-exit=t":
        snapshots.annotate(words).refused('"byName": true', config)
    assert snapshots.output(id, "cat /f") == "1"
    snapshots.grant(enabled=False)
    snapshots.annotate("on").refused('"enabled": true', config)
    snapshots.refuses("list", saying=['"enabled": true', config])


def test_pod_namespaces_do_not_share_snapshots(snapshots):
    snapshots.grant(engine="containerd")
    pod = snapshots.bundle.annotations
    pod.update({"io.kubernetes.cri.container-type": "container",
                "io.kubernetes.cri.container-name": "job",
                "io.kubernetes.cri.sandbox-namespace": "red"})
    container = snapshots.annotate("on").start()
    container.exec("echo red > /f")
    id = snapshots("save", container.id, "s").stdout.strip()
    # In a pod this may be a restart, so it is not refused.
    assert "exists already" in snapshots.annotate("save-on-exit=s").run("echo > /f").stderr
    assert snapshots.output("s", "cat /f") == "red"
    assert (snapshots.names("--namespace", "red"), snapshots.names()) == (["s"], [])
    pod["io.kubernetes.cri.sandbox-namespace"] = "blue"
    for reference in "s", id:
        snapshots.annotate(f"from={reference}").refused("in namespace 'blue'")


def test_export_and_import_convert_between_id_mappings(snapshots, tmp_path):
    bundle = snapshots.bundle
    bundle.grant("CHOWN")
    snapshots.make("host", "touch /f; chown 7:8 /f")
    bundle.use_user_namespace(100000)
    snapshots.annotate("from=host").refused("0:100000:65536", "export")
    snapshots("export", "host", tmp_path / "s.tar")
    snapshots("import", "--uidmap", "0:100000:65536", tmp_path / "s.tar", "mapped")
    assert snapshots.output("mapped", "stat -c %u:%g /f") == "7:8"
    snapshots("export", "mapped", tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == (tmp_path / "s.tar").read_bytes()
    snapshots.refuses("import", "--uidmap", "0:100000:5", tmp_path / "s.tar", "small",
                      saying="uid 7 is outside")


def test_an_ordinary_user_handles_the_files_of_subordinate_ids(rootless_bundle):
    snapshots = Snapshots(rootless_bundle)
    ranges = [(0, UNPRIVILEGED, 1), (1, SUBORDINATE_IDS, 100)]
    for key in "uidMappings", "gidMappings":
        rootless_bundle.linux[key] = [dict(zip(("containerID", "hostID", "size"), each))
                                      for each in ranges]
    rootless_bundle.grant("CHOWN", "DAC_OVERRIDE")
    container = snapshots.annotate("ephemeral").start()
    container.exec("mkdir -m 700 /d; echo mine > /d/f; chown -R 7:8 /d")
    snapshots("save", container.id, "s")
    container.delete()
    snapshots("export", "s", "s.tar")
    snapshots("import", *(f"--uidmap={a}:{b}:{c}" for a, b, c in ranges), "s.tar", "t")
    assert snapshots.output("t", "stat -c %u:%g /d/f; cat /d/f") == "7:8\nmine"
    snapshots("rm", "s", "t")
    snapshots("gc")
    assert snapshots.contents("layers") == snapshots.contents("tmp") == []


def test_another_image_only_warns(snapshots, make_bundle):
    snapshots.make("s", "true")
    assert snapshots.annotate("from=s ephemeral").run("true").stderr == ""
    other = make_bundle()
    other.annotations[ANNOTATION] = "from=s ephemeral"
    assert "another image" in other.run("true").stderr
