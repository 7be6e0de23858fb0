"""`snapshot push`, `pull` and `from=REFERENCE`, with Debian's docker-registry.

Logins and TLS are in test_registry_access.py."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import threading
import time

import pytest
from harness import RUNTIME, eventually
from harness.bundle import new_id
from harness.registry import MIB, Node, repository

pytest_plugins = ["harness.registry"]


def tool(*words):
    return subprocess.run([str(each) for each in words], check=True, stdout=subprocess.PIPE,
                          stdin=subprocess.DEVNULL, text=True).stdout


def layers_of(reference, server):
    return json.loads(tool("skopeo", "inspect", "--raw", "--authfile", server.auth_file,
                           f"docker://{reference}"))["layers"]


def test_a_chain_arrives_whole_over_tls_with_a_password(node, secure):
    node.make("parent", "mkdir /d; echo 1 >/d/a; echo 2 >/d/b; ln /d/b /d/c; rm /etc/group")
    node.make("child", "rm /d/a; chmod 700 /d; ln -s b /d/link", parent="parent")
    before, name = node.tree("child"), repository(secure)
    by_digest = node("push", "child", f"{name}:1").stdout.strip()
    assert by_digest.startswith(f"{name}@sha256:")
    node.move()
    pulled = node("pull", f"{name}:1", "copy").stdout.strip()
    assert node.tree("copy") == before
    assert len(node.inspect("copy")["layers"]) == 2
    assert node("pull", by_digest, "again").stdout.strip() == pulled
    node.refuses("pull", by_digest, "again", saying="exists")
    node.refuses("pull", f"{name}:2", "other", saying=[f"{name}:2", "manifest unknown"])


def test_an_ordinary_user_pushes_and_pulls(rootless_bundle, front):
    node, name = Node(rootless_bundle), repository(front)
    node.make("s", "mkdir /d; echo private >/d/f; chmod 0 /d/f /d")
    node("push", "s", name)
    node.move(pull=[{"repository": name}])
    rootless_bundle.grant("DAC_OVERRIDE")
    assert node.output(name, "cat /d/f") == "private"


def test_only_the_missing_layers_travel(node, front):
    name = repository(front)
    node.make_large("parent")
    node("push", "parent", f"{name}:1")
    assert sum(size for *_, size in front.take("PATCH")) > 3 * MIB
    node("push", "parent", f"{name}:again")
    assert front.take("PATCH") == []
    node.move()
    node("pull", f"{name}:1", "pulled")
    node.make("child", "echo small >/f", parent="pulled")
    front.requests.clear()
    node("push", "child", f"{name}:2")
    sizes = [size for *_, size in front.take("PATCH")]
    assert len(sizes) == 2 and sum(sizes) < 10_000  # Its own layer, and the config.
    node.move()
    node("pull", f"{name}:1", "parent")
    parent_blobs = {path for path, *_ in front.take("GET", "/blobs/")}
    node("pull", f"{name}:2", "child")
    child_blobs = {path for path, *_ in front.take("GET", "/blobs/")}
    assert len(child_blobs) == 2 and not child_blobs & parent_blobs
    assert node.output("child", "cat /f; wc -c </data").split() == ["small", str(3 * MIB)]


def test_skopeo_copies_a_snapshot(node, secure, tmp_path):
    node.make("s", "echo kept >/f")
    first, second = repository(secure), repository(secure)
    node("push", "s", first)
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--authfile", secure.auth_file]
    tool(*copy, f"docker://{first}", f"oci:{tmp_path}/layout:s")
    tool(*copy, f"oci:{tmp_path}/layout:s", f"docker://{second}")
    node.move()
    node("pull", second, "copy")
    assert node.output("copy", "cat /f") == "kept"


@pytest.mark.parametrize("elsewhere", [False, True], ids=["same registry", "another registry"])
def test_runc_runs_a_snapshot_on_its_base(node, bundle, secure, front, tmp_path, elsewhere):
    layout, base, image = tmp_path / "layout", repository(front if elsewhere else secure), \
        repository(secure)
    tool("umoci", "init", "--layout", layout)
    tool("umoci", "new", "--image", f"{layout}:base")
    tool("umoci", "insert", "--image", f"{layout}:base", bundle.rootfs, "/")
    tool("umoci", "config", "--image", f"{layout}:base", "--config.env", "WORD=base",
         "--config.cmd=sh", "--config.cmd=-c", "--config.cmd=echo $WORD $(cat /f) $(ls /etc/g*)")
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--authfile", secure.auth_file]
    tool(*copy, "--dest-tls-verify=false", "--format", "v2s2" if elsewhere else "oci",
         f"oci:{layout}:base", f"docker://{base}")
    node.make("s", "echo added >/f; mv /etc/group /etc/gone")
    node("push", "--base", base, "s", image)

    tool(*copy, f"docker://{image}", f"oci:{layout}:image")
    tool("umoci", "unpack", "--image", f"{layout}:image", tmp_path / "unpacked")
    config = json.loads((tmp_path / "unpacked/config.json").read_text())
    config["process"].update(terminal=False, rlimits=[])
    (tmp_path / "unpacked/config.json").write_text(json.dumps(config))
    assert tool("runc", "--root", tmp_path / "runc", "run", "--bundle", tmp_path / "unpacked",
                new_id()) == "base added /etc/gone\n"
    node.move()
    node.refuses("pull", base, "image", saying="an image, not a snapshot")
    node("pull", image, "copy")
    assert len(node.inspect("copy")["layers"]) == 1


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
def test_busy_answers_and_cut_connections_are_retried(node, front, ranges):
    name, content, seen = repository(front), node.make_large("s"), set()

    def interfere(each):
        step = (each.command, "blobs" in each.path, each.headers["Range"])
        if step in seen or each.command not in ("PATCH", "GET"):
            return each.answer(*each.ask_registry(without=() if ranges else ["Range"]))
        seen.add(step)
        if each.is_download and not each.headers["Range"]:
            status, headers, body = each.ask_registry()
            if len(body) < MIB:
                seen.remove(step)
            return each.answer(status, headers, body, MIB if len(body) > MIB else None)
        return each.answer(503)

    front.interfere = interfere
    node("push", "s", name)
    node.move()
    node("pull", name, "copy")
    assert node.data("copy") == content
    assert ("GET", True, f"bytes={MIB}-") in seen and ("PATCH", True, None) in seen


@pytest.mark.parametrize("damage", ["a bit", "another layer", "the manifest"])
def test_damage_in_the_registry_publishes_nothing(node, secure, damage):
    name, other = repository(secure), repository(secure)
    node.make_large(name[-12:])
    digest = node("push", name[-12:], name).stdout.strip().partition("@")[2]
    blob = secure.blob_file(layers_of(name, secure)[0]["digest"])
    if damage == "the manifest":
        blob, wrong = secure.blob_file(digest), secure.blob_file(digest).read_bytes() + b" "
    elif damage == "a bit":
        wrong = bytearray(blob.read_bytes())
        wrong[MIB] ^= 1
    else:
        # A valid archive of the same size, which only the digest tells from the right one.
        node.make_large(other[-12:], MIB)
        node("push", other[-12:], other)
        wrong = secure.blob_file(layers_of(other, secure)[0]["digest"]).read_bytes()
        padding = blob.stat().st_size - len(wrong) - 8
        wrong += b"\x50\x2a\x4d\x18" + padding.to_bytes(4, "little") + bytes(padding)
    right = blob.read_bytes()
    blob.write_bytes(wrong)
    node.move()
    node.refuses("pull", f"{name}@{digest}", "copy", saying="damaged")
    eventually(lambda: node.contents("tmp") == [], "the draft's removal")
    assert node.names() == [] and node.contents("layers") == []
    blob.write_bytes(right)
    node("pull", name, "copy")


def test_a_pull_that_is_killed_at_any_moment_can_be_repeated(node, front, runtime, pytestconfig):
    name, content = repository(front), node.make_large("parent")
    node.make("child", "echo second >/f", parent="parent")
    node("push", "child", name)
    node.move()
    began = time.monotonic()
    node("pull", name, "copy")
    duration, chance = time.monotonic() - began, random.Random(pytestconfig.option.seed)
    for turn in range(200 if pytestconfig.option.full else 10):
        node.move()
        pull = runtime.popen("snapshot", "pull", name, "copy", start_new_session=True,
                             stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(chance.uniform(0, duration))
        (os.killpg if turn % 2 else os.kill)(pull.pid, signal.SIGKILL)
        pull.wait()
        if node.names() == []:
            node("pull", name, "copy")
        eventually(lambda: not runtime.new_processes(), "the importer's end")
        node("gc")
        layers = node.inspect("copy")["layers"]
        assert sorted(layers) == node.contents("layers") and node.contents("tmp") == []
        files = [node.store / "local/layers" / each / "fs" for each in layers]
        assert (files[0] / "f").read_text() == "second\n"
        assert (files[1] / "data").read_bytes() == content
        shutil.rmtree(node.store)


def test_an_annotation_pulls_only_what_is_granted(node, bundle, front):
    name = repository(front)
    node.make("s", "echo shared >/f")
    node("push", "s", name)
    bundle.annotations["io.kubernetes.cri.sandbox-namespace"] = "ci"
    front.requests.clear()
    for grant in ({"repository": f"{front.host}/tea/*"}, {"repository": name[:-1]},
                  {"repository": name, "namespaces": ["other"]}):
        node.move(engine="containerd", pull=[grant])
        node.annotate(f"from={name} ephemeral").refused("not granted", "registries.pull")
    assert front.requests == []
    node.move(engine="containerd", pull=[{"repository": f"{front.host}/team/*",
                                          "namespaces": ["ci"]}])
    assert node.output(name, "cat /f") == "shared"
    node.annotate(f"from={name}:absent ephemeral").refused(f"{name}:absent", "404")


def test_fifty_containers_cause_one_download(node, bundle, front, runtime):
    name = repository(front)
    node.make_large("s")
    by_digest = node("push", "s", name).stdout.strip()
    node.move(pull=[{"repository": name}])
    folder = node.annotate(f"from={name} ephemeral").write(["test", "-s", "/data"])
    front.requests.clear()
    jobs = [runtime.popen("run", "--bundle", folder, new_id()) for _ in range(50)]
    assert [job.wait() for job in jobs] == [0] * 50
    assert len(front.take("GET", "/blobs/")) == 2  # The layer, and the config.
    assert node.output(by_digest, "wc -c </data") == str(3 * MIB)
    assert front.requests == []


def test_the_pushing_node_needs_no_network_for_the_digest(node, front):
    node.make_large("s", 1)
    by_digest = node("push", "s", repository(front)).stdout.strip()
    front.requests.clear()
    assert node("pull", by_digest, "again").stdout.strip() == node.inspect("s")["id"]
    assert front.requests == []


def test_a_restart_keeps_the_snapshot_that_its_tag_named(node, front):
    name, id = repository(front), new_id()
    for word in "old", "new":
        node.make(word, f"echo {word} >/f")
    node("push", "old", name)
    node.configure(pull=[{"repository": name}])
    node.annotate(f"from={name}").run("echo kept >>/f", id=id)
    node("push", "new", name)
    assert node.annotate(f"from={name}").output("cat /f", id=id).split() == ["old", "kept"]
    assert node.output(name, "cat /f") == "new"


def test_pulled_layers_count_towards_the_limit_and_are_evicted(node, front):
    first, second = repository(front), repository(front)
    for name in first, second:
        node.make_large(name[-12:])
        node("push", name[-12:], name)
    node.move(max_bytes=5 * MIB, pull=[{"repository": f"{front.host}/*"}])
    user = node.annotate(f"from={first} ephemeral").start(["sleep", "3600"])
    node.annotate(f"from={second} ephemeral").refused("maxBytes")
    user.delete()
    assert node.output(second, "wc -c </data") == str(3 * MIB)
    assert len(node.contents("layers")) == 1


def test_a_stalled_download_delays_no_save(node, front, runtime):
    name, content = repository(front), node.make_large("s")
    node("push", "s", name)
    node.move(max_bytes=2 * MIB)
    node.refuses("pull", name, "copy", saying=["3.0 MiB", "maxBytes"])
    node.move(max_bytes=5 * MIB)
    stalled, resumed = threading.Event(), threading.Event()

    def interfere(each):
        answer = each.ask_registry()
        if len(answer[2]) > MIB:
            stalled.set()
            resumed.wait()
        return each.answer(*answer)

    front.interfere = interfere
    pull = runtime.popen("snapshot", "pull", name, "copy", stdout=subprocess.DEVNULL)
    try:
        eventually(stalled.is_set, "the download")
        node.make("other", "touch /f")
        assert pull.poll() is None
    finally:
        resumed.set()
    assert pull.wait() == 0 and node.data("copy") == content


def test_a_snapshot_that_is_evicted_before_its_container_starts_is_pulled_again(node, front,
                                                                                runtime):
    name = repository(front)
    node.make("s", "echo shared >/f")
    node("push", "s", name)
    node.move(pull=[{"repository": name}])
    # The runtime finds its companion beside itself. This one runs gc after its first pull.
    real, folder = RUNTIME.with_name("stockade-snapshot"), runtime.folder / "bin"
    folder.mkdir()
    gc = shlex.join(map(str, runtime.argv("snapshot", "gc")))
    (folder / real.name).write_text(
        f'#!/bin/sh\n{real} "$@" || exit\n[ -e {folder}/gc ] || {gc} >{folder}/gc\n')
    (folder / real.name).chmod(0o755)
    runtime.program = shutil.copy(RUNTIME, folder)
    assert node.output(name, "cat /f") == "shared"
    assert "removed 1 layer" in (folder / "gc").read_text()
