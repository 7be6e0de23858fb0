"""Options, markers and fixtures of the integration tests. README.md describes them."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest

from conformance.support import parts, sandbox, skips

pytest.register_assert_rewrite("harness")

from harness import RUNTIME, UNPRIVILEGED, Bundle, Runtime, host, leftovers  # noqa: E402
from harness.bundle import BUSYBOX  # noqa: E402
from harness.jail import Jail, Project  # noqa: E402
from harness.runtime import SUBORDINATE_IDS  # noqa: E402

WORK = pytest.StashKey()
SKIPPED_ALL = 77
_folder_serial = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run long tests, and sweeps in full")
    parser.addoption("--seed", type=int, default=1, help="seed of the randomised tests")
    parser.addoption("--sample", type=int, default=15,
                     help="faults to try for each command and config, without --full")
    parser.addoption("--part", type=parts.parse, default=(1, 1), metavar="K/N",
                     help="sweep only the Kth of N parts of the faults")
    parser.addoption("--hide-unified", action="store_true",
                     help="show a hybrid host as pure cgroup v1")
    parser.addoption("--shared-host", action="store_true",
                     help="keep the host's PID, network and cgroup namespaces, as systemd needs; "
                          "for disposable machines")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    os.umask(0o022)
    work = config.stash[WORK] = sandbox.enter(config.option.shared_host, config.option.hide_unified)
    if os.geteuid() == 0:
        for name in "subuid", "subgid":
            Path("/etc", name).write_text(f"{UNPRIVILEGED}:{SUBORDINATE_IDS}:65536\n")
        # The build may lie in a home folder that the unprivileged user cannot enter.
        (work / "bin").mkdir()
        host.mount(RUNTIME.parent, work / "bin", flags=host.MS_BIND)


def pytest_configure(config):
    config.pluginmanager.register(skips)


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.option.full:
        pytest.skip("long: needs --full")
    if item.get_closest_marker("systemd") and not (
            item.config.option.shared_host and Path("/run/systemd/system").is_dir()):
        pytest.skip("needs systemd and --shared-host")
    if (marker := item.get_closest_marker("cgroup")) and host.cgroup_mode() not in marker.args:
        pytest.skip(f"needs cgroup {' or '.join(marker.args)}")


def pytest_sessionfinish(session):
    """Lets CTest count a file as skipped, not passed, when none of its tests ran."""
    outcomes = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if "STOCKADE_CTEST" in os.environ and session.exitstatus == 0 and "passed" not in outcomes:
        session.exitstatus = SKIPPED_ALL


@pytest.fixture
def tmp_path(request):
    """Unlike pytest's own, it is short enough for sockets and open to other users."""
    path = request.config.stash[WORK] / str(next(_folder_serial))
    path.mkdir()
    yield path
    subprocess.run(["rm", "-rf", "--one-file-system", path], stderr=subprocess.DEVNULL)


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def _watched(runtime, config):
    watch = leftovers.Watch(runtime, config.option.shared_host or os.geteuid() != 0)
    runtime.leftovers = watch.find
    runtime.sweep_up = watch.sweep_up
    runtime.new_processes = watch.new_processes
    yield runtime
    runtime.wrapper = []
    deletions = [runtime("delete", "--force", id, check=False) for id in runtime.ids()]
    if found := watch.find():
        watch.sweep_up()
    assert [each for each in deletions if each.status != 0] == []
    assert found == []


@pytest.fixture
def runtime(request, tmp_path):
    """Afterwards its containers are deleted, and anything left behind fails the test."""
    yield from _watched(Runtime(tmp_path), request.config)


@pytest.fixture
def rootless_runtime(request, root, tmp_path):
    """The same, run by an unprivileged user who has subordinate ids."""
    home = tmp_path / "home"
    home.mkdir()
    os.chown(home, UNPRIVILEGED, UNPRIVILEGED)
    program = request.config.stash[WORK] / "bin" / RUNTIME.name
    yield from _watched(Runtime(home, program, UNPRIVILEGED), request.config)


@pytest.fixture
def make_bundle(root, runtime):
    """Makes further bundles, for `runtime` or the one given."""
    assert BUSYBOX, "busybox-static is not installed"
    serial = itertools.count()
    return lambda owner=runtime: Bundle(owner, owner.folder / f"bundle{next(serial)}")


@pytest.fixture
def bundle(make_bundle):
    return make_bundle()


@pytest.fixture
def rootless_bundle(rootless_runtime):
    """Its user namespace maps root to the unprivileged user, and nothing else."""
    return Bundle(rootless_runtime, rootless_runtime.folder / "bundle")


@pytest.fixture
def mount(root, tmp_path):
    """mount(target, source, kind, flags, data) for the test's duration; by default a tmpfs."""
    def make(target, source="tmpfs", kind="tmpfs", flags=0, data=None):
        if not os.path.lexists(target):
            os.makedirs(target)
        host.mount(source, target, kind, flags, data)
        leftovers.made_by_tests.append(str(target))
        return target

    yield make
    while leftovers.made_by_tests:
        if (target := leftovers.made_by_tests.pop()) in (each.target for each in host.mounts()):
            host.unmount(target)


@pytest.fixture
def background():
    """subprocess.Popen, or an adopter of one; the process is killed after the test."""
    started = []

    def start(command, **options):
        adopted = isinstance(command, subprocess.Popen)
        started.append(command if adopted else subprocess.Popen(command, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(params=["create", "exec"])
def launch(request, bundle):
    """Runs the test twice: with a program as the container's first, and through exec.

    launch(program, *flags, check=True, options={}, **fields) changes `process` by the fields, and
    passes the options to Runtime."""
    def first(program, *flags, check=True, options=None, **fields):
        bundle.process.update(fields)
        return bundle.run(program, *flags, check=check, **(options or {}))

    def later(program, *flags, check=True, options=None, **fields):
        return bundle.start().exec_process(program, *flags, check=check, options=options, **fields)

    return first if request.param == "create" else later


@pytest.fixture
def root_jail(root, runtime):
    """`stockade jail` around busybox."""
    return Jail(runtime)


@pytest.fixture(params=["root", "rootless"])
def jail(request, root):
    """Runs the test twice: with that jail, and with one of an unprivileged user."""
    name = "runtime" if request.param == "root" else "rootless_runtime"
    return Jail(request.getfixturevalue(name))


@pytest.fixture(params=["root", "rootless"])
def project(request, root):
    """`stockade jail --project` around the host's programs, as root and as an unprivileged user."""
    name = "runtime" if request.param == "root" else "rootless_runtime"
    return Project(request.getfixturevalue(name))
