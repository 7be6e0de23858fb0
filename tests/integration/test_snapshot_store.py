"""Who gets a name, what is kept, and what a damaged record affects."""

import shutil
import subprocess

import pytest
from harness import eventually
from harness.bundle import new_id
from harness.snapshots import Snapshots, archive, entry


@pytest.fixture
def snapshots(bundle):
    return Snapshots(bundle)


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
