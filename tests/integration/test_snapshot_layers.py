"""Other programs' layers in our store, damaged archives, and exports of a difference."""

import gzip
import os
import random
import subprocess
import tarfile

import pytest
from harness.snapshots import (Snapshots, apply_with_umoci, archive, describe, entry, root_of,
                               seeds)

pytest_plugins = ["harness.snapshots"]

DIRECTORY = tarfile.DIRTYPE


def zstd(content):
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz", ".tar.zst"])
def test_damage_to_an_export_fails_the_import(snapshots, tmp_path, pytestconfig, suffix):
    snapshots.make("s", "head -c 200000 /dev/urandom > /f; seq 9000 > /g")
    snapshots("export", "s", tmp_path / f"s{suffix}")
    whole = (tmp_path / f"s{suffix}").read_bytes()
    rng = random.Random(pytestconfig.option.seed)
    for _ in range(200 if pytestconfig.option.full else 4):
        # No checksum covers the fields of a compression's header, which do not affect the files.
        at = rng.randrange(10, len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1:]
        for damaged in flipped, whole[:at], whole[:at] + bytes(len(whole) - at):
            if damaged != whole:
                snapshots.refuses("import", "-", "t", input=damaged)
    assert snapshots.names() == ["s"] and snapshots.contents("tmp") == []
    snapshots("import", "-", "t", input=whole)


PLAIN = archive(entry("a", b"one\n"), entry("f", b"two\n"))
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x03\0\0\0abc"


@pytest.mark.parametrize("content", [
    gzip.compress(PLAIN[:700]) + gzip.compress(PLAIN[700:]), gzip.compress(PLAIN) + bytes(999),
    gzip.compress(PLAIN[:2048]), gzip.compress(PLAIN[:1540]),
    SKIPPABLE_FRAME + zstd(PLAIN[:700]) + zstd(PLAIN[700:]) + SKIPPABLE_FRAME],
    ids=["members", "padded", "no end mark", "no padding", "frames"])
def test_a_whole_compressed_stream_is_accepted(snapshots, content):
    snapshots("import", "-", "s", input=content)
    assert snapshots.output("s", "cat /a /f") == "one\ntwo"


def test_a_deep_path_costs_a_few_calls_for_each_directory(snapshots, tmp_path):
    snapshots.runtime.wrapper = ["strace", "-o", tmp_path / "trace", "--trace=openat,openat2"]
    snapshots("import", "-", "s", input=archive(entry("d/" * 300 + "f")))
    snapshots.runtime.wrapper = []
    assert len((tmp_path / "trace").read_text().splitlines()) < 300 * 10


def test_an_empty_layer_is_imported_and_exported(snapshots, tmp_path):
    snapshots("import", "-", "s", input=archive())
    snapshots("export", "s", tmp_path / "s.tar.gz")
    snapshots("import", tmp_path / "s.tar.gz", "t")
    assert snapshots("diff", "t").stdout == snapshots.output("t", "true") == ""


def test_harmless_leftovers_are_left_out(snapshots):
    def with_xattr(name, xattr, **fields):
        return entry(name, pax_headers={f"SCHILY.xattr.{xattr}": "y"}, mode=0o755, **fields)

    result = snapshots("import", "-", "s", input=archive(
        entry(".wh..wh..opq"), entry(".wh..wh.aufs"), entry(".wh..wh.plnk/12.34"),
        entry("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("null2", type=tarfile.LNKTYPE, linkname="null"),
        entry("etc/group", type=tarfile.CHRTYPE), with_xattr("mac", "com.apple.provenance"),
        with_xattr("bin", "user.overlay.opaque", type=DIRECTORY),
        with_xattr("etc", "trusted.overlay.opaque", type=DIRECTORY),
        with_xattr("link", "user.a", type=tarfile.SYMTYPE, linkname="mac"),
        entry("twice", b"2"), entry("twice", type=tarfile.LNKTYPE, linkname="twice"),
        entry("x/../y")))
    assert len(result.stderr.splitlines()) == 5 and "devices: 'null' and 1 more" in result.stderr
    assert snapshots.output("s", "ls /etc; cat /link /y /twice; ! ls /null || ls /null2") == (
        "passwd\n2")


@pytest.mark.parametrize("entries", [
    [entry("manifest.json", b'[{"Config":"a.json","Layers":["a.tar"]}]'), entry("a.tar")],
    [entry("oci-layout"), entry("index.json"), entry("blobs/sha256/a")]], ids=["docker", "oci"])
def test_a_whole_image_is_refused_with_advice(snapshots, entries):
    snapshots.refuses("import", "-", "s", input=archive(*entries), saying="podman load")
    snapshots("import", "-", "s", input=archive(entry("manifest.json", b"{}"), *entries[1:]))


@pytest.mark.parametrize("user", ["bundle", "rootless_bundle"])
def test_a_directory_that_a_layer_does_not_list_keeps_its_attributes(request, user):
    snapshots = Snapshots(request.getfixturevalue(user))
    (snapshots.bundle.rootfs / "etc").chmod(0o711)
    snapshots.bundle.rootfs.chmod(0o751)
    snapshots("import", "-", "s", input=archive(
        entry(".", type=DIRECTORY, mode=0o700, uname="root"), entry("tmp/a/f"), entry("etc/f"),
        entry("own", type=DIRECTORY, mode=0o750)))
    snapshots("import", "--parent=s", "-", "child", input=archive(entry("own/f"), entry("tmp/g")))
    snapshots.make("saved", "touch /etc/g", "child")
    snapshots("export", "child", "child.tar")
    snapshots("import", "child.tar", "again")
    for name in "s", "child", "saved", "again":
        assert snapshots.output(name, "stat -c %a / /tmp /tmp/a /etc /own").split() == [
            "751", "1777", "755", "711", "750"], name


def random_layer(rng, known):
    """Entries as builders write them. `known` has the kind of each path so far, and is updated."""
    entries, own = [], set()

    def forget(path, itself=True):
        for each in list(known):
            if each.startswith(path + "/") or (itself and each == path):
                del known[each]

    for _ in range(25):
        parent = rng.choice([path for path, kind in known.items() if kind == "directory"])
        path = f"{parent}/{rng.choice('abcd')}"
        if any(each == path or each.startswith(path + "/") for each in own):
            continue
        own.add(path)
        fields = {"mode": rng.choice([0o700, 0o755, 0o1777, 0o4755]), "uid": rng.choice([0, 7]),
                  "gid": rng.choice([0, 8]), "mtime": rng.randrange(1 << 30)}
        kind = rng.choice(["directory"] * 3 + ["opaque", "file", "file", "link", "deletion",
                                               "hard link", "unlisted"])
        if kind in ("directory", "opaque"):
            entries.append(entry(path, type=DIRECTORY, **fields))
            if kind == "opaque":
                entries.append(entry(f"{path}/.wh..wh..opq"))
                forget(path)
            known[path] = "directory"
        elif kind == "unlisted" and known.get(path, "directory") == "directory":
            entries.append(entry(f"{path}/f{len(entries)}", b"inner", **fields))
            known[path] = "directory"
        else:
            forget(path)
            if kind == "deletion":
                entries.append(entry(f"{parent}/.wh.{path[-1]}"))
                continue
            known[path] = "file"
            if kind == "link":
                entries.append(entry(path, type=tarfile.SYMTYPE, linkname="../x", **fields))
                continue
            fields["pax_headers"] = rng.choice([{}, {"SCHILY.xattr.user.a": "1"}])
            entries.append(entry(path, rng.randbytes(9) + bytes(rng.choice([0, 9000])), **fields))
            if kind == "hard link":
                entries.append(entry(f"{parent}/h{rng.getrandbits(40)}", type=tarfile.LNKTYPE,
                                     linkname=path, **fields))
    return entries


def without_directory_times(described):
    return {path: {key: value for key, value in facts.items() if key != "mtime" or "size" in facts}
            for path, facts in described.items()}


def test_umoci_and_import_make_the_same_tree_from_random_layers(make_bundle, tmp_path,
                                                                pytestconfig):
    for seed in seeds(pytestconfig):
        rng, known, folder = random.Random(seed), {"work": "directory"}, tmp_path / str(seed)
        folder.mkdir()
        snapshots = Snapshots(make_bundle(), folder / "store")
        layers = [folder / f"{n}.tar" for n in range(4)]
        for layer in layers:
            first = [entry("work", type=DIRECTORY, mode=0o751)] if layer == layers[0] else []
            layer.write_bytes(archive(*first, *random_layer(rng, known)))
        (apply_with_umoci(folder / "image", layers[0]) / "work").rename(
            snapshots.bundle.rootfs / "work")
        for n in 1, 2, 3:
            snapshots("import", *([f"--parent=s{n - 1}"] if n > 1 else []), layers[n], f"s{n}")
        container = snapshots.annotate("from=s3 ephemeral").start(["sleep", "3600"])
        ours = without_directory_times(describe(root_of(container) / "work", False))
        container.delete()
        snapshots("export", "s3", folder / "ours.tar")
        for name, stack in ("theirs", layers), ("exported", [layers[0], folder / "ours.tar"]):
            applied = describe(apply_with_umoci(folder / name, *stack) / "work", False)
            assert without_directory_times(applied) == ours, (seed, name)


def test_holes_are_exported_as_zeros_and_made_again(snapshots, tmp_path):
    snapshots.make("s", "truncate -s 4M /f; echo end >> /f; truncate -s 8M /f")
    snapshots("export", "s", tmp_path / "s.tar")
    with tarfile.open(tmp_path / "s.tar") as tar:
        assert not any(member.issparse() for member in tar)
    id = snapshots("import", tmp_path / "s.tar", "t").stdout.strip()
    status = os.stat(snapshots.store / "local/layers" / id / "fs/f")
    assert status.st_size == 8 << 20 and status.st_blocks * 512 < 1 << 20


@pytest.mark.parametrize("kind", ["child", "later save"])
def test_an_export_since_an_older_snapshot_has_only_the_difference(snapshots, tmp_path, kind):
    container = snapshots.annotate("ephemeral").start()
    container.exec("mkdir -p /a/b /c /d; echo 1 | tee /a/b/edit /a/same /c/same /temp /d/x")
    snapshots("save", container.id, "old")
    if kind == "child":
        container = snapshots.annotate("from=old ephemeral").start()
    container.exec("echo 2 > /a/b/edit; rm -r /temp /etc/group /d; echo 2 > /d")
    snapshots("save", container.id, "new")
    snapshots("export", "--since=old", "new", tmp_path / "since.tar")
    with tarfile.open(tmp_path / "since.tar") as tar:
        assert tar.getnames() == [".", "a", "a/b", "a/b/edit", "d", "etc", "etc/.wh.group",
                                  ".wh.temp"]
    snapshots("import", "--parent=old", tmp_path / "since.tar", "again")
    assert snapshots.tree("again") == snapshots.tree("new")


def test_an_export_since_an_unrelated_snapshot_is_refused(snapshots, tmp_path):
    snapshots.make("one", "echo > /etc/passwd")
    snapshots.make("other", "echo > /f")
    snapshots.refuses("export", "--since=one", "other", tmp_path / "s.tar", saying="'/etc'")
    assert not (tmp_path / "s.tar").exists()
