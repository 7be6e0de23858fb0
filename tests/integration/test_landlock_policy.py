"""Landlock policies that are wrong, or that ask for more than the kernel has."""

import pytest

from harness.bundle import IDLE
from harness.landlock import ABI, BASE, KEY, assert_outcomes, needs_abi, probing, put

pytestmark = needs_abi(1)


@pytest.mark.parametrize("words, phrases", [
    ("conect:443", ["'conect:443'", "did you mean 'connect:443'?"]),
    ("connect:70000", ["'connect:70000'", "1 to 65535"]),
    ("ro:/ect/passwd", ["'ro:/ect/passwd'", "did you mean 'ro:/etc/passwd'?", "ro?:/ect/passwd"]),
    ("ro:/etc/passwd/below", ["'ro:/etc/passwd/below'", "does not exist"]),
    ("rw:/ ro:/etc", ["'rw:/' leaves it writable"]),
    ("profile=absent", ["'profile=absent'", "profiles.absent.landlock"])])
def test_a_mistake_fails_create_and_quotes_the_word(bundle, words, phrases):
    bundle.annotations[KEY] = f"{BASE} {words}"
    assert "no such file" not in bundle.refused(KEY, *phrases).stderr


def test_validate_reports_a_mistake_and_shows_the_rules(bundle):
    bundle.annotations[KEY] = f"{BASE} rw:/tmp"
    assert "rx:/bin rw:/tmp" in bundle.runtime("validate", "--plan", bundle.write()).stdout
    bundle.annotations[KEY] = "wr:/tmp"
    bundle.runtime.refuses("validate", bundle.write(), saying="did you mean 'rw:/tmp'?")


def test_a_rule_that_stays_executable_is_a_warning(bundle):
    bundle.annotations[KEY] = f"{BASE} rx:/ rw:/tmp"
    assert "'rx:/' leaves it executable" in bundle.run(["true"]).stderr


def test_the_default_works_or_names_the_word_to_add(bundle):
    put(bundle, "/data/file")
    bundle.annotations[KEY] = "rx:/bin ro:/data"
    if ABI < 3:
        bundle.refused("truncate", f"add the word 'abi={ABI}'")
        bundle.annotations[KEY] += f" abi={ABI}"
    expected = {"read_file:/data/file": "ok", "write_file:/data/file": "EACCES",
                "truncate:/data/file": "ok" if ABI < 3 else "EACCES"}
    result = bundle.run(probing(expected))
    assert_outcomes(result, expected)
    assert result.stderr == ""


@pytest.mark.parametrize("word, right, abi", [
    ("connect:443", "connect_tcp", 4), ("scope:signal", "signal", 6),
    ("unix:none", "resolve_unix", 9), ("udp:53", "connect_send_udp", 10)])
def test_strict_refuses_what_the_kernel_lacks_and_best_effort_records_it(bundle, word, right, abi):
    bundle.annotations[KEY] = f"{BASE} {word}"
    if ABI < abi:
        bundle.refused(right, f"ABI {ABI}", "add 'mode=best-effort'")
    else:
        bundle.run(["true"])
    bundle.annotations[KEY] += " mode=best-effort"
    container = bundle.start(IDLE)
    dropped = f"does not restrict {right}"
    assert (dropped in container.errors()) == (ABI < abi)
    assert (dropped in bundle.runtime("inspect", container.id).stdout) == (ABI < abi)
    assert container.exec("probe access read_file:/etc/passwd").stdout == "EACCES\n"


@pytest.fixture
def without_landlock(bundle, tmp_path):
    """The runtime sees a kernel that was booted without Landlock."""
    bundle.runtime.wrapper = ["strace", "-qq", "-o", tmp_path / "calls", "-e",
                              "inject=landlock_create_ruleset:error=EOPNOTSUPP"]
    return bundle


def test_without_landlock_only_best_effort_goes_on(without_landlock):
    bundle = without_landlock
    bundle.annotations[KEY] = "rx:/bin"
    bundle.refused("no Landlock", "'mode=best-effort'")
    bundle.annotations[KEY] += " mode=best-effort"
    container = bundle.start()
    assert "no Landlock" in container.errors()
    assert container.exec("probe access read_file:/etc/passwd").stdout == "ok\n"


def test_inspect_shows_the_rules_in_force(bundle):
    bundle.annotations[KEY] = f"{BASE} rw:/tmp ro?:/absent"
    table = bundle.runtime("inspect", bundle.start().id).stdout
    assert "rx:/bin rw:/tmp" in table and "/absent" not in table


def test_features_and_doctor_report_landlock(runtime):
    assert runtime("features").json()["annotations"]["io.stockade.landlock.abi"] == "11"
    assert f"ABI {ABI}" in runtime("doctor", check=False).stdout
