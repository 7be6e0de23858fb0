"""`stockade jail --project --snapshot`, as on a laptop: no operator config, and relative paths."""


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
