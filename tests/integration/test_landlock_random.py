"""Seeded random file jobs, with the kernel as the judge of learned policies and of the log."""

import json
import os
import random
import shutil

import pytest

from harness.bundle import bind, new_id
from harness.landlock import ABI, KEY, give_to_owner, needs_abi, watched

pytestmark = needs_abi(2)

# /w/c can be a mount of its own.
TREE = {"/w/a": "dir", "/w/a/d": "dir", "/w/a/d/e": "dir", "/w/b": "dir", "/w/b/d": "dir",
        "/w/c": "dir", "/w/f": "dir", "/w/g": "dir"}
TREE.update({f"{folder}/{name}": "file" for folder in TREE for name in "xy"})
STEPS = ["read", "append", "create", "reopen", "truncate", "publish", "mkdir", "rmdir", "unlink",
         "symlink", "exchange", "chdir", *["execute", "rename", "link"] * 3]
RIGHTS = ["execute", "write_file", "read_file", "read_dir", "remove_dir", "remove_file",
          "make_dir", "make_reg", "make_sym", "refer", *["truncate"] * (ABI >= 3)]


class Job:
    """Follows the tree only roughly, so most steps succeed and some fail in every way."""

    def __init__(self, chance, length):
        self.chance = chance
        self.tree = dict(TREE)
        self.cwd = "/"
        self.latest = "/w/a/x"
        self.words = ["probe", "job", *(self.step() for _ in range(length))]

    def old(self, *kinds):
        """Often the file of an earlier step, since faults need several steps on one file."""
        paths = [path for path, kind in self.tree.items() if kind in kinds and path != "/w/c"]
        if self.latest not in paths or self.chance.random() < 0.5:
            self.latest = self.chance.choice(paths or ["/w/absent"])
        return self.latest

    def new(self, kind):
        folders = [path for path, each in self.tree.items() if each == "dir"]
        self.latest = f"{self.chance.choice(folders)}/{self.chance.choice('xmnopq')}"
        self.tree.setdefault(self.latest, kind)
        return self.latest

    def move(self, source, target):
        for path in [each for each in self.tree if (each + "/").startswith(source + "/")]:
            self.tree[target + path[len(source):]] = self.tree.pop(path)

    def step(self):
        name = self.chance.choice(STEPS)
        if name in ("create", "mkdir"):
            paths = [self.new("dir" if name == "mkdir" else "file")]
        elif name in ("rename", "link", "symlink"):
            source = self.old("file", "file" if name == "link" else "dir")
            paths = [source, self.new(self.tree.get(source, "file"))]
            if name == "rename":
                self.move(*paths)
        elif name == "publish":
            paths = [self.old("dir"), self.new("file")]
        elif name == "exchange":
            paths = [self.old("file", "dir"), self.chance.choice(list(self.tree))]
        elif name in ("chdir", "rmdir"):
            paths = [self.old("dir")]
        else:
            paths = [self.old("file", "dir" if name == "read" else "file")]
        if name == "unlink":
            self.tree.pop(paths[0], None)
        if name == "chdir":
            self.cwd = paths[0]
        elif name != "symlink" and self.chance.random() < 0.3:
            paths = [os.path.relpath(path, self.cwd) for path in paths]
        return ":".join([name, *paths])


@pytest.fixture(params=["bundle", "rootless_bundle"])
def box(request):
    with watched(request.getfixturevalue(request.param)) as bundle:
        yield bundle


@pytest.fixture
def chances(request, box):
    """One generator for each round. A failure shows the round's seed."""
    first = request.config.getoption("--seed") * 10_000 + (box.runtime.user is None) * 5000
    rounds = 300 if request.config.getoption("--full") else 10
    return ((seed, random.Random(seed)) for seed in range(first, first + rounds))


def run_on_fresh_tree(box, policy, job):
    """Returns the container's id and the outcome of each step."""
    shutil.rmtree(box.rootfs / "w", ignore_errors=True)
    for path, kind in TREE.items():
        place = box.rootfs / path[1:]
        if kind == "dir":
            place.mkdir(parents=True)
        else:
            place.write_text("#!/bin/true\n")
            place.chmod(0o755)
    give_to_owner(box)
    box.annotations[KEY] = policy
    id = new_id()
    return id, box.output(job.words, id=id).split()


def test_a_random_job_replays_under_its_learned_policy(box, chances):
    box.mounts.append(bind(box.rootfs / "w/c", "/w/c"))
    outcomes = []
    for seed, chance in chances:
        job = Job(chance, chance.choice([4, 8, 16, 32]))
        id, learned = run_on_fresh_tree(box, "mode=learn", job)
        policy = box.runtime("landlock", "suggest", id).stdout
        assert not {"rw:/", "rwx:/"} & set(policy.split()), (seed, policy)
        assert run_on_fresh_tree(box, policy, job)[1] == learned, (seed, policy, job.words)
        outcomes += learned
    assert outcomes.count("ok") > len(outcomes) / 2


def random_policy(chance):
    handled = chance.choice([RIGHTS, chance.sample(RIGHTS, chance.randint(1, len(RIGHTS)))])
    rules = [{"allowedAccess": handled, "parent": ["/bin"]}]
    for path in "/w", *chance.sample(list(TREE), 8):
        if allowed := [right for right in handled if chance.random() < 0.55]:
            rules.append({"allowedAccess": allowed, "parent": [path]})
    return json.dumps({"abi": min(ABI, 3), "log": True, "pathBeneath": rules})


def test_the_log_has_exactly_the_steps_that_the_kernel_denied(box, chances):
    seen = set()
    for seed, chance in chances:
        job, policy = Job(chance, 40), random_policy(chance)
        id, outcomes = run_on_fresh_tree(box, policy, job)
        lines = box.runtime("landlock", "log", "--format", "json", id).stdout.splitlines()
        logged = {int(json.loads(line)["program"]) for line in lines}
        for index, (step, outcome) in enumerate(zip(job.words[2:], outcomes, strict=True)):
            is_denied = outcome in ("EACCES", "EXDEV")
            assert (index in logged) == is_denied, (seed, index, step, outcome, policy, job.words)
        seen.update(outcomes)
    assert {"ok", "EACCES", "EXDEV"} <= seen
