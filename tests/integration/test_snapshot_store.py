"""The store: who gets a name, what is kept, its limit, and what a damaged record affects."""

import shutil
import subprocess

import pytest
from harness import FIXTURES, eventually
from harness.bundle import new_id
from harness.snapshots import archive, entry, overlay_on

pytest_plugins = ["harness.snapshots"]


def test_a_program_that_was_not_executed_saves_nothing(snapshots):
    program = snapshots.bundle.rootfs / "bin/bad"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    assert snapshots.annotate("save-on-exit=s").run(["/bin/bad"], check=False).status != 0
    assert snapshots.names() == snapshots.contents("work") == []
    assert snapshots.bundle.run("exit 127", check=False).status == 127
    assert snapshots.names() == ["s"]


def test_a_snapshot_needs_a_name(snapshots):
    container = snapshots.annotate("ephemeral").start(["sleep", "3600"])
    for words in ["save", container.id], ["import", "-"], ["pull", "localhost/a"]:
        snapshots.refuses(*words, "", saying="a name is")
    assert snapshots.contents("layers") == []


def test_jobs_that_lose_the_race_for_a_name_keep_no_writes(snapshots):
    runtime = snapshots.runtime
    jobs = [snapshots.annotate("ephemeral save-on-exit=s").start("echo > /f") for _ in range(3)]
    for job in jobs:
        job.wait()
    # Each has seen that the name is free by the time that the first takes it.
    runtime.wrapper = ["strace", "-o", "/dev/null", "--inject=syncfs:delay_enter=500ms"]
    deletes = [runtime.popen("delete", job.id, stderr=subprocess.PIPE) for job in jobs]
    runtime.wrapper = []
    warnings = sorted(each.communicate()[1] for each in deletes)
    assert [b"stays as it is" in each for each in warnings] == [False, True, True]
    assert (snapshots.names(), snapshots.contents("work")) == (["s"], [])


@pytest.mark.parametrize("words, after_reboot", [("ephemeral save-on-exit=s", "x"),
                                                 ("save-on-exit=s", "xx")])
def test_only_kept_writes_are_resumed_after_a_reboot(snapshots, words, after_reboot):
    program = "echo -n x >> /n; cat /n"
    container = snapshots.annotate(words).start(program)
    container.wait()
    # A reboot empties /run, and `delete` never learns of the writes.
    (snapshots.runtime.root / container.id / "snapshot.json").unlink()
    container.delete()
    assert snapshots.names() == [] and len(snapshots.contents("work")) == 1
    assert snapshots.bundle.output(program, id=container.id) == after_reboot


def test_ephemeral_writes_that_could_not_be_saved_are_kept(snapshots):
    id = new_id()
    snapshots.grant(maxBytes=4096)
    result = snapshots.annotate("ephemeral save-on-exit=s").run("echo kept > /f", id=id)
    assert f"stockade snapshot save {id} s" in result.stderr
    snapshots.grant()
    assert snapshots("gc", "--format=json").json()["containers"] == 0
    snapshots("save", id, "s")
    assert snapshots.output("s", "cat /f") == "kept"


def test_delete_leaves_a_large_removal_to_later_commands(snapshots):
    snapshots("import", "-", "big", input=archive(
        entry("d/" * 100 + "f"), *(entry(f"files/{n}") for n in range(300))))
    snapshots("rm", "big")
    container = snapshots.annotate("on").start("true")
    container.wait()
    snapshots.runtime.wrapper = ["strace", "-o", "/dev/null", "--inject=unlinkat:delay_enter=5ms"]
    container.delete()
    snapshots.runtime.wrapper = []
    assert len(list(snapshots.store.glob("local/tmp/*/fs/files/*"))) > 250
    snapshots("gc")
    assert snapshots.contents("tmp") == []


def test_delete_removes_a_small_amount_of_garbage(snapshots):
    snapshots("import", "-", "small", input=archive(entry("f")))
    snapshots("rm", "small")
    snapshots.annotate("ephemeral").run("true")
    assert snapshots.contents("layers") == []


@pytest.mark.parametrize("damage", [bytes(300), b'{"version": 1, "parent": 7}'],
                         ids=["zeros", "wrong type"])
@pytest.mark.parametrize("record", ["name", "layer", "writes"])
def test_a_damaged_record_affects_only_what_it_describes(snapshots, record, damage):
    local = snapshots.store / "local"
    parent = snapshots.make("parent", "echo parent > /f")
    child = snapshots.make("child", "true", "parent")
    good = snapshots.make("good", "echo good > /f")
    snapshots.make("junk", "true")
    container = snapshots.annotate("from=child").start(["sleep", "3600"])
    [key] = snapshots.contents("work")
    snapshots("rm", "parent", "junk", *(["child"] if record == "writes" else []))
    path = local / {"name": "names/child", "layer": f"layers/{child}/meta.json",
                    "writes": f"work/{key}/meta.json"}[record]
    path.write_bytes(damage)

    listed = snapshots("list", "--format=json")
    assert [each["name"] for each in listed.json()] == ["good"]
    assert str(path) in listed.stderr and "rm --damaged" in listed.stderr
    assert snapshots("gc", "--format=json").json()["layers"] == 1
    assert container.exec("cat /f").stdout == "parent\n"
    snapshots.grant(maxBytes=1 << 20)
    snapshots.make("more", "true", "good")
    assert snapshots.output("more", "cat /f") == "good"
    snapshots("rm", "more", "--damaged")
    assert key in snapshots.contents("work") and parent in snapshots.contents("layers")

    container.delete()
    snapshots("rm", *(["--damaged"] if record == "writes" else ["--container", container.id]))
    snapshots("gc")
    assert (snapshots.contents("layers"), snapshots.contents("work")) == ([good], [])
    assert snapshots("list").stderr == ""


def test_a_running_container_whose_record_is_empty_keeps_its_writes(snapshots):
    container = snapshots.annotate("on").start()
    container.exec("echo kept > /f")
    next(snapshots.store.glob("local/work/*/meta.json")).write_text("")
    assert snapshots("gc", "--format=json").json()["containers"] == 0
    assert container.exec("cat /f").stdout == "kept\n"


def test_a_stalled_import_blocks_no_save_and_cannot_exceed_the_limit(snapshots):
    snapshots.grant(maxBytes=3 << 20)
    stalled = snapshots.runtime.popen("snapshot", "import", "-", "late", stdin=subprocess.PIPE,
                                      stderr=subprocess.PIPE)
    eventually(lambda: list(snapshots.store.glob("local/tmp/*")), "the import's draft")
    snapshots.make("first", "head -c 2000000 /dev/zero > /f")
    assert b"maxBytes" in stalled.communicate(archive(entry("f", b"x" * 2000000)))[1]
    assert snapshots.names() == ["first"]


def test_a_record_of_a_later_release_is_never_removed(snapshots):
    parent = snapshots.make("parent", "true")
    child = snapshots.make("child", "true", "parent")
    snapshots("rm", "parent")
    (snapshots.store / "local/layers" / child / "meta.json").write_text('{"version": 99}')
    snapshots("rm", "--damaged")
    snapshots("gc")
    assert snapshots.contents("names") == ["child"]
    assert snapshots.contents("layers") == sorted([parent, child])


@pytest.mark.parametrize("call, ordinal, names", [("renameat2", 1, []), ("fsync", 5, ["s"])])
def test_a_save_whose_intent_is_damaged_is_recovered(snapshots, call, ordinal, names):
    id = new_id()
    snapshots.annotate("on").run("echo kept > /f", id=id)
    snapshots.runtime.wrapper = ["strace", "-o", "/dev/null",
                                 f"--inject={call}:signal=KILL:when={ordinal}"]
    snapshots("save", id, "s", check=False)
    snapshots.runtime.wrapper = []
    intent = snapshots.store / "local/intent.json"
    assert intent.exists() and list(snapshots.store.glob("local/layers/*/fs/f"))
    intent.write_bytes(bytes(50))
    assert snapshots.names() == names
    assert snapshots.bundle.output("cat /f", id=id) == "kept"


def test_a_root_that_an_engine_made_for_one_container_is_not_another_image(snapshots, tmp_path):
    bundle = snapshots.bundle
    for digit, words in ("a", "save-on-exit=s"), ("b", "from=s"):
        root = shutil.copytree(bundle.rootfs, tmp_path / (digit * 64), True)
        bundle.config["root"]["path"] = str(root)
        assert snapshots.annotate(f"{words} ephemeral").run("true").stderr == ""


def test_a_start_on_another_image_warns_in_the_containers_output(snapshots, tmp_path):
    bundle = snapshots.bundle
    bundle.annotations["io.kubernetes.cri.image-name"] = "example.com/app:1"
    snapshots.make("s", "true")
    snapshots("export", "s", tmp_path / "s.tar")
    snapshots("import", tmp_path / "s.tar", "t")
    assert snapshots.inspect("t")["image"] == "example.com/app:1"
    bundle.config["root"]["path"] = str(shutil.copytree(bundle.rootfs, tmp_path / "root", True))

    def errors(name):
        container = snapshots.annotate(f"from={name} ephemeral").start("true")
        container.wait()
        return container.errors()

    assert errors("s") == errors("t") == ""
    bundle.annotations["io.kubernetes.cri.image-name"] = "example.com/app:2"
    for name in "s", "t":
        assert errors(name) == (f"stockade: warning: snapshot '{name}' was made on another image "
                                "(example.com/app:1)\n")


def test_a_record_that_a_power_cut_left_empty_is_collected(snapshots):
    snapshots.annotate("on").run("true")
    next(snapshots.store.glob("local/work/*/meta.json")).write_text("")
    assert snapshots("gc", "--format", "json").json()["containers"] == 1


def test_max_bytes_holds(snapshots):
    snapshots.grant(maxBytes=3 << 20)
    snapshots.make("first", "head -c 2000000 /dev/zero > /f; truncate -s 1G /holes")
    container = snapshots.annotate("on").start(["sleep", "3600"])
    container.exec("head -c 2000000 /dev/zero > /f")
    snapshots.refuses("save", container.id, "s", saying="maxBytes")
    assert container.status == "running"
    container.delete()
    snapshots.refuses("save", container.id, "s", saying="maxBytes")
    for entries in [entry("big", b"x" * 2000000)], [entry(str(n)) for n in range(1000)]:
        snapshots.refuses("import", "-", "s", input=archive(*entries), saying="maxBytes")
    assert snapshots.contents("tmp") == []
    snapshots("rm", "first")
    snapshots("save", container.id, "s")


def test_doctor_tries_the_store(any_snapshots):
    def row():
        table = any_snapshots.runtime("doctor", check=False).stdout
        return next(line for line in table.splitlines() if line.startswith("snapshots")).split()

    assert row() == ["snapshots", "ok", str(any_snapshots.store)]
    assert any_snapshots.contents("tmp") == []
    any_snapshots.grant(enabled=False)
    assert row()[1] == "missing"


def test_an_unfit_store_is_refused(snapshots, mount, tmp_path):
    snapshots("list")
    assert snapshots.store.stat().st_mode & 0o777 == 0o700
    snapshots.store.chmod(0o777)
    snapshots.refuses("list", saying="no other user")
    (snapshots.store / "format").write_text("2\n")
    snapshots.annotate("on").refused("format '2'")
    snapshots.grant(store=str(snapshots.bundle.path))
    snapshots.refuses("list", saying="not empty")
    overlay_on(snapshots.bundle, mount)
    snapshots.grant(store=str(snapshots.bundle.rootfs / "store"))
    snapshots.annotate("on").refused("is on overlayfs")


def test_a_store_in_format_1_still_works(snapshots):
    snapshots.store.mkdir(mode=0o700)
    subprocess.run([shutil.which("tar"), "--xattrs", "--xattrs-include=*", "-C", snapshots.store,
                    "-xzf", FIXTURES / "snapshot-store-1.tar.gz"], check=True)
    assert snapshots.names() == ["base", "child"]
    assert snapshots("gc", "--format", "json").json() == {"layers": 0, "containers": 1}
    look = "cat /data/file /data/link; ls /etc /root"
    assert snapshots.output("child", look) == "two\ntwo\n/etc:\npasswd\n\n/root:\nnew"
    snapshots("rm", "base")
    assert snapshots("gc", "--format", "json").json()["layers"] == 0
    assert snapshots.output("child", "cat /data/old") == "one"
