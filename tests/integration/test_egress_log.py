"""The egress log loses no line without counting it, keeps to its limits, and drafts policies."""

import contextlib
import json
import os
import subprocess
import time

import pytest

from harness import eventually
from harness.egress import Pod, configure, events, net

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

API = "api.example.com"
DAY = 24 * 60 * 60


def log_of(container):
    return container.runtime.folder / f"logs/{container.id}.egress.jsonl"


def deny(pod, count):
    """Has that many lines logged, or counted."""
    for number in range(count):
        pod.ask(f"n{number}.test")
    return pod.events()


def accounted(lines):
    return sum(line.get("skipped", 1) for line in lines)


@pytest.mark.parametrize("room_returns", [True, False])
def test_a_full_disk(pod, runtime, mount, room_returns):
    logs = mount(runtime.folder / "logs", data="size=64k")
    container = pod.start("none")
    with contextlib.suppress(OSError), open(logs / "hog", "wb", 0) as hog:
        while True:
            hog.write(bytes(4096))
    assert len(deny(pod, 90)) < 90
    if room_returns:
        (logs / "hog").unlink()
        assert "no space" in pod.await_event(kind="skipped")["reason"]
    container.delete()
    assert accounted(events(runtime, container.id)) == 90


def test_a_failed_rotation(pod, runtime):
    configure(runtime, logMaxBytes=8192)
    container = pod.start("none")
    os.mkdir(f"{log_of(container)}.1")
    deny(pod, 70)
    container.delete()
    lines = events(runtime, container.id)
    assert accounted(lines) == 70
    assert any("rotate the log" in line["reason"] for line in lines)
    assert log_of(container).stat().st_size <= 8192


@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_removed_log_is_made_again(pod, what):
    container = pod.start("none")
    deny(pod, 3)
    log_of(container).unlink()
    if what == "folder":
        log_of(container).parent.rmdir()
    assert [(line["kind"], line.get("skipped")) for line in deny(pod, 2)] == [
        ("skipped", 3), ("dns", None), ("dns", None)]


def test_a_removed_log_is_counted_without_a_further_line(pod):
    container = pod.start("none")
    deny(pod, 3)
    log_of(container).unlink()
    assert [(line["kind"], line["skipped"]) for line in pod.events()] == [("skipped", 3)]


def test_a_log_that_was_moved_away_is_not_counted_as_lost(pod):
    container = pod.start("none")
    deny(pod, 3)
    moved = log_of(container).rename(container.runtime.folder / "archive")
    assert accounted(deny(pod, 2)) == 2 and len(moved.read_text().splitlines()) == 3


@pytest.mark.parametrize("damage", [b"garbage\n", b'{"version":1,"ti', b"\0" * 5000, b"[]\n",
                                    b"\xff" * 20_000 + b"\n", b'{"version":1,"verdict":7}\n'],
                         ids=["text", "cut", "zeros", "array", "long", "type"])
def test_a_damaged_line_costs_only_itself(pod, runtime, damage):
    bundle = pod.bundle(API)
    pod.container = container = bundle.start()
    pod.get(API)
    pod.await_event(name=API)
    container.delete()
    line = log_of(container).read_bytes()
    log_of(container).write_bytes(damage + line + damage + line + b'{"version":1,"time":"20')
    bundle.run("nslookup -type=a last.test; true", id=container.id)
    assert [event.get("name") or event["skipped"] for event in events(runtime, container.id)] == [
        1, API, 1, API, 1, "last.test"]
    draft = runtime("egress", "suggest", container.id)
    assert draft.stdout == f"{API}:80\n" and "lacks 3 of its lines" in draft.stderr
    assert "a damaged line" in runtime("egress", "log", container.id).stdout


def test_a_follower_gets_each_line_once_across_rotations(pod, runtime, background):
    configure(runtime, logMaxBytes=4096)
    container = pod.start("none")
    follower = background(runtime.popen("egress", "log", "-f", "--format", "json", container.id,
                                        stdout=subprocess.PIPE, text=True))
    for batch in range(5):
        names = [f"b{batch}n{number}.test" for number in range(7)]
        for name in names:
            pod.ask(name)
        assert [json.loads(follower.stdout.readline())["name"] for _ in names] == names
    container.delete()
    assert follower.stdout.read() == ""


def test_records_carry_the_engines_names(pod):
    for keys in (["io.kubernetes.cri.container-name", "io.kubernetes.cri.sandbox-name",
                  "io.kubernetes.cri.sandbox-namespace", "io.kubernetes.cri.image-name"],
                 ["io.kubernetes.container.name", "io.kubernetes.pod.name",
                  "io.kubernetes.pod.namespace", "io.kubernetes.cri-o.ImageName"]):
        bundle = pod.bundle("none")
        bundle.annotations.update(zip(keys, ["app", "web-0", "team", 'image"\x1b[2J']))
        pod.container = bundle.start()
        [line] = deny(pod, 1)
        assert [line[key] for key in ("containerName", "pod", "podNamespace", "image")] == [
            "app", "web-0", "team", 'image"\\x1b[2J']
        pod.container.delete()


def test_all_logs_are_merged_by_time(pod, internet, make_bundle, runtime, background):
    pods = [pod, Pod(internet, make_bundle)]
    ids = [each.start("none").id for each in pods]
    pod.bundle().run("true")  # Its link to the pod's log must not repeat the lines.
    for number in range(6):
        pods[number % 2].ask(f"n{number}.test")
        pods[number % 2].await_event(name=f"n{number}.test")
    pods[1].container.delete()
    (runtime.folder / "logs/a-later-release.egress.jsonl").write_text('{"version": 99}\n')
    lines = runtime("egress", "log", "--all", "--format", "json").stdout.splitlines()
    assert [(line["container"], line["name"]) for line in map(json.loads, lines)] == [
        (ids[number % 2], f"n{number}.test") for number in range(6)]

    follower = background(runtime.popen("egress", "log", "--all", "--follow",
                                        stdout=subprocess.PIPE, text=True))
    assert [follower.stdout.readline().split()[1] for _ in range(7)] == ["CONTAINER", *ids * 3]
    later = pods[1].start("none")
    pods[1].ask("later.test")
    assert follower.stdout.readline().split()[1:5] == [later.id, "deny", "dns", "later.test"]
    runtime.refuses("egress", "log", saying="either")
    runtime.refuses("egress", "log", "--all", later.id, saying="either")


def test_logs_have_an_age_and_a_total_limit(pod, runtime):
    logs = runtime.folder / "logs"
    (logs / "landlock").mkdir(parents=True)
    ages = {"ancient.egress.jsonl": 40, "landlock/ancient": 40, "in-use.egress.jsonl": 40,
            "not-ours.txt": 40, "older.egress.jsonl.1": 3, "old.landlock.jsonl": 2,
            "new.egress.jsonl": 1}
    for name, days in ages.items():
        (logs / name).write_bytes(b"\n" * 1000)
        os.utime(logs / name, (0, time.time() - days * DAY))
    (logs / "joiner.egress.jsonl").symlink_to(logs / "ancient.egress.jsonl")

    def left_after(**settings):
        configure(runtime, **settings)
        with open(logs / "in-use.egress.jsonl", "a"):
            pod.bundle("none").run("true")
        return {str(file.relative_to(logs)) for file in logs.rglob("*") if not file.is_dir()}

    assert left_after(logMaxAgeDays=0, logTotalBytes=0) == {*ages, "joiner.egress.jsonl"}
    assert left_after(logMaxAgeDays=30) == set(ages) - {"ancient.egress.jsonl", "landlock/ancient"}
    assert left_after(logTotalBytes=2500) == {"in-use.egress.jsonl", "not-ours.txt",
                                              "new.egress.jsonl"}


def test_a_running_proxy_keeps_the_total_limit(pod, runtime):
    configure(runtime, logMaxBytes=4096, logTotalBytes=6000)
    pod.start("none")
    deny(pod, 1)
    (other := runtime.folder / "logs/other.egress.jsonl").write_bytes(b"\n" * 5000)
    os.utime(other, (0, time.time() - DAY))
    deny(pod, 30)
    eventually(lambda: not other.exists())


def test_a_draft_by_method_and_path_replays_its_job(pod, runtime):
    job = (f"curl -fsS https://{API}/ 'https://{API}/quiet?key=hush' >/dev/null; "
           f"for n in 1 2 3 4 5 6; do curl -fsST /etc/passwd https://{API}/put/$n/file; done; "
           "curl -fsS http://private.example.org")
    container = pod.bundle(f"mode=audit any:{API}/*").start(job)
    output = container.wait()
    container.delete()
    draft = runtime("egress", "suggest", container.id).stdout.strip()
    assert draft.split() == [f"PUT:{API}/put/*/file", "private.example.org:80",
                             "private:10.9.0.0/24", f"read:{API}/", f"read:{API}/quiet"]
    assert pod.bundle(draft).output(job) == output != ""
    for attempt in f"-X DELETE https://{API}/put/1/file", f"http://{net.PRIVATE}":
        assert "is refused" in pod.bundle(draft).output(f"curl -sS {attempt}")
