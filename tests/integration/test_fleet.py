"""What an operator sees of a whole node: `metrics`, and containers under any engine's folder."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Runtime, eventually
from harness.bundle import ID_PREFIX
from harness.egress import KEY, configure, net, proxies

pytest_plugins = ["harness.egress"]
pytestmark = pytest.mark.usefixtures("offline")

API = "api.example.com"
HOSTILE = 'a"} 1\nforged_total{b="\\\x1b[2J\u202e,é'
ENGINE_ROOTS = ["containerd/runc/default", "containerd/stockade/k8s.io", "docker/runtime-runc/moby"]


def samples(text):
    """Maps (name, labels as a frozenset of pairs) to the value."""
    found = {}
    for line in text.splitlines():
        if not line.startswith("#"):
            name, labels, value = re.fullmatch(r"(\w+)(?:\{(.*)\})? (\d+)", line).groups()
            key = name, frozenset(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels or ""))
            assert key not in found
            found[key] = int(value)
    return found


def total(text, metric, **labels):
    values = [value for (name, pairs), value in samples(text).items()
              if name == f"stockade_{metric}" and labels.items() <= pairs]
    return sum(values) if values else None


class WithoutRoot(Runtime):
    """As a person types it."""

    def argv(self, *args):
        return [str(word) for word in (self.program, *self.flags, *args)]


@pytest.fixture
def typed(runtime):
    made = WithoutRoot(runtime.folder)
    made.flags = runtime.flags
    yield made
    for engine in "containerd", "docker":
        shutil.rmtree(Path("/run", engine), ignore_errors=True)


def test_the_figures_of_a_node(pod, runtime, bundle):
    configure(runtime, snapshots={"enabled": True, "byName": True, "maxBytes": 10**8,
                                  "store": str(runtime.folder / "store")})
    empty = runtime("metrics").stdout
    assert total(empty, "containers") == total(empty, "snapshot_store_bytes") == 0
    assert not (runtime.folder / "store").exists()
    bundle.annotations["io.stockade.snapshot"] = "ephemeral save-on-exit=data"
    bundle.run("head -c 300000 /dev/urandom >/data")
    bundle.annotations.clear()
    bundle.create()
    bundle.start("true").wait()
    container = pod.start(API)
    for _ in range(3):
        assert " 200 " in pod.get(API)
    pod.ask("other.example.net")
    eventually(lambda: len(pod.events()) == 4)
    os.kill(*proxies(), signal.SIGKILL)
    assert " 403 " in pod.get(net.OTHER)
    pod.await_event(address=net.OTHER)

    text = runtime("metrics").stdout
    assert [total(text, "containers", status=each) for each in ("created", "running", "stopped")] \
        == [1, 1, 1]
    assert [total(text, "containers_with_layer", layer=each)
            for each in ("namespaces", "egress", "landlock")] == [2, 1, 0]
    assert total(text, "egress_verdicts_total", id=container.id, kind="http", verdict="allow") == 3
    assert total(text, "egress_verdicts_total", verdict="deny") == 2
    for direction in "sent", "received":
        logged = sum(event.get(direction, 0) for event in pod.events())
        assert total(text, f"egress_{direction}_bytes_total") == logged > 0
    assert total(text, "egress_restarts_total") == total(text, "egress_proxy_up") == 1
    assert 300_000 <= total(text, "snapshot_store_bytes") < 400_000
    assert total(text, "snapshot_store_limit_bytes") == 10**8
    assert total(text, "scrape_errors") == 0


def test_promtool_accepts_hostile_names(pod, runtime):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    runtime.root = Path(os.fsdecode(os.fsencode(runtime.folder) + b'/st"a\\te\xff\n'))
    bundle = pod.bundle("none")
    for key in "container-name", "sandbox-name", "sandbox-namespace", "image-name":
        bundle.annotations[f"io.kubernetes.cri.{key}"] = HOSTILE + "é" * 5000
    bundle.start()
    text = runtime("metrics").stdout

    def accepted(content):
        return subprocess.run(["promtool", "check", "metrics"], input=content.encode(),
                              capture_output=True).returncode == 0

    assert accepted(text) and not accepted(text.replace('\\"', '"'))
    assert total(text, "egress_proxy_up") == 1 and "\x1b" not in text
    assert all(name.startswith("stockade_") for name, _ in samples(text))


def test_a_damaged_container_hides_no_other(runtime, bundle):
    damaged, _ = bundle.start(), bundle.start()
    (runtime.root / damaged.id / "state.json").write_text("{")
    result = runtime("metrics")
    assert total(result.stdout, "containers") == total(result.stdout, "scrape_errors") == 1
    assert damaged.id in result.stderr


@pytest.mark.parametrize("folder", ENGINE_ROOTS)
def test_commands_find_a_container_under_an_engines_folder(pod, runtime, typed, folder):
    configure(runtime, snapshots={"enabled": True, "store": str(runtime.folder / "store")})
    runtime.root = Path("/run", folder)
    bundle = pod.bundle(API)
    bundle.annotations.update({"io.stockade.snapshot": "ephemeral",
                               "io.stockade.landlock": "mode=learn"})
    pod.container = bundle.start(id=(ID_PREFIX + os.urandom(32).hex())[:64])
    (runtime.root / "of-runc").mkdir()
    (runtime.root / "of-runc/state.json").write_text('{"id": "of-runc", "init_process_pid": 1}')
    try:
        for id in pod.container.id, pod.container.id[:12]:
            assert API in typed("inspect", id).stdout
            assert "www.example.org" in typed("egress", "allow", id, "www.example.org").stdout
            assert "policy" in typed("egress", "log", id).stdout
            assert "rx:" in typed("landlock", "suggest", id).stdout
            typed("snapshot", "save", id, f"of-{len(id)}")
        text = typed("metrics").stdout
        assert (total(text, "containers"), total(text, "scrape_errors")) == (1, 0)
        typed.refuses("inspect", "of-runc", saying="does not exist")
        typed.refuses("--root", "/run/stockade", "inspect", id, saying="does not exist")
        typed.refuses("state", pod.container.id, saying="does not exist")
    finally:
        shutil.rmtree(runtime.root / "of-runc")
        pod.container.delete()


def test_a_chosen_id_is_never_short_for_another(pod, runtime):
    longer = pod.bundle(API).start(id=f"{ID_PREFIX}-deploy-job-12")
    runtime.refuses("egress", "set", longer.id[:-1], "none", saying="does not exist")
    runtime.refuses("egress", "log", longer.id[:-1] + "3", saying="no egress log")


def test_an_id_that_two_engines_have_needs_root(bundle, runtime, typed):
    bundle.annotations[KEY] = "none"
    id, roots = f"{ID_PREFIX}-twice", [Path("/run", each) for each in ENGINE_ROOTS[:2]]
    for number, runtime.root in enumerate(roots):
        bundle.linux["cgroupsPath"] = f"/{id}-{number}"
        bundle.start(id=id)
    try:
        typed.refuses("inspect", id, saying=[f"--root {root}" for root in roots])
        assert total(typed("metrics").stdout, "egress_proxy_up") == 2
        os.chown(roots[0], 1234, 1234)  # Root must not act on another user's records.
        assert f"{id}-1" in typed("inspect", id).stdout
    finally:
        for runtime.root in roots:
            runtime("delete", "--force", id)
