"""What survives a save, an export and an import, and what an archive may not do."""

import gzip
import os
import pty
import shutil
import stat
import struct
import subprocess
import tarfile

import pytest
from harness import eventually
from harness.churn import ACL, NAMES, NET_RAW, Churn
from harness.snapshots import (Snapshots, apply_with_umoci, archive, describe, entry, root_of,
                               seeds)

pytest_plugins = ["harness.snapshots"]


def test_random_changes_survive_save_export_and_import(make_bundle, tmp_path, pytestconfig):
    for seed in seeds(pytestconfig):
        folder = tmp_path / f"seed{seed}"
        folder.mkdir()
        snapshots = Snapshots(make_bundle(), folder / "store")
        Churn(seed, snapshots.bundle.rootfs).run(100)
        # An overlay splits the hard links of a file that it copies up.
        subprocess.run(["cp", "-a", "--no-preserve=links", "-T", snapshots.bundle.rootfs,
                        folder / "image"], check=True)
        snapshots.bundle.config["root"]["path"] = str(folder / "image")
        words = "on"
        for layer, suffix in enumerate([".tar.gz", ".tar.zst", ".tar"]):
            container = snapshots.annotate(words).start()
            Churn(seed + 1 + layer, root_of(container)).run(70)
            expected, dense = describe(root_of(container)), describe(root_of(container), False)
            snapshots("save", container.id, f"copied{layer}")
            container.delete()
            snapshots("save", container.id, f"renamed{layer}")
            snapshots("export", f"renamed{layer}", folder / f"layer{suffix}")
            snapshots("import", folder / f"layer{suffix}", f"imported{layer}")
            for name in "copied", "renamed":
                assert snapshots.tree(f"{name}{layer}") == expected, (seed, name, layer)
            # An import also makes holes of zeros that were data.
            assert snapshots.tree(f"imported{layer}", False) == dense, (seed, layer)
            words = f"from={'copied' if layer else 'renamed'}{layer}"

        subprocess.run(["tar", "--format=pax", "--xattrs", "--xattrs-include=*", "-C",
                        folder / "image", "-cf", folder / "image.tar", "."], check=True)
        applied = describe(apply_with_umoci(folder, folder / "image.tar", folder / "layer.tar"),
                           False)
        assert applied == dense, seed
        shutil.rmtree(folder)


def test_random_changes_survive_a_save_from_an_engines_overlay(make_bundle, mount, pytestconfig):
    for seed in seeds(pytestconfig):
        bundle = make_bundle()
        snapshots = Snapshots(bundle)
        Churn(seed, bundle.rootfs).run(100)
        image, upper, work = (bundle.path / name for name in ("image", "upper", "work"))
        subprocess.run(["cp", "-a", "--no-preserve=links", bundle.rootfs, image], check=True)
        upper.mkdir()
        work.mkdir()
        mount(bundle.rootfs, "overlay", "overlay",
              data=f"lowerdir={image},upperdir={upper},workdir={work},metacopy=on,redirect_dir=on")
        container = bundle.start()
        Churn(seed + 1, bundle.rootfs).run(150)
        snapshots("save", container.id, f"s{seed}")
        bundle.config["root"]["path"] = "image"
        assert snapshots.tree(f"s{seed}") == describe(bundle.rootfs), seed


def test_paths_beyond_path_max_and_odd_attributes_survive(snapshots, tmp_path):
    container = snapshots.annotate("on").start()
    odd = {"user.a=b %\u00e9": b"\0\n", "user.empty": b""}
    for name, value in odd.items():
        os.setxattr(root_of(container) / "etc", name, value)
    descend = "for i in $(seq 30); do mkdir -p {0}; cd -P {0}; done; ".format("d" * 200)
    container.exec(descend + "echo deep > f; ln f /near")
    snapshots("save", container.id, "s")
    snapshots("export", "s", tmp_path / "s.tar")
    snapshots("import", tmp_path / "s.tar", "t")
    other = snapshots.annotate("from=t").start()
    assert other.exec(descend + "cat f; stat -c %h f").stdout == "deep\n2\n"
    etc = root_of(other) / "etc"
    assert {name: os.getxattr(etc, name) for name in os.listxattr(etc)
            if name.startswith("user.")} == odd


def test_gnu_tar_unpacks_any_name_without_a_warning(snapshots, tmp_path):
    container = snapshots.annotate("on").start()
    work = root_of(container) / "work"
    work.mkdir()
    for name in map(os.fsdecode, NAMES):
        (work / name).write_text("data")
        os.setxattr(work / name, "user.a", b"\0\n=")
        os.symlink(name, work / f"{name}.soft")
        os.link(work / name, work / f"{name}.hard")
        with open(work / f"{name}.holes", "wb") as file:
            file.truncate(1 << 20)
    snapshots("save", container.id, "s")
    snapshots("export", "s", tmp_path / "s.tar")
    for locale in "C", "C.UTF-8":
        (tmp_path / locale).mkdir()
        result = subprocess.run(["tar", "--xattrs", "--warning=no-timestamp", "-C",
                                 tmp_path / locale, "-xf", tmp_path / "s.tar"],
                                capture_output=True, env={**os.environ, "LC_ALL": locale})
        assert (result.returncode, result.stderr) == (0, b"")
        assert describe(tmp_path / locale / "work", False) == describe(work, False)
    snapshots("import", tmp_path / "s.tar", "t")
    assert snapshots.tree("t") == describe(root_of(container))


def test_ids_in_capabilities_and_acls_follow_the_mapping(snapshots, tmp_path):
    container = snapshots.annotate("on").start()
    os.setxattr(root_of(container) / "etc/passwd", "security.capability", NET_RAW)
    os.setxattr(root_of(container) / "etc/passwd", "system.posix_acl_access", ACL)
    snapshots("save", container.id, "s")
    snapshots("export", "s", tmp_path / "s.tar")
    id = snapshots("import", "--uidmap", "0:100000:65536", tmp_path / "s.tar", "t").stdout.strip()
    stored = snapshots.store / "local/layers" / id / "fs/etc/passwd"
    assert os.getxattr(stored, "security.capability")[20:] == struct.pack("<I", 100000)
    assert struct.pack("<I", 101234) in os.getxattr(stored, "system.posix_acl_access")
    snapshots("export", "t", tmp_path / "t.tar")
    assert (tmp_path / "t.tar").read_bytes() == (tmp_path / "s.tar").read_bytes()


def test_what_only_a_save_can_hold(snapshots, tmp_path):
    container = snapshots.annotate("on").start()
    os.mknod(root_of(container) / "device", stat.S_IFBLK | 0o600, os.makedev(240, 1))
    os.mknod(root_of(container) / "socket", stat.S_IFSOCK | 0o600)
    snapshots("save", container.id, "nodes")
    assert "socket" in snapshots("export", "nodes", tmp_path / "nodes.tar").stderr
    container.exec("touch /.wh.name")
    snapshots("save", container.id, "s")
    assert snapshots.tree("s") == describe(root_of(container))
    # libarchive 3.6 does not free the buffer of an archive that is given up.
    snapshots.runtime.env["LSAN_OPTIONS"] = "detect_leaks=0"
    snapshots.refuses("export", "s", tmp_path / "s.tar", saying="/.wh.name")
    assert not (tmp_path / "s.tar").exists() and list(tmp_path.glob(".draft*")) == []


@pytest.mark.parametrize("name, magic", [("a.tar", b"PaxHeader/"), ("a.tgz", b"\x1f\x8b"),
                                         ("a.tar.zst", b"\x28\xb5\x2f\xfd")])
def test_the_suffix_chooses_the_compression(snapshots, tmp_path, name, magic):
    snapshots("import", "-", "s", input=archive(entry("f")))
    snapshots("export", "s", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_a_pipe_leads_from_export_to_import(snapshots):
    snapshots.make("s", "echo piped > /f")
    with snapshots.runtime.popen("snapshot", "export", "s", "-", stdout=subprocess.PIPE) as export:
        snapshots("import", "-", "t", stdin=export.stdout)
    assert snapshots.output("t", "cat /f") == "piped"


def test_a_long_copy_shows_progress_on_a_terminal(snapshots):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    content = archive(entry("f", bytes(32 << 20)))
    process = snapshots.runtime.popen("snapshot", "import", "-", "s", stdin=subprocess.PIPE,
                                      stdout=subprocess.DEVNULL, stderr=theirs)
    sent = 0

    def feed_and_look():
        nonlocal sent
        sent += process.stdin.write(content[sent:sent + 65536])
        process.stdin.flush()
        try:
            return os.read(ours, 4096)
        except BlockingIOError:
            return None

    assert b"importing" in eventually(feed_and_look, "the progress bar")
    process.communicate(content[sent:])
    assert process.returncode == 0
    os.close(ours)
    os.close(theirs)


def test_whiteouts_concern_only_the_layers_below(snapshots):
    snapshots("import", "-", "s", input=archive(
        entry(".wh.etc"), entry("etc/new"), entry("kept"), entry(".wh.kept"), entry(".wh.root"),
        entry("fresh/.wh.nothing"), entry("twice/x"), entry("/twice", b"last"), entry("\u00e9")))
    look = "ls -A /etc /fresh /kept /\u00e9 | wc -l; ls /etc; cat /twice; test ! -e /root"
    assert snapshots.output("s", look) == "7\nnew\nlast"


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


BAD_ARCHIVES = {
    "dots": (lambda out: archive(entry("../" * 5 + "outside/new")), "'..'"),
    "file as parent": (lambda out: archive(entry("f"), entry("f/new")), "not a directory"),
    "link loop": (lambda out: archive(symlink("l", "l"), entry("l/new")), "symbolic links"),
    "hard link by dots": (lambda out: archive(hard_link("h", "../" * 5 + "outside/canary")),
                          "'..'"),
    "hard link by link": (lambda out: archive(symlink("l", out), hard_link("h", "l/canary")),
                          "no such file"),
    "absolute hard link": (lambda out: archive(hard_link("h", out / "canary")), "no such file"),
    "deleted parent": (lambda out: archive(entry("d/.wh...")), "deletes no file"),
    "root as link": (lambda out: archive(symlink(".", out)), "must be a directory"),
    "too deep": (lambda out: archive(entry("d/" * 3000 + "f")), "deeper"),
    "cut short": (lambda out: archive(entry("f", bytes(9000)))[:4000], "archive"),
    "cut between files": (lambda out: archive(entry("a"), entry("b"))[:512], "no end mark"),
    "cut, then packed": (lambda out: gzip.compress(archive(entry("a", b"xyz"))[:514]),
                         "inside an entry"),
    "cut header, packed": (lambda out: gzip.compress(archive(entry("a"))[:400]), "inside an entry"),
    "wrong gzip CRC": (lambda out: gzip.compress(archive(entry("a")))[:-8] + bytes(8), "damaged"),
    "cut gzip": (lambda out: gzip.compress(archive(entry("f", bytes(9000))))[:60], "archive"),
    "no archive": (lambda out: b"hello" * 500, "archive"),
    "empty": (lambda out: b"", "archive"),
}


@pytest.fixture
def outside(tmp_path):
    """A folder beside the store, which the test must leave as it is."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "canary").write_text("secret")
    before = describe(folder)
    yield folder
    assert describe(folder) == before and (folder / "canary").stat().st_nlink == 1


@pytest.mark.parametrize("case", BAD_ARCHIVES)
def test_a_bad_archive_is_refused(snapshots, outside, case):
    make, phrase = BAD_ARCHIVES[case]
    (outside.parent / "bad.tar").write_bytes(make(outside))
    snapshots.refuses("import", outside.parent / "bad.tar", "s", saying=phrase)
    assert snapshots.names() == snapshots.contents("tmp") == snapshots.contents("layers") == []


def test_links_are_never_followed(snapshots, outside, tmp_path):
    snapshots("import", "-", "s", input=archive(
        symlink("file", outside / "canary"), entry("file", b"replaced"),
        entry("dir", type=tarfile.DIRTYPE, mode=0), symlink("dir", outside),
        entry(str(outside / "new")), entry("dir/through"), entry("dir/.wh.canary"),
        symlink("up", "../../../../../outside"), entry("up/through")))
    container = snapshots.annotate("from=s").start()
    container.exec(f"ls {outside}/through /outside/through")
    container.exec(f"ln -s {outside}/canary /leak; mkfifo /fifo")
    snapshots("save", container.id, "t")
    snapshots("export", "t", tmp_path / "t.tar")
    assert b"secret" not in (tmp_path / "t.tar").read_bytes()
