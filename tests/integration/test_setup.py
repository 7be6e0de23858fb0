"""`setup` prints each engine's configuration, and `doctor` notices one that falls short."""

import shutil
import tomllib
from pathlib import Path

import pytest

from harness import RUNTIME

CONTAINERD = Path("/etc/containerd/config.toml")
PODMAN = Path("/etc/containers/containers.conf.d/stockade.conf")
CRI = 'plugins."io.containerd.grpc.v1.cri".containerd.runtimes'
HANDLER = f'version = 2\n[{CRI}.mine]\nruntime_type = "io.containerd.runc.v2"\n'
PROGRAM = 'options = { Root = "/run/a#b", BinaryName = "/opt/stockade.strict" }\n'


@pytest.fixture(autouse=True)
def no_engines(root):
    """The session's /etc is its own."""
    for file in CONTAINERD, PODMAN:
        shutil.rmtree(file.parent, ignore_errors=True)
        file.parent.mkdir(parents=True)
    yield
    for file in CONTAINERD, PODMAN:
        file.unlink(missing_ok=True)


@pytest.mark.parametrize("present, plugin, systemd", [
    ("", "io.containerd.grpc.v1.cri", None),
    ("version = 2\n", "io.containerd.grpc.v1.cri", None),
    ("version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\n"
     "runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = true\n",
     "io.containerd.cri.v1.runtime", True),
    (f"version = 2\n[{CRI}.runc]\nruntime_type = 'io.containerd.runc.v2'\n# SystemdCgroup = true\n",
     "io.containerd.grpc.v1.cri", False),
])
def test_containerds_lines_fit_the_file_that_is_there(runtime, present, plugin, systemd):
    CONTAINERD.write_text(present)
    config = tomllib.loads(present + runtime("setup", "containerd").stdout)
    handlers = config["plugins"][plugin]["containerd"]["runtimes"]
    assert "version" in config and list(handlers) == ["runc", "stockade", "stockade-strict"]
    assert handlers["stockade"]["pod_annotations"] == ["io.stockade.*"]
    assert handlers["stockade"]["options"]["SystemdCgroup"] == (
        Path("/run/systemd/system").exists() if systemd is None else systemd)


def test_an_odd_install_path_stays_one_string(runtime, tmp_path):
    folder = tmp_path / 'a "b"\n[c] \\'
    folder.mkdir()
    runtime.program = shutil.copy(RUNTIME, folder / "stockade")
    path = str(runtime.program)
    assert runtime("setup", "docker").json()["runtimes"]["stockade"]["path"] == path
    podman, containerd, crio = (tomllib.loads(runtime("setup", engine).stdout)
                                for engine in ("podman", "containerd", "cri-o"))
    assert podman["engine"]["runtimes"]["stockade"] == [path]
    assert list(containerd) == ["version", "plugins"]
    strict = crio["crio"]["runtime"]["runtimes"]["stockade-strict"]
    assert strict["runtime_path"] == f"{path}.strict"


def test_an_unknown_engine_is_refused(runtime):
    runtime.refuses("setup", "crio", saying="did you mean 'cri-o'")


@pytest.mark.parametrize("file, content, complaint", [
    (PODMAN, '[engine.runtimes]\nmine = [\n "/opt/stockade",\n]\n', "lacks 'mine'"),
    (PODMAN, '[engine]\nruntime = "stockade"\n# runtime_supports_json = ["stockade"]\n',
     "lacks 'stockade'"),
    (PODMAN, '[engine]\nruntime = "stockade"\nruntime_supports_json = [\n"crun", "stockade"]',
     None),
    (PODMAN, '[engine]\nruntime = "crun"\n', None),
    (CONTAINERD, HANDLER + PROGRAM, "'mine' drops our annotations"),
    (CONTAINERD, HANDLER + PROGRAM + 'pod_annotations = ["org.*"]', "'mine' drops our annotations"),
    (CONTAINERD, HANDLER + PROGRAM + 'pod_annotations = ["org.*", "io.*"]', None),
    (CONTAINERD, HANDLER + '= ]} "unfinished', None),
])
def test_doctor_reads_the_engines_files(runtime, file, content, complaint):
    file.write_text(content)
    said = runtime("doctor", check=False).stdout
    assert "seccomp" in said
    assert complaint in said if complaint else "lacks '" not in said and "drops our" not in said


def test_doctor_accepts_what_setup_prints(runtime):
    for engine, file in ("podman", PODMAN), ("containerd", CONTAINERD):
        file.write_text(runtime("setup", engine).stdout)
    assert runtime("doctor", check=False).stdout.count("set up") == 2


def test_doctor_says_when_podman_would_not_run_us(runtime, tmp_path):
    def podman():
        result = runtime("doctor", "--format", "json", check=False, env={"PATH": str(tmp_path)})
        return [(check["state"], check["detail"]) for check in result.json()["checks"]
                if check["name"] == "podman"]

    (tmp_path / "podman").touch(0o755)
    assert podman() == [("missing", "it uses another runtime, which ignores our annotations")]
    setup = runtime("setup", "podman").stdout
    PODMAN.write_text(setup)
    assert podman() == [("ok", "set up")]
    PODMAN.write_text(setup.replace('runtime = "stockade"', 'runtime = "crun"'))
    assert podman() == [("ok", "set up, but annotations are ignored without --runtime stockade")]
    PODMAN.write_text(setup.replace(str(RUNTIME.resolve()), "/moved/stockade"))
    assert podman() == [("broken", "it runs '/moved/stockade', which is not there")]
