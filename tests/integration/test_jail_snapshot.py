"""`stockade jail --snapshot`."""

import pytest
from harness.jail import Jail
from harness.snapshots import Snapshots

from conformance.support import registry
from conformance.support.shell import IN_LANE


def test_a_project_is_changed_in_a_copy_and_applied_afterwards(project):
    if project.runtime.user is None:  # Root's default store is the machine's.
        project.runtime.set_operator_config({"snapshots": {"store": str(project.home / "store")}})
    git = "git -c user.name=a -c user.email=a@example.com"
    project.outside(f"git init -q; echo old > f; git add f; {git} commit -qm first")
    project(f"echo new > f; {git} commit -qam second; echo > g; ! touch .git/hooks/pre-commit",
            "--snapshot", "volume=. save-on-exit=try-1")
    assert project.outside("cat f; git status --short; git log --format=%s").split() == [
        "old", "first"]
    stockade = " ".join(project.runtime.argv())
    assert f"written   {project.path}/g" in project.outside(f"{stockade} snapshot diff try-1")
    project.outside(f"{stockade} snapshot apply try-1 . .")
    assert project.outside("cat f; git status --short; git log --format=%s").split() == [
        "new", "??", "g", "second", "first"]


@pytest.mark.skipif(IN_LANE, reason="the lane has no registry")
def test_a_jail_starts_from_a_reference(bundle, tmp_path):
    snapshots, jail = Snapshots(bundle), Jail(bundle.runtime)
    jail("echo pushed > /shared/f", "--snapshot", "volume=/shared save-on-exit=s")
    (tmp_path / "registry").mkdir()
    with registry.start(tmp_path / "registry", 5003, secure=False) as server:
        reference = f"{server.host}/team/jail:1"
        snapshots("push", "s", reference)
        snapshots.store = tmp_path / "empty"
        snapshots.grant()
        assert jail.output("cat /shared/f", "--snapshot", f"from={reference}") == "pushed"
