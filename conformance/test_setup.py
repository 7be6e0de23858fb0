"""Podman and ctr work from what `stockade setup` prints. The cluster and Docker runs use it too."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from conformance.support.engines import BUSYBOX, Client, Ctr, Podman
from conformance.support.shell import run

DROP_IN = Path("/etc/containers/containers.conf.d/stockade.conf")
HARDENED = ["--annotation=io.stockade.jail=hardened", BUSYBOX]
PROBE = ["grep", "NoNewPrivs", "/proc/self/status"]


def check_podman(podman: Podman, runtime: Path) -> None:
    DROP_IN.write_text(run(runtime, "setup", "podman").stdout)
    assert podman.run("--network=none", *HARDENED, *PROBE).stdout == "NoNewPrivs:\t1\n"
    podman.run("--network=none", "--cgroups=disabled", BUSYBOX, "true")
    podman("run", "--detach", "--name=c", "--network=none", BUSYBOX, "sleep", "999")
    assert podman("exec", "c", "missing", check=False).returncode == 127


def test_podman_4(any_podman: Podman, runtime: Path) -> None:
    check_podman(any_podman, runtime)


def test_podman_5(conda: Path, runtime: Path, busybox_layer: Path, tmp_path: Path) -> None:
    podman = Podman(runtime, programs=conda / "podman5/bin")
    # conda's build looks for both files under its own prefix.
    podman.prefix[1:1] = ["CONTAINERS_CONF=/etc/containers/containers.conf",
                          f"CONTAINERS_CONF_OVERRIDE={DROP_IN}"]
    # Its database is of another kind than Podman 4's.
    podman.prefix += [f"--root={tmp_path}/storage", "--runroot=/run/podman5/storage",
                      "--tmpdir=/run/podman5/tmp"]
    assert podman("--version").stdout.startswith("podman version 5.")
    podman.load(busybox_layer, BUSYBOX)
    check_podman(podman, runtime)
    podman.remove_all()


def test_ctr(ctr: Ctr, runtime: Path) -> None:
    advice = re.search("use: (ctr run .*)", run(runtime, "setup", "containerd").stdout)
    assert advice
    said = Client(*shlex.split(advice[1]))(
        "--rm", "--annotation=io.stockade.landlock=rx:/bin abi=2", BUSYBOX, "a", "cat",
        "/etc/group", check=False)
    assert "Permission denied" in said.stderr


def test_only_a_floor_confines_podman_build(podman: Podman, runtime: Path, tmp_path: Path,
                                            operator_config: Callable[..., Path]) -> None:
    def confined(*words: str) -> bool:
        output = podman(*words, "--no-cache", "--network=none", tmp_path).stdout
        return output.split("NoNewPrivs:\t")[1][0] == "1"

    DROP_IN.write_text(run(runtime, "setup", "podman").stdout)
    (tmp_path / "Containerfile").write_text(f"FROM {BUSYBOX}\nRUN {shlex.join(PROBE)}\n")
    operator_config({"floor": {"jail": "hardened"}}, "strict")
    assert not confined("build", HARDENED[0])
    assert confined("--runtime=stockade-strict", "build")
    operator_config({"floor": {"jail": "hardened"}})
    assert confined("build")
