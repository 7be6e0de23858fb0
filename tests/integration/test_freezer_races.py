"""`kill --all` freezes a container for a moment, which other commands must not take for a pause."""

import pytest
from harness import host
from harness.snapshots import Snapshots


@pytest.fixture
def snapshots(bundle):
    return Snapshots(bundle)


@pytest.fixture
def being_signalled(snapshots, runtime):
    """A container that a slowed `kill --all` has frozen and is about to thaw."""
    container = snapshots.annotate("ephemeral").start(["sleep", "3600"])
    runtime.wrapper = ["strace", "-o", "/dev/null",
                       "--inject=kill,pidfd_send_signal:delay_enter=1500000:when=1"]
    kill = runtime.popen("kill", "--all", container.id, "WINCH")
    runtime.wrapper = []
    host.eventually(lambda: container.status == "paused" or kill.poll() is not None, "the freeze")
    yield container, kill
    assert kill.wait() == 0


def test_a_save_freezes_the_container_itself(being_signalled, snapshots, runtime):
    container, _ = being_signalled
    trace = runtime.folder / "trace"
    runtime.wrapper = ["strace", "-y", "-e", "trace=write,pwrite64", "-o", trace]
    snapshots("save", container.id, "saved")
    runtime.wrapper = []
    writes = trace.read_text()
    assert 'freezer.state>, "FROZEN' in writes or 'cgroup.freeze>, "1' in writes
    assert container.status == "running"


def test_a_pause_lasts(being_signalled, runtime):
    container, kill = being_signalled
    runtime("pause", container.id)
    kill.wait()
    assert container.status == "paused"
