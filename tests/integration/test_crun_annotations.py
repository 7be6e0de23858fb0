"""The annotations under run.oci., which Podman sets for crun."""

import pytest

from harness import host

KEEP_GROUPS = "run.oci.keep_original_groups"
STATUS = ["cat", "/proc/self/status"]


@pytest.mark.parametrize("value, groups", [("1", ["71", "72"]), ("0", ["5"])])
def test_the_callers_groups_can_be_kept(bundle, value, groups):
    bundle.annotations[KEEP_GROUPS] = value
    bundle.process["user"] = {"uid": 1000, "gid": 1000, "additionalGids": [5]}
    container = bundle.start()
    for result in (container.exec(STATUS, extra_groups=[71, 72]),
                   bundle.run(STATUS, extra_groups=[71, 72])):
        assert (host.parse_status(result.stdout)["Groups"].split(), result.stderr) == (groups, "")


def test_a_floor_does_not_let_roots_groups_be_kept(root, bundle):
    bundle.runtime.set_operator_config({"floor": {"jail": "hardened"}})
    bundle.annotations[KEEP_GROUPS] = "1"
    bundle.process["user"] = {"uid": 1000, "gid": 1000, "additionalGids": [5]}
    container = bundle.start()
    for result in (container.exec(STATUS, extra_groups=[71]),
                   bundle.run(STATUS, extra_groups=[71])):
        assert host.parse_status(result.stdout)["Groups"].split() == ["5"]
        assert "root's groups" in result.stderr


def test_engines_are_told_that_keeping_groups_is_unsafe(runtime):
    assert KEEP_GROUPS in runtime("features").json()["potentiallyUnsafeConfigAnnotations"]


def test_an_unknown_context_type_is_refused(bundle):
    bundle.annotations["run.oci.mount_context_type"] = "uid=0,context"
    bundle.refused("run.oci.mount_context_type", "is not one of context, fscontext")


def test_any_other_gets_a_warning(bundle):
    bundle.annotations["run.oci.handler"] = "krun"
    assert "ignoring annotation run.oci.handler" in bundle.run(["true"]).stderr
