"""CI fails when a test is skipped for a reason that .ci/expected-skips does not list."""

import os
import subprocess
import sys

import pytest

from harness import PROJECT

FORMS = {
    "in the test": "def test_it(): pytest.skip({!r})",
    "by a marker": "@pytest.mark.skipif(True, reason={!r})\ndef test_it(): pass",
    "in a fixture": "@pytest.fixture\ndef tool(): pytest.skip({!r})\ndef test_it(tool): pass",
    "a whole file": "pytest.skip({!r}, allow_module_level=True)",
}


def outcomes(folder, reason, expected_skips):
    """pytest's last line, for one test of each form."""
    for number, form in enumerate(FORMS.values()):
        (folder / f"test_{number}.py").write_text("import pytest\n" + form.format(reason))
    env = {**os.environ, "PYTHONPATH": PROJECT, "STOCKADE_EXPECTED_SKIPS": expected_skips}
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "conformance.support.skips",
                           "--continue-on-collection-errors"],
                          cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()[-1].split(" in ")[0]


@pytest.mark.parametrize("reason, in_ci, expected", [
    ("needs nginx", True, (1, "1 failed, 3 errors")),
    ("needs nginx", False, (0, "4 skipped")),
    ("needs Landlock ABI 6", True, (0, "4 skipped")),
])
def test_only_ci_fails_for_a_missing_program(tmp_path, reason, in_ci, expected):
    assert outcomes(tmp_path, reason, PROJECT / ".ci/expected-skips" if in_ci else "") == expected
