"""An install whose companion programs are missing, or lack a shared library."""

import shutil

import pytest

from harness import RUNTIME


@pytest.fixture
def folder(root, runtime, tmp_path):
    """It contains the runtime that the test calls, and no companion."""
    (tmp_path / "bin").mkdir()
    runtime.program = shutil.copy(RUNTIME, tmp_path / "bin")
    runtime.set_operator_config({"logDir": str(tmp_path / "logs"),
                                 "snapshots": {"enabled": True, "store": str(tmp_path / "store")}})
    return tmp_path / "bin"


def install_with_a_missing_library(folder, name):
    program = (RUNTIME.parent / name).read_bytes()
    (folder / name).write_bytes(program.replace(b"libc.so.6\0", b"libZ.so.6\0"))
    (folder / name).chmod(0o755)


def diagnosis(runtime, name):
    checks = runtime("doctor", "--format", "json", check=False).json()["checks"]
    return next(f"{each['state']}: {each['detail']}" for each in checks if each["name"] == name)


def test_a_plain_container_needs_none(folder, bundle):
    assert bundle.output("echo ran") == "ran"


def test_create_names_a_missing_proxy(folder, bundle):
    bundle.annotations["io.stockade.egress"] = "none"
    bundle.refused("the companion program stockade-egress is in neither")


def test_doctor_names_what_snapshots_lack(folder, runtime):
    name = "stockade-snapshot"
    assert diagnosis(runtime, "snapshots").startswith(f"missing: the companion program {name}")
    install_with_a_missing_library(folder, name)
    said = diagnosis(runtime, "snapshots")
    assert said.startswith("missing: ") and "libZ.so.6: cannot open shared object file" in said
    shutil.copy(RUNTIME.parent / name, folder)
    assert diagnosis(runtime, "snapshots").startswith("ok: ")
