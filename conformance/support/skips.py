"""A pytest plugin that turns an unexpected skip into a failure.

$STOCKADE_EXPECTED_SKIPS names a file of regular expressions, one to a line. A skip whose reason
matches none of them fails. Without the variable, every skip stays a skip.
"""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


def _judge(report: pytest.TestReport | pytest.CollectReport) -> None:
    file = os.environ.get("STOCKADE_EXPECTED_SKIPS")
    # An expected failure is reported as skipped too, but without the tuple.
    if not file or not report.skipped or not isinstance(report.longrepr, tuple):
        return
    reason = report.longrepr[2].removeprefix("Skipped: ")
    patterns = [line for line in Path(file).read_text().splitlines() if line and line[0] != "#"]
    if not any(re.search(pattern, reason) for pattern in patterns):
        report.outcome = "failed"
        report.longrepr = f"skipped for a reason that {file} does not list: {reason}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    _judge((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, Any, None]:
    _judge((yield).get_result())
