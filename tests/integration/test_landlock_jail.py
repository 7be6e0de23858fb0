"""Landlock policies in `stockade jail`, which passes them through the library's config."""

import json
import shutil

import pytest

from harness.landlock import ABI, BASE, assert_outcomes, await_no_watcher, needs_abi, probing
from harness.runtime import PROBE

pytestmark = needs_abi(1)

# Runs a command in a user namespace that can make no namespace, with no capability.
WITHOUT_NAMESPACES = [
    "unshare", "--map-root-user", "sh", "-ec",
    'for limit in /proc/sys/user/max_*_namespaces; do echo 0 >$limit; done;'
    'exec setpriv --bounding-set=-all "$@"', "sh"]


@pytest.fixture(params=["runtime", "rootless_runtime"])
def caller(request, root):
    return request.getfixturevalue(request.param)


@pytest.fixture
def jail(caller, tmp_path):
    """jail(flags, program), with the probe in /bin and two open files in /data."""
    for name in "bin", "data":
        (tmp_path / name).mkdir()
    shutil.copy(PROBE, tmp_path / "bin/probe")
    for name in "named", "other":
        (tmp_path / "data" / name).touch()
        (tmp_path / "data" / name).chmod(0o666)
    binds = ["--ro-bind", tmp_path / "bin", "/bin", "--bind", tmp_path / "data", "/data"]
    return lambda flags, program, **options: caller(
        "jail", *binds, *flags, "--", "/bin/probe", *program[1:], **options)


def outcomes(data):
    return {f"read_file:{data}/named": "ok", f"write_file:{data}/named": "EACCES",
            f"read_file:{data}/other": "EACCES", "write_file:/dev/null": "ok"}


def test_the_words_narrow_what_is_bound(jail):
    expected = outcomes("/data")
    assert_outcomes(jail([], probing(expected)), dict.fromkeys(expected, "ok"))
    result = jail(["--landlock", BASE, "--landlock", "ro:/data/named"], probing(expected))
    assert_outcomes(result, expected)
    assert result.stderr == ""


def test_without_a_root_the_rules_follow_the_binds_to_their_sources(jail, caller, tmp_path):
    caller.wrapper = WITHOUT_NAMESPACES
    expected = outcomes(tmp_path / "data")
    result = jail(["--landlock", f"{BASE} ro:/data/named"], probing(expected))
    assert "mount-namespace" in result.stderr
    assert_outcomes(result, expected)


def test_a_flag_narrows_the_policy_of_a_config(jail, caller):
    config = json.dumps({"version": 1, "landlock": [f"{BASE} ro:/data"]})
    expected = outcomes("/data")
    report = caller.folder / "report.json"
    flags = ["--config-fd", 0, "--report", report, "--landlock", f"{BASE} rw:/data/named"]
    assert_outcomes(jail(flags, probing(expected), input=config), expected)
    assert '"landlock"' in report.read_text()


@pytest.mark.skipif(ABI < 4, reason="needs Landlock ABI 4")
def test_ports_are_restricted_on_a_shared_network(jail):
    expected = {"bind:5001": "ok", "bind:5002": "EACCES", "mptcp:5002": "EPROTONOSUPPORT"}
    assert_outcomes(jail(["--share-net", "--landlock", "bind:5001"], probing(expected)), expected)


@needs_abi(2)
@pytest.mark.parametrize("has_root", [True, False])
def test_learning_prints_a_policy_that_replays_the_command(jail, caller, tmp_path, has_root):
    caller.wrapper = [] if has_root else WITHOUT_NAMESPACES
    data = "/data" if has_root else tmp_path / "data"
    learned = jail(["--landlock", "mode=learn"], probing({f"read_file:{data}/named": "ok"}))
    policy = learned.stderr.splitlines()[-1]
    assert (learned.stdout, policy.split()[:2]) == ("ok\n", ["rx:/bin/probe", "ro:/data/named"])
    assert_outcomes(jail(["--landlock", policy], probing(outcomes(data))), outcomes(data))
    await_no_watcher()


@pytest.mark.parametrize("has_root", [True, False])
def test_the_word_log_prints_each_denial(jail, caller, tmp_path, has_root):
    caller.wrapper = [] if has_root else WITHOUT_NAMESPACES
    data = "/data" if has_root else tmp_path / "data"
    result = jail(["--landlock", f"{BASE} ro:/data/named log"], probing(outcomes(data)))
    assert_outcomes(result, outcomes(data))
    assert [line for line in result.stderr.splitlines() if "Landlock denied" in line] == [
        f"stockade: Landlock denied {right} on {data}/{name} to probe; "
        f"to allow it, add {word}:/data/{name}"
        for right, name, word in [("write_file", "named", "rw"), ("read_file", "other", "ro")]]
    await_no_watcher()


@pytest.mark.parametrize("policy, phrase", [
    ("", "empty"), ("log", "restricts nothing"), ("profile=x", "for containers"),
    (f"{BASE} ro:/dat", "did you mean 'ro:/data'?")])
def test_a_bad_policy_starts_nothing(jail, policy, phrase):
    result = jail(["--landlock", policy], probing({"read_dir:/": "ok"}), check=False)
    assert (result.assert_refused(phrase).status, result.stdout) == (125, "")
